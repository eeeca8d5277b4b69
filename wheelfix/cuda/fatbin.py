"""Reading fatbins: rows of containers, each with one image for each GPU that it was built for.

This runs in every scan, so it walks headers. Beyond them it looks at one small image of each
container, to tell the stubs without kernels from real code.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache

from wheelfix.cuda import images
from wheelfix.cuda.drivers import toolkit_of_ptx
from wheelfix.cuda.model import Buffer, Code, Compression, Container, Entry, Kind
from wheelfix.errors import MalformedBinaryError

__all__ = [
    "LOOSE_SUFFIXES",
    "SECTION_NAMES",
    "Container",
    "read_containers",
    "read_loose",
    "read_sections",
]

# A PE image keeps the first eight letters of a section's name.
_RELOCATABLE_SECTIONS = frozenset({"__nv_relfatbin", "__nv_rel"})
SECTION_NAMES = frozenset({".nv_fatbin", ".nv_fatb", *_RELOCATABLE_SECTIONS})
LOOSE_SUFFIXES = (".cubin", ".fatbin", ".ptx")

MAGIC = b"\x50\xed\x55\xba"
CONTAINER_HEADER = struct.Struct("<4sHHQ")
# An empty container before this many zeros was emptied by `slim`. Linkers pad with fewer.
EMPTIED_GAP = 512

_ENTRY_HEADER = struct.Struct("<HxxIQI4xHHI8xQ8xQ")
_KINDS: dict[int, Kind] = {1: "ptx", 2: "sass", 8: "lto"}
_COMPRESSIONS: dict[int, Compression] = {0: "", 0x2000: "lz4", 0x8000: "zstd"}
_COMPRESSION_FLAGS = 0xF000
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_SUFFIX_FLAGS = 0x300000
_MOST_HEADERS = 500_000
_LARGEST_STUB = 64 << 10
_PTX_HEAD = 64 << 10
_ZEROS = bytes(1 << 16)

_code = lru_cache(maxsize=256)(Code)


def read_sections(
    data: Buffer, sections: Iterable[tuple[str, int, int, int]]
) -> tuple[Container, ...]:
    """All GPU code of a library, given its sections as (name, offset, size, address)."""
    containers: list[Container] = []
    end = 0
    wanted = (section for section in sections if section[0] in SECTION_NAMES and section[2])
    for name, offset, size, _ in sorted(wanted, key=lambda section: section[1]):
        if offset < end:
            raise MalformedBinaryError("its sections of GPU code overlap")
        end = offset + size
        containers += read_containers(data, offset, size, relocatable=name in _RELOCATABLE_SECTIONS)
    return tuple(containers)


def read_containers(
    data: Buffer, offset: int, size: int, *, relocatable: bool = False
) -> tuple[Container, ...]:
    """The containers of one section."""
    if offset < 0 or size < 0 or offset + size > len(data):
        raise MalformedBinaryError("its section of GPU code runs past the end of the file")
    found = [
        _look_inside(data, container._replace(relocatable=relocatable))
        for container in _walk(data, offset, offset + size)
    ]
    return _with_toolkits(data, found)


def read_loose(name: str, data: Buffer) -> tuple[Container, ...]:
    """A `.cubin`, `.fatbin` or `.ptx` file; () if it holds something else under such a name."""
    size = len(data)
    if data[:4] == MAGIC:
        return tuple(each._replace(loose=True) for each in read_containers(data, 0, size))
    if images.is_cubin(data):
        entry = Entry(images.Cubin(data, 0, size).code, 0, size, 0, size, size)
    elif name.lower().endswith(".ptx") and (header := images.ptx_header(bytes(data[:_PTX_HEAD]))):
        entry = Entry(header[0], 0, size, 0, size, size, isa=header[1])
    elif name.lower().endswith(".cubin") and data[:4] == b"\x7fELF" and size < 64:
        raise MalformedBinaryError("a cubin is truncated")
    else:
        return ()
    return _with_toolkits(data, [_look_inside(data, Container(0, 0, (entry,), loose=True))])


def _walk(data: Buffer, offset: int, end: int) -> Iterator[Container]:
    headers = 0
    offset = _skip_zeros(data, offset, end)
    while offset < end:
        if offset + CONTAINER_HEADER.size > end:
            raise MalformedBinaryError(f"the fatbin at {offset:#x} is truncated")
        _, _, header_size, size = CONTAINER_HEADER.unpack_from(data, offset)
        stop = offset + header_size + size
        if header_size < CONTAINER_HEADER.size or stop > end:
            raise MalformedBinaryError(
                f"the fatbin at {offset:#x} runs past the end of its section"
            )
        entries = []
        position = offset + header_size
        while position < stop and headers + len(entries) < _MOST_HEADERS:
            entries.append(_read_entry(data, position, stop))
            position += entries[-1].size
        headers += 1 + len(entries)
        if headers > _MOST_HEADERS:
            raise MalformedBinaryError(f"it has more than {_MOST_HEADERS} GPU images")
        following = _skip_zeros(data, stop, end)
        emptied = not entries and following - stop >= EMPTIED_GAP
        yield Container(offset, header_size, tuple(entries), has_kernels=bool(entries) or emptied)
        offset = following


def _skip_zeros(data: Buffer, offset: int, end: int) -> int:
    """The start of the next container, or `end`. Only padding may lie before it."""
    following = data.find(MAGIC, offset, end)
    if following < 0:
        following = end
    for start in range(offset, following, len(_ZEROS)):
        if not _ZEROS.startswith(data[start : min(start + len(_ZEROS), following)]):
            raise MalformedBinaryError(f"its section of GPU code has no fatbin at {offset:#x}")
    return following


def _read_entry(data: Buffer, offset: int, end: int) -> Entry:
    if offset + _ENTRY_HEADER.size > end:
        raise MalformedBinaryError(f"the GPU image at {offset:#x} is truncated")
    kind, header_size, padded, packed, minor, major, number, flags, unpacked = (
        _ENTRY_HEADER.unpack_from(data, offset)
    )
    compression = _COMPRESSIONS.get(flags & _COMPRESSION_FLAGS, "other")
    if not compression:
        packed = unpacked = padded
    if header_size < _ENTRY_HEADER.size or offset + header_size + padded > end or packed > padded:
        raise MalformedBinaryError(f"the GPU image at {offset:#x} runs past the end of its fatbin")
    code = _code(_KINDS.get(kind, "other"), number, _SUFFIXES.get(flags & _SUFFIX_FLAGS, ""))
    isa = (major, minor) if code.kind == "ptx" else (0, 0)
    return Entry(
        code, offset, header_size + padded, header_size, packed, unpacked, compression, isa
    )


def _look_inside(data: Buffer, container: Container) -> Container:
    """Learn from the cheapest images whether there are kernels, and which toolkit made them."""
    runnable = [entry for entry in container.entries if entry.code.kind in ("sass", "ptx")]
    if not runnable:
        return container._replace(has_kernels=False) if container.entries else container
    toolkit = toolkit_of_ptx(max(entry.isa for entry in runnable))
    # The largest decides: a kernel under `#if __CUDA_ARCH__` is absent from some of the images.
    largest = max(runnable, key=lambda entry: entry.unpacked_size)
    has_kernels = True
    try:
        if largest.unpacked_size <= _LARGEST_STUB:
            has_kernels = any(any(images.kernels(data, entry)) for entry in runnable[-64:])
        plain = next((e for e in runnable if e.code.kind == "sass" and not e.compression), None)
        if plain and not toolkit:
            toolkit = images.open_cubin(data, plain).toolkit
    except MalformedBinaryError:
        pass
    return container._replace(has_kernels=has_kernels, toolkit=toolkit)


def _with_toolkits(data: Buffer, containers: list[Container]) -> tuple[Container, ...]:
    """Where only compressed cubins could tell the toolkit, the smallest speaks for all."""
    cubins = [
        entry
        for container in containers
        if not container.toolkit
        for entry in container.entries
        if entry.code.kind == "sass"
    ]
    if not cubins:
        return tuple(containers)
    try:
        toolkit = images.open_cubin(data, min(cubins, key=lambda e: e.unpacked_size)).toolkit
    except MalformedBinaryError:
        toolkit = 0
    return tuple(each if each.toolkit else each._replace(toolkit=toolkit) for each in containers)
