"""All that `show` says of a wheel's GPU code: what runs where, and what it costs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wheelfix.cuda import cards, coverage
from wheelfix.cuda.cost import Cost
from wheelfix.cuda.coverage import Coverage
from wheelfix.cuda.libraries import GpuFiles, Library, libraries
from wheelfix.cuda.model import Code
from wheelfix.cuda.targets import Target

# One or two GPUs of each generation that is still in use.
_USUAL = (52, 61, 70, 75, 80, 86, 89, 90, 100, 120)


@dataclass(frozen=True)
class Survey:
    targets: tuple[Target, ...]
    libraries: Mapping[Library, Mapping[Target, Coverage]]
    costs: Mapping[Code, int]
    """Estimated bytes in the wheel. Machine code comes first, oldest first."""

    def least_driver(self, target: Target) -> int | None:
        return coverage.least_driver(table[target] for table in self.libraries.values())


def survey(
    files: GpuFiles, costs: Mapping[str, Cost], asked: Sequence[Target] = ()
) -> Survey | None:
    """For the usual GPUs, those built for and those asked for. None if there are no kernels."""
    if not (found := libraries(files)):
        return None
    built = coverage.codes(each for containers in files.values() for each in containers)
    numbers = {*_USUAL, *(code.number for code in built if code.number in cards.GPUS)}
    keys = {(number, "") for number in numbers} | {(each.number, each.suffix) for each in asked}
    targets = [Target(*key) for key in sorted(keys)]
    tables = {
        library: {target: coverage.cover(library.containers, target) for target in targets}
        for library in found
    }
    total = Counter[Code]()
    for each in costs.values():
        total.update(each.by_code)
    others = [code for code in sorted(total) if not code.runnable]
    return Survey(tuple(targets), tables, {code: total[code] for code in (*built, *others)})
