"""A file that several threads read at once."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from wheelfix.errors import InputError
from wheelfix.wheel.limits import unsafe

_PREAD = getattr(os, "pread", None)


class Source:
    """Reads by position. A map would be simpler, but kills the process if the file shrinks."""

    def __init__(self, path: Path) -> None:
        try:
            # Checked first, because opening a named pipe would wait for ever.
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError(f"{path} is not a file.", "Name a wheel, such as dist/*.whl.")
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
        self._lock = threading.Lock()
        self.size = os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()

    def read(self, offset: int, length: int) -> bytes:
        """Exactly these bytes."""
        data = b""
        if 0 <= offset <= self.size - length:
            try:
                data = self._read(offset, length)
            except OSError as error:
                raise InputError(f"Cannot read {self._file.name}: {error.strerror}.") from error
        if len(data) != length:
            raise unsafe("It is cut short, or points outside itself.")
        return data

    def chunks(self, offset: int, length: int, chunk_size: int) -> Iterator[bytes]:
        end = offset + length
        for start in range(offset, end, chunk_size):
            yield self.read(start, min(chunk_size, end - start))

    def _read(self, offset: int, length: int) -> bytes:
        if _PREAD:
            data: bytes = _PREAD(self._file.fileno(), length, offset)
            return data
        with self._lock:
            self._file.seek(offset)
            return self._file.read(length)
