"""Finding a zip's central directory from the records at its end."""

from __future__ import annotations

from typing import NamedTuple

from wheelfix.errors import InputError
from wheelfix.wheel import zipformat as z
from wheelfix.wheel.limits import unsafe
from wheelfix.wheel.source import Source

_LONGEST_COMMENT = 0xFFFF


class DirectoryPlace(NamedTuple):
    entries: int
    offset: int
    size: int
    shift: int
    """Bytes put in front of the zip, which its offsets do not count."""
    trailing: int


def find_directory(source: Source) -> DirectoryPlace:
    end_at = _find_end(source)
    _, disk, first_disk, entries_here, entries, size, offset, comment = z.END.unpack(
        source.read(end_at, z.END.size)
    )
    trailing = source.size - end_at - z.END.size - comment
    if trailing < 0:
        raise unsafe("It is cut short.")
    locator_at = end_at - z.LOCATOR64.size
    if locator_at >= z.END64.size and source.read(locator_at, 4) == z.LOCATOR64_SIGNATURE:
        end_at = locator_at - z.END64.size
        short = (entries, size, offset)
        signature, rest, _, _, disk, first_disk, entries_here, entries, size, offset = (
            z.END64.unpack(source.read(end_at, z.END64.size))
        )
        stated_at = z.LOCATOR64.unpack(source.read(locator_at, z.LOCATOR64.size))[2]
        if (signature, rest, stated_at) != (z.END64_SIGNATURE, z.END64.size - 12, offset + size):
            raise unsafe("Its ZIP64 end record is malformed.")
        unset = (0xFFFF, z.SEE_ZIP64, z.SEE_ZIP64)
        for value, wide, blank in zip(short, (entries, size, offset), unset, strict=True):
            if value not in (wide & blank, blank):
                raise unsafe("Its two end records disagree.")
    if disk or first_disk or entries_here != entries:
        raise unsafe("It is one part of a zip that is split over several files.")
    shift = end_at - size - offset
    if shift < 0:
        raise unsafe("Its central directory is not where its end record says.")
    return DirectoryPlace(entries, offset + shift, size, shift, trailing)


def _find_end(source: Source) -> int:
    start = max(0, source.size - z.END.size - _LONGEST_COMMENT)
    tail = source.read(start, source.size - start)
    found = tail.rfind(z.END_SIGNATURE, 0, max(0, len(tail) - z.END.size + 4))
    if found >= 0:
        return start + found
    if source.size >= 4 and source.read(0, 4) == z.LOCAL_SIGNATURE:
        raise InputError(
            "It is cut short: the end of the zip is missing.", "Download or build it again."
        )
    raise InputError("It is not a zip file.", "Download or build it again.")
