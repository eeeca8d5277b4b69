"""What glibc's loader knows of this machine, read from its files without running it."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from pathlib import Path

CACHE = "/etc/ld.so.cache"
HWCAPS = "glibc-hwcaps"

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("=20sI24x")
_ENTRY = struct.Struct("=4xII12x")
_FOLDER_LIST = re.compile(rb"(?:/[\w./+-]*lib[\w./+-]*/\0)+")
_USUAL_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
# As /proc/cpuinfo spells them. Each level includes the one before.
_X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def read_bytes(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def read_cache(data: bytes) -> dict[str, list[str]]:
    """The files for each name, of every architecture. A damaged cache reads as empty."""
    # Before glibc 2.32, a table in an older format comes first.
    data = data[data.find(_MAGIC) :] if _MAGIC in data else b""
    count = _HEADER.unpack_from(data)[1] if len(data) >= _HEADER.size else 0
    table = data[_HEADER.size : _HEADER.size + count * _ENTRY.size]
    if len(table) < count * _ENTRY.size:
        return {}

    def text(offset: int) -> str:
        return data[offset : data.find(b"\0", offset)].decode(errors="surrogateescape")

    files = defaultdict(list)
    for name, path in _ENTRY.iter_unpack(table):
        files[text(name)].append(text(path))
    return dict(files)


def default_folders(loader: bytes) -> tuple[str, ...]:
    """They differ by distribution, and are compiled into the loader as one run of strings."""
    longest = max(_FOLDER_LIST.findall(loader), key=len, default=b"")
    return tuple(longest.decode().split("/\0")[:-1]) or _USUAL_FOLDERS


def capability_folders(loader: bytes, architecture: str) -> tuple[str, ...]:
    """The subfolders with builds for this processor, which are tried first. The best leads."""
    if architecture != "x86_64" or HWCAPS.encode() not in loader:
        return ()
    line = re.search(rb"(?m)^flags\s*:(.*)", read_bytes("/proc/cpuinfo"))
    flags = set(line[1].decode().split()) if line else set()
    folders: list[str] = []
    for level, needs in _X86_LEVELS.items():
        if not flags.issuperset(needs.split()):
            break
        folders.insert(0, f"{HWCAPS}/{level}")
    return tuple(folders)
