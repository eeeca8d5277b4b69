"""Holding a whole member while it is looked at, in little private memory."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from wheelfix.errors import WheelfixError
from wheelfix.wheel.inflate import CHUNK
from wheelfix.wheel.zipformat import Member

Buffer = bytes | bytearray | mmap.mmap


@contextmanager
def held(member: Member, chunks: Iterable[bytes], in_memory: int) -> Iterator[Buffer]:
    """The content. More than `in_memory` bytes go to a temporary file."""
    if member.size <= CHUNK:
        yield b"".join(chunks)
        return
    mapping = _in_memory(member, chunks) if member.size <= in_memory else _in_file(member, chunks)
    try:
        yield mapping
    finally:
        # A view kept by a traceback would make close() raise and hide the real error.
        with suppress(BufferError):
            mapping.close()


def _in_memory(member: Member, chunks: Iterable[bytes]) -> mmap.mmap:
    """A map goes back to the system when closed. The heap would keep what a bytearray had."""
    mapping = mmap.mmap(-1, member.size, access=mmap.ACCESS_COPY)
    for chunk in chunks:
        mapping.write(chunk)
    mapping.seek(0)  # `find` starts from here
    return mapping


def _in_file(member: Member, chunks: Iterable[bytes]) -> mmap.mmap:
    """The file has no name, so not even a kill leaves it behind."""
    import tempfile

    try:
        with tempfile.TemporaryFile(prefix="wheelfix-") as file:
            # Reserving the room makes the writes cheaper.
            if reserve := getattr(os, "posix_fallocate", None):
                with suppress(OSError):
                    reserve(file.fileno(), 0, member.size)
            file.writelines(chunks)
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise no_room(member.name, error) from error


def no_room(name: str, error: OSError) -> WheelfixError:
    return WheelfixError(
        f"Cannot unpack {name!r}: {error.strerror}.",
        "Free some space, or set TMPDIR to a folder that has room.",
    )
