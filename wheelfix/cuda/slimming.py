"""Removing other GPUs' code from a linked library.

Host code points at each container, so each keeps its place. The wanted entries move forward and
the rest becomes zeros, which cost next to nothing in a wheel.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import BinaryIO

from wheelfix.cuda.headers import EMPTIED_GAP, SIZE_FIELD, ZEROS
from wheelfix.cuda.model import Container, Entry
from wheelfix.cuda.rules import best_entry
from wheelfix.cuda.targets import Target

_PIECE = 1 << 20


def kept_entries(container: Container, targets: Sequence[Target]) -> list[Entry]:
    """For each target the best entry, and PTX if asked for. What the driver never picks stays."""
    entries = container.entries
    if not container.header_size:  # A bare cubin or PTX file is opened by its name.
        return list(entries)
    ptx = [entry for entry in entries if entry.code.kind == "ptx"]
    best = [best_entry(entries, gpu) for target in targets for gpu in target.gpus]
    best += [best_entry(ptx, target.number) for target in targets if target.virtual]
    best += [best_entry(_portable(ptx), t.number) for t in targets if t.virtual and not t.suffix]
    wanted = {entry.code for entry in best if entry}
    places = {entry.offset for entry in entries if entry.code in wanted or not entry.code.runnable}
    runnable = [entry for entry in entries if entry.code.runnable]
    if runnable and not wanted and not _can_be_emptied(container, places):
        places.add(min(runnable, key=lambda entry: entry.size).offset)
    return [entry for entry in entries if entry.offset in places]


def _portable(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.code.suffix]


def _can_be_emptied(container: Container, other_places: set[int]) -> bool:
    """Only if the reader will take the hole for lost kernels, so that verdicts stay true."""
    big_enough = container.size - container.header_size >= EMPTIED_GAP
    return container.has_kernels and big_enough and not other_places and not container.linked


def removable(containers: Iterable[Container], targets: Sequence[Target]) -> int:
    """How many bytes slimming would turn into zeros."""
    return sum(_freed(each, _places(kept_entries(each, targets))) for each in containers)


def slim(file: BinaryIO, containers: Iterable[Container], targets: Sequence[Target]) -> int:
    """Slim an open file or a BytesIO in place. Returns how many bytes became zeros."""
    total = 0
    for container in containers:
        places = _places(kept_entries(container, targets))
        if not (freed := _freed(container, places)):
            continue
        start = end = container.offset + container.header_size
        for offset, size in places.items():
            _move_forward(file, offset, end, size)
            end += size
        file.seek(end)
        for done in range(0, freed, len(ZEROS)):
            file.write(ZEROS[: freed - done])
        file.seek(container.offset + SIZE_FIELD)
        file.write((end - start).to_bytes(8, "little"))
        total += freed
    return total


def _places(entries: Iterable[Entry]) -> dict[int, int]:
    """Concatenated images share one place, and stay or go together."""
    return {entry.offset: entry.size for entry in entries}


def _freed(container: Container, places: dict[int, int]) -> int:
    return container.size - container.header_size - sum(places.values())


def _move_forward(file: BinaryIO, source: int, destination: int, size: int) -> None:
    if source == destination:
        return
    for done in range(0, size, _PIECE):
        file.seek(source + done)
        piece = file.read(min(_PIECE, size - done))
        file.seek(destination + done)
        file.write(piece)
