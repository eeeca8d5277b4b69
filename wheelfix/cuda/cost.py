"""What GPU code costs in a wheel: its bytes after deflating, estimated from even samples."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from wheelfix.cuda import images, slimming
from wheelfix.cuda.libraries import GpuFiles, Opener
from wheelfix.cuda.model import Buffer, Code, Compression, Container, Entry
from wheelfix.cuda.targets import Target
from wheelfix.errors import MalformedBinaryError

_SAMPLES, _SAMPLE_SIZE = 48, 64 << 10
_DEFLATE_LEVEL = 6
_MOST_SAMPLED_SORTS = 64
# Deflate takes nothing off zstd's output, so a large library of it need not be unpacked again.
_ZSTD_RATIO = 1.0
_WORTH_NOT_OPENING = 16 << 20
# What comes closest to the output of `nvcc --compress-mode=size`.
_NVCC_ZSTD_LEVEL = 17
_RECOMPRESSED_IMAGES, _RECOMPRESSED_BYTES = 16, 12 << 20

_Sort = tuple[Code, Compression]


@dataclass(frozen=True)
class Cost:
    """The GPU code of one file, and how well each sort of entry deflates."""

    containers: Sequence[Container]
    ratios: Mapping[_Sort, float]

    def of(self, entries: Sequence[Entry]) -> float:
        return sum(self._ratio(entry) * size for entry, size in _shares(entries))

    @property
    def by_code(self) -> Counter[Code]:
        total: defaultdict[Code, float] = defaultdict(float)
        for container in self.containers:
            for entry, size in _shares(container.entries):
                total[entry.code] += self._ratio(entry) * size
        return Counter({code: round(size) for code, size in total.items()})

    def saved_by_slimming(self, targets: Sequence[Target]) -> int:
        kept = sum(self.of(slimming.kept_entries(each, targets)) for each in self.containers)
        return round(sum(self.of(each.entries) for each in self.containers) - kept)

    def _ratio(self, entry: Entry) -> float:
        return self.ratios.get((entry.code, entry.compression), _ZSTD_RATIO)


def weigh_files(files: GpuFiles, open_file: Opener) -> dict[str, Cost]:
    costs = {}
    for name, containers in files.items():
        sizes = Counter[bool]()
        for container in containers:
            for entry, size in _shares(container.entries):
                sizes[entry.compression == "zstd"] += size
        if sizes[True] > max(_WORTH_NOT_OPENING, 100 * sizes[False]):
            costs[name] = Cost(containers, {})
        elif sizes:
            with open_file(name) as data:
                costs[name] = weigh(data, containers)
    return costs


def weigh(data: Buffer, containers: Sequence[Container]) -> Cost:
    sorts: defaultdict[_Sort, list[Entry]] = defaultdict(list)
    for container in containers:
        for entry in container.entries:
            sorts[entry.code, entry.compression].append(entry)
    largest = sorted(sorts, key=lambda sort: -sum(entry.size for entry in sorts[sort]))
    ratios = {sort: _ratio(_samples(data, sorts[sort])) for sort in largest[:_MOST_SAMPLED_SORTS]}
    return Cost(containers, ratios)


def saved_by_compressing(data: Buffer, cost: Cost) -> int:
    """What the wheel would lose if the file were built with `--compress-mode=size`."""
    entries = [
        entry
        for container in cost.containers
        if container.header_size
        for entry in container.entries
        if entry.code.runnable and entry.compression in ("", "lz4")
    ]
    if not entries:
        return 0
    zstd = images.import_zstd()
    ends = list(accumulate(entry.size for entry in entries))
    ratios, budget = {}, _RECOMPRESSED_BYTES
    # Picked in proportion to their sizes, so the plain mean of their ratios is the right one.
    picks = [entries[bisect_right(ends, at)] for at in _spread(ends[-1], _RECOMPRESSED_IMAGES)]
    for entry in sorted(set(picks), key=lambda entry: entry.unpacked_size):
        with suppress(MalformedBinaryError):
            if budget > 0:
                image = images.payload(data, entry)[:_RECOMPRESSED_BYTES] or b"\0"
                budget -= len(image)
                packed = len(zstd.compress(image, _NVCC_ZSTD_LEVEL)) / len(image)
                now = _ratio(_samples(data, [entry])) * entry.size
                ratios[entry] = packed * entry.unpacked_size / now
    measured = [ratios[entry] for entry in picks if entry in ratios] or [1.0]
    return max(0, round(cost.of(entries) * (1 - sum(measured) / len(measured))))


def _shares(entries: Sequence[Entry]) -> Iterator[tuple[Entry, int]]:
    """Each entry with its bytes in the file. Concatenated images share theirs."""
    for entry in entries:
        whole = max(entry.unpacked_size, 1)
        yield entry, entry.size * entry.image_size // whole if entry.part else entry.size


def _spread(total: int, count: int) -> list[int]:
    return [(2 * index + 1) * total // (2 * count) for index in range(count)]


def _samples(data: Buffer, entries: Sequence[Entry]) -> Iterator[bytes]:
    """Stretches of the entries, taken as if they lay end to end; all of them if they are few."""
    ends = list(accumulate(entry.size for entry in entries))
    stretches = [(0, ends[-1])]
    if ends[-1] > _SAMPLES * _SAMPLE_SIZE:
        half = _SAMPLE_SIZE // 2
        stretches = [(at - half, at + half) for at in _spread(ends[-1], _SAMPLES)]
    for start, stop in stretches:
        pieces = []
        while start < stop:
            index = bisect_right(ends, start)
            offset = entries[index].offset + entries[index].size - (ends[index] - start)
            size = min(stop, ends[index]) - start
            pieces.append(data[offset : offset + size])
            start += size
        yield b"".join(pieces)


def _ratio(samples: Iterable[bytes]) -> float:
    import deflate

    before = after = 0
    for sample in samples:
        before += len(sample)
        after += len(deflate.deflate_compress(sample, _DEFLATE_LEVEL))
    return after / max(before, 1)
