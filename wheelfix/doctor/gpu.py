"""The GPU code of what is examined, against the GPUs that were named or that are here."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from wheelfix.binary import mapped_file
from wheelfix.cuda import coverage
from wheelfix.cuda.device import local_gpus
from wheelfix.cuda.judge import GpuOutcome, judge_files
from wheelfix.cuda.targets import Target
from wheelfix.doctor.case import Case
from wheelfix.doctor.subjects import Subject, file_of
from wheelfix.errors import InputError
from wheelfix.text import listing

_DRIVER_VERSION = Path("/proc/driver/nvidia/version")


class Gpus:
    def __init__(self, named: Sequence[Target]) -> None:
        self._named = tuple(named)

    @cached_property
    def _targets(self) -> tuple[Target, ...]:
        """The driver is started only when there is GPU code to judge."""
        try:
            return self._named or tuple(map(Target, local_gpus()))
        except InputError:
            return ()

    def _driver(self) -> int | None:
        if self._named or not _DRIVER_VERSION.is_file():
            return None
        match = re.search(rb"\s(\d{3,4})\.\d", _DRIVER_VERSION.read_bytes())
        return int(match[1]) if match else None

    def judge(self, subject: Subject, cases: Sequence[Case]) -> tuple[GpuOutcome, list[str]]:
        """The verdicts, and what could not be checked."""
        wheel = subject.distribution
        found = {
            member: (file_of(wheel, member), native)
            for member, native in wheel.natives.items()
            if subject.covers(member)
        }
        for case in cases:
            found |= {case.name(image): (Path(image.path), image.file) for image in case.images}
        files = {name: n.gpu_code for name, (_, n) in found.items() if coverage.counted(n.gpu_code)}
        if not files:
            is_idle = self._named and subject.kind != "environment"
            return GpuOutcome(details=("It has no CUDA kernels.",) if is_idle else ()), []
        if not self._targets:
            unchecked = f"the GPU code of {listing(files)}: no GPU is here, so pass --sm"
            return GpuOutcome(), [unchecked]
        outcome = judge_files(
            files, self._targets, self._driver(), lambda name: mapped_file(found[name][0])
        )
        return outcome, []
