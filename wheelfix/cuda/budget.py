"""How a wheel that is over its size budget can be made to fit, as far as its GPU code goes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from wheelfix.cuda import cards, coverage
from wheelfix.cuda.cost import Cost
from wheelfix.cuda.libraries import GpuFiles, libraries
from wheelfix.cuda.model import Code
from wheelfix.cuda.rules import runs_on
from wheelfix.cuda.targets import Target, format_targets
from wheelfix.text import format_size, listing

# Savings are estimates, so a plan must fit with this much of them.
_SURE, _SURE_OF_ZSTD = 0.9, 0.7
_WORTH_SAYING = 0.02
_LISTED = 16


def advise(
    files: GpuFiles, costs: Mapping[str, Cost], size: int, budget: int, targets: Sequence[Target]
) -> str:
    """Sentences that say what to drop or compress; "" if GPU code is not what weighs."""
    total = sum(sum(each.by_code.values()) for each in costs.values())
    if total < size * _WORTH_SAYING:
        return ""
    sentences = [f"GPU code takes about {format_size(min(total, size))}."]
    sentences += _dropping(files, costs, size, budget, targets)
    sentences += _compressing(costs, size, budget)
    return " ".join(sentences)


def _dropping(
    files: GpuFiles, costs: Mapping[str, Cost], size: int, budget: int, asked: Sequence[Target]
) -> Iterator[str]:
    built = _built_targets(costs)
    start = _covered(files, asked or built)
    too_large = []
    for kept in _ever_fewer(start):
        saved = sum(each.saved_by_slimming(kept) for each in costs.values())
        left = max(size - saved, 0)
        command = f"`wheelfix slim --sm {format_targets(kept)}`"
        if size - saved * _SURE <= budget:
            yield f"{command} makes it fit, at about {format_size(left)}."
            yield from _consequences(start, kept)
            return
        too_large.append((left, command))
    if too_large:
        left, command = min(too_large)
        yield f"Dropping GPUs may not be enough: even {command} leaves about {format_size(left)}."


def _built_targets(costs: Mapping[str, Cost]) -> list[Target]:
    """A list that keeps every GPU that the wheel runs on today."""
    codes = coverage.codes(c for each in costs.values() for c in each.containers)
    numbers = sorted({code.number for code in codes if code.number in cards.GPUS})
    portable = [code.number for code in codes if code.kind == "ptx" and not code.suffix]
    with_ptx = numbers[-1:] if portable else []
    return [Target(n, "", True, True) if n in with_ptx else Target(n) for n in numbers]


def _covered(files: GpuFiles, targets: Sequence[Target]) -> list[Target]:
    """Those that `slim` would accept."""
    units = libraries(files)
    return [
        t for t in targets if not any(coverage.cover(u.containers, t).is_missing for u in units)
    ]


def _ever_fewer(targets: list[Target]) -> Iterator[list[Target]]:
    """First go the targets whose GPUs can run an earlier target's code, then Tegra, then the
    oldest."""
    kept = list(targets)
    while kept:
        yield kept
        spare = [t for t in kept if not t.virtual and _stand_in(t, kept)]
        going = next(iter([*spare[::-1], *(t for t in kept if t.number in cards.TEGRA), *kept]))
        kept = [target for target in kept if target is not going]


def _stand_in(target: Target, kept: Sequence[Target]) -> Target | None:
    earlier = (each for each in reversed(kept) if each.number < target.number)
    return next(
        (t for t in earlier if runs_on(Code("sass", t.number, t.suffix), target.number)), None
    )


def _consequences(before: Sequence[Target], kept: Sequence[Target]) -> Iterator[str]:
    dropped = [target for target in before if target not in kept]
    if not dropped:
        yield "That removes only code that those targets do not use."
    if lost := [target.label for target in dropped if not _stand_in(target, kept)]:
        yield f"That drops {listing(lost, _LISTED)}."
    moved = [f"sm_{t.key} on sm_{other.key}" for t in dropped if (other := _stand_in(t, kept))]
    if moved:
        yield f"Some GPUs then fall back on older machine code: {listing(moved, _LISTED)}."


def _compressing(costs: Mapping[str, Cost], size: int, budget: int) -> Iterator[str]:
    saved = sum(each.saved_by_zstd for each in costs.values())
    if saved >= size * _WORTH_SAYING:
        enough = "which may fit" if size - saved <= budget else "too much on its own"
        if size - saved * _SURE_OF_ZSTD <= budget:
            enough = "which fits"
        yield (
            "Compiling with `nvcc -Xfatbin=-compress-all --compress-mode=size` (CUDA 12.8 and "
            f"driver 550 or later) keeps every GPU at about {format_size(size - saved)}, {enough}."
        )
