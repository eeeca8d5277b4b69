"""Which member names are safe to unpack."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator

from wheelfix.wheel.limits import MAX_NAME, unsafe

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
# Windows drops dots and spaces from the end of a name, so it may read `.. ` as `..`.
_CLIMBS = re.compile(r"(?:^|/)\.\.[. ]*(?:/|$)")
# An installer cuts off `*.data/SCHEME/`, which makes the rest a path of its own.
_ROOTED = re.compile(r"(?:[^/]*\.data/[^/]+/)?(?:/|[A-Za-z]:)")
_UNUSUAL = re.compile(r"[\x00-\x1f\x7f\\:]|/[/.]|^[/.]")


def clean_name(name: str) -> str:
    """A name with forward slashes and no `.` or empty parts. Refuses one that could escape."""
    if len(name) > MAX_NAME:
        raise unsafe(f"The name {name[:60]!r}... is longer than {MAX_NAME} characters.")
    if not _UNUSUAL.search(name):
        return name.removesuffix("/")
    if _CONTROL.search(name):
        raise unsafe(f"The name {name!r} holds a control character.")
    slashed = name.replace("\\", "/")
    cleaned = "/".join(part for part in slashed.split("/") if part not in ("", "."))
    if _CLIMBS.search(slashed):
        raise unsafe(f"The path {name!r} leaves the folder that it is unpacked in.")
    if _ROOTED.match(slashed) or _ROOTED.match(cleaned):
        raise unsafe(f"The path {name!r} is absolute, or names a drive.")
    return cleaned


def _folded(name: str) -> str:
    """The name as a file system that ignores case and Unicode form sees it."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFD", name).casefold()


def clashes(names: Iterable[str], *, ignore_case: bool) -> Iterator[tuple[str, str]]:
    """Pairs of files that cannot both exist: one name twice, or one as a folder of the other."""

    def key(name: str) -> str:
        # NUL sorts first, so whatever lies in a folder comes right after the folder's name.
        return (_folded(name) if ignore_case else name).replace("/", "\0") + "\0"

    previous, previous_key = "", None
    for name in sorted(names, key=key):
        name_key = key(name)
        if previous_key and name_key.startswith(previous_key):
            yield previous, name
        previous, previous_key = name, name_key
