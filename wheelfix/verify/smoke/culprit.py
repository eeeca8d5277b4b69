"""Naming the library that crashed, with no debugger."""

from __future__ import annotations

import bisect
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wheelfix.verify.smoke.subjects import Natives
from wheelfix.verify.smoke.trial import Step, Trial

Rerun = Callable[[Sequence[Step], bool], Trial]
"""Runs these steps again; with the native stack recorded, if the flag is set."""

_MOST_TRIED_ALONE = 8
# Every stack passes through these, and they abort on behalf of their callers.
_BYSTANDER = re.compile(
    r"[/\\](?:ld-|dyld|libc[.-]|libc\+\+|libdl[.-]|libdyld|libffi|libgcc_s|libpthread|libpython|"
    r"libstdc\+\+|libsystem_|linux-vdso|_ctypes|[Pp]ython|"
    r"(?i:ntdll|kernel(?:32|base)|ucrtbase|vcruntime))[^/\\]*$"
)


class Culprit(NamedTuple):
    path: str
    symbol: str = ""
    """The exported function that it was in, where the stack tells."""
    callers: tuple[str, ...] = ()
    """The other libraries on the stack, innermost first."""
    is_guess: bool = False
    """It came with the fatal step, and that is all that speaks against it."""


def find_culprit(trial: Trial, natives: Natives, rerun: Rerun) -> Culprit | None:
    if trial.ending.status is None:
        # Each further run would last as long as the limit.
        return _in_progress(trial)
    if trial.ending.signal:
        again = rerun(trial.steps, True)
        if again.ending.signal == trial.ending.signal and (found := _from_stack(again, natives)):
            return found
    suspect = _in_progress(trial) if not trial.finished else None
    if suspect:
        libraries = [native.path for native in natives.closure(suspect.path)]
    else:
        libraries = _brought_by_fatal_step(trial, natives, rerun)
    for path in libraries[:_MOST_TRIED_ALONE] if len(libraries) > 1 else ():
        alone = rerun([Step("library", path)], False)
        if alone.ending.status == trial.ending.status and alone.finished == trial.finished:
            return Culprit(path)
    if suspect or not libraries:
        return suspect
    return Culprit(libraries[-1], "", tuple(libraries[:-1]), is_guess=True)


def _in_progress(trial: Trial) -> Culprit | None:
    path = trial.entered[-1] if trial.entered else trial.current and trial.current.path
    return Culprit(path) if path else None


def _from_stack(trial: Trial, natives: Natives) -> Culprit | None:
    frames = [frame for frame in trial.stack if not _BYSTANDER.search(frame.path)]
    # A wheel's library that calls the host's with a bad pointer is the one to look at.
    frames = [frame for frame in frames if frame.path in natives.by_path] or frames
    if not frames:
        return None
    first, *callers = dict.fromkeys(frame.path for frame in frames)
    return Culprit(first, frames[0].symbol, tuple(callers))


def _brought_by_fatal_step(trial: Trial, natives: Natives, rerun: Rerun) -> list[str]:
    """The libraries of the first step after which the exit fails, each before its users."""
    steps = trial.steps
    if not trial.finished or not steps:
        return []
    fatal = bisect.bisect_left(
        range(1, len(steps)), True, key=lambda n: not rerun(steps[:n], False).exited_cleanly
    )
    brought = [path for path, step in trial.loaded.items() if step == steps[fatal]]
    ordered = (native.path for path in brought for native in natives.closure(path))
    return [path for path in dict.fromkeys(ordered) if path in brought]
