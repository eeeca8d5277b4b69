"""What GPU code costs in a wheel: its bytes after deflating, estimated from even samples."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

from wheelfix.cuda import images, slimming
from wheelfix.cuda.libraries import GpuFiles, Opener
from wheelfix.cuda.model import Buffer, Code, Compression, Container, Entry
from wheelfix.cuda.targets import Target
from wheelfix.errors import MalformedBinaryError

# A wheel's samples are shared out by size, so that a large one takes no longer than a small one.
_SAMPLES, _FEWEST_SAMPLES, _SAMPLE_SIZE = 96, 4, 64 << 10
_DEFLATE_LEVEL = 6
_MOST_SAMPLED_SORTS = 64
# Deflate takes nothing off zstd's output, so a large library of it need not be unpacked again.
_ZSTD_RATIO = 1.0
_WORTH_NOT_OPENING = 16 << 20
# What comes closest to the output of `nvcc --compress-mode=size`.
_NVCC_ZSTD_LEVEL, _QUICK_ZSTD_LEVEL = 17, 3
_RECOMPRESSED_IMAGES, _RECOMPRESSED_BYTES = 12, 1 << 20
_WORTH_RECOMPRESSING = 0.1

_Sort = tuple[Code, Compression]


@dataclass(frozen=True)
class Cost:
    """The GPU code of one file, and how well each sort of entry deflates."""

    containers: Sequence[Container]
    ratios: Mapping[_Sort, float]
    saved_by_zstd: int = 0
    """What the wheel would lose with `--compress-mode=size`, where that was asked."""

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


def weigh_files(files: GpuFiles, open_file: Opener, *, try_zstd: bool = False) -> dict[str, Cost]:
    """Each file is opened once at most, as that inflates it again."""
    stored = {name: _stored(containers) for name, containers in files.items()}
    total = sum(sizes.total() for sizes in stored.values())
    costs = {}
    for name, containers in files.items():
        sizes = stored[name]
        if sizes[True] > max(_WORTH_NOT_OPENING, 100 * sizes[False]):
            costs[name] = Cost(containers, {})
        elif sizes:
            with open_file(name) as data:
                cost = _weigh(data, containers, total)
                if try_zstd and sizes[False] >= total * _WORTH_RECOMPRESSING:
                    cost = replace(cost, saved_by_zstd=_saved_by_zstd(data, cost))
            costs[name] = cost
    return costs


def _stored(containers: Sequence[Container]) -> Counter[bool]:
    """Their bytes in the file, by whether they are zstd."""
    sizes = Counter[bool]()
    for container in containers:
        for entry, size in _shares(container.entries):
            sizes[entry.compression == "zstd"] += size
    return sizes


def _weigh(data: Buffer, containers: Sequence[Container], total: int) -> Cost:
    sorts: defaultdict[_Sort, list[Entry]] = defaultdict(list)
    for container in containers:
        for entry in container.entries:
            sorts[entry.code, entry.compression].append(entry)
    sizes = Counter({sort: sum(size for _, size in _shares(sorts[sort])) for sort in sorts})
    ratios = {}
    for sort, size in sizes.most_common(_MOST_SAMPLED_SORTS):
        count = max(_FEWEST_SAMPLES, _SAMPLES * size // max(total, 1))
        ratios[sort] = _ratio(_samples(data, sorts[sort], count))
    return Cost(containers, ratios)


def _saved_by_zstd(data: Buffer, cost: Cost) -> int:
    entries = [
        entry
        for container in cost.containers
        if container.header_size
        for entry in container.entries
        if entry.code.runnable and entry.compression in ("", "lz4")
    ]
    if not entries:
        return 0
    ends = list(accumulate(entry.size for entry in entries))
    # Picked in proportion to their sizes, so the plain mean of their ratios is the right one.
    picks = [entries[bisect_right(ends, at)] for at in _spread(ends[-1], _RECOMPRESSED_IMAGES)]
    ratios = {}
    for entry in set(picks):
        with suppress(MalformedBinaryError):
            now = _ratio(_samples(data, [entry], _FEWEST_SAMPLES)) * entry.size
            ratios[entry] = _zstd_ratio(images.payload(data, entry)) * entry.unpacked_size / now
    measured = [ratios[entry] for entry in picks if entry in ratios] or [1.0]
    return max(0, round(cost.of(entries) * (1 - sum(measured) / len(measured))))


def _zstd_ratio(image: bytes) -> float:
    """nvcc's level is slow. A quick one sees the distant repeats, and a sample gives the rest."""
    zstd = images.import_zstd()
    whole = _middle(image, _RECOMPRESSED_BYTES) or b"\0"
    sample = _middle(whole, _SAMPLE_SIZE)
    slow, quick = (len(zstd.compress(sample, n)) for n in (_NVCC_ZSTD_LEVEL, _QUICK_ZSTD_LEVEL))
    return len(zstd.compress(whole, _QUICK_ZSTD_LEVEL)) / len(whole) * slow / quick


def _middle(data: bytes, size: int) -> bytes:
    start = max(len(data) - size, 0) // 2
    return data[start : start + size]


def _shares(entries: Sequence[Entry]) -> Iterator[tuple[Entry, int]]:
    """Each entry with its bytes in the file. Concatenated images share theirs."""
    for entry in entries:
        whole = max(entry.unpacked_size, 1)
        yield entry, entry.size * entry.image_size // whole if entry.part else entry.size


def _spread(total: int, count: int) -> list[int]:
    return [(2 * index + 1) * total // (2 * count) for index in range(count)]


def _samples(data: Buffer, entries: Sequence[Entry], count: int) -> Iterator[bytes]:
    """Stretches of the entries, taken as if they lay end to end; all of them if they are few."""
    ends = list(accumulate(entry.size for entry in entries))
    stretches = [(0, ends[-1])]
    if ends[-1] > count * _SAMPLE_SIZE:
        half = _SAMPLE_SIZE // 2
        stretches = [(at - half, at + half) for at in _spread(ends[-1], count)]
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
