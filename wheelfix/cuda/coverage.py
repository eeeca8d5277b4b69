"""How well one library's containers cover one GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wheelfix.cuda import drivers
from wheelfix.cuda.model import Code, Container, Entry
from wheelfix.cuda.rules import best_entry
from wheelfix.cuda.targets import Target
from wheelfix.findings import GpuVerdict

_WORST_FIRST: tuple[GpuVerdict, ...] = ("none", "partial", "jit", "native")


@dataclass(frozen=True)
class Coverage:
    native: int
    """How many containers have machine code that runs."""
    jit: int
    lacking: tuple[Container, ...]
    own_generation: bool
    """Some of what runs was built for this GPU's generation, and is not merely older PTX."""
    need: drivers.Need

    @property
    def total(self) -> int:
        return self.native + self.jit + len(self.lacking)

    @property
    def verdict(self) -> GpuVerdict:
        if self.lacking:
            return "partial" if self.native or self.jit else "none"
        # A few old files among many, such as a bundled third-party library, do not make it JIT.
        return "native" if self.native >= self.jit else "jit"

    @property
    def is_missing(self) -> bool:
        """Kernels will fail, and it is not a library that picks among GPUs at run time."""
        return bool(self.lacking) and not self.own_generation


def worst(verdicts: Iterable[GpuVerdict]) -> GpuVerdict:
    return min(verdicts, key=_WORST_FIRST.index)


def least_driver(row: Iterable[Coverage]) -> int | None:
    """For one target and several libraries. None where no driver would help, or none is known."""
    needs = [None if covered.is_missing else covered.need.driver for covered in row]
    return None if None in needs else max(filter(None, needs), default=None)


def counted(containers: Iterable[Container]) -> list[Container]:
    """Those that decide a verdict: not stubs, and not the inputs of a device link that was done."""
    with_kernels = [container for container in containers if container.has_kernels]
    return [each for each in with_kernels if not each.relocatable] or with_kernels


def codes(containers: Iterable[Container]) -> list[Code]:
    """What the kernels were compiled to: machine code first, oldest first."""
    found = {
        entry.code
        for container in containers
        if container.has_kernels
        for entry in container.entries
        if entry.code.runnable
    }
    return sorted(found, key=lambda code: (code.kind != "sass", code.number, code.suffix))


def cover(containers: Sequence[Container], target: Target) -> Coverage:
    """The coverage of the worst served GPU that the target stands for."""
    each = (_cover_gpu(containers, gpu) for gpu in target.gpus)
    return min(each, key=lambda one: (_WORST_FIRST.index(one.verdict), not one.is_missing))


def _cover_gpu(containers: Sequence[Container], gpu: int) -> Coverage:
    native = jit = 0
    lacking = []
    chosen: list[tuple[Container, Entry]] = []
    # Where no device-linked image fits, the driver links the inputs anew, if each of them does.
    link_inputs = [(c, best_entry(c.entries, gpu)) for c in containers if _is_link_input(c)]
    unusable = [each for each, entry in link_inputs if not entry]
    relinked = False
    for container in counted(containers):
        if entry := best_entry(container.entries, gpu):
            chosen.append((container, entry))
            native += entry.code.kind == "sass"
            jit += entry.code.kind == "ptx"
        elif container.linked and link_inputs and not unusable:
            relinked = True
            jit += 1
        else:
            # An empty link output says nothing of what was compiled; its input does.
            stands_for_input = container.linked and unusable and not container.entries
            lacking.append(unusable[0] if stands_for_input else container)
    if relinked:
        chosen += [(each, entry) for each, entry in link_inputs if entry]
    return Coverage(
        native,
        jit,
        tuple(lacking),
        own_generation=any(entry.code.number // 10 == gpu // 10 for _, entry in chosen),
        need=max((drivers.need(*pair) for pair in chosen), default=drivers.Need(0)),
    )


def _is_link_input(container: Container) -> bool:
    runnable = any(entry.code.runnable for entry in container.entries)
    return container.relocatable and (container.has_kernels or runnable)
