"""Searching for a load order that exits cleanly.

A `--force-load` is offered only after the very edit that it makes has been tried in the
environment: loading a library ahead of the imports changes the order in another way.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelfix.binary.edit import Edit
from wheelfix.binary.pool import run_edits
from wheelfix.binary.worker import Job
from wheelfix.errors import WheelfixError
from wheelfix.platforms.base import Link, Platform
from wheelfix.verify.smoke.culprit import Culprit
from wheelfix.verify.smoke.environment import Environment
from wheelfix.verify.smoke.subjects import Native, Natives, Subject
from wheelfix.verify.smoke.trial import Step, Trial, run_trial

_MOST_EDITS = 12
_MOST_PRELOADS = 8


class Cure(NamedTuple):
    user: Native | None
    """The binary that has to load `library` first; None if Python has to, before the imports."""
    library: Native


def find_cure(
    trial: Trial,
    culprit: Culprit | None,
    subjects: Sequence[Subject],
    natives: Natives,
    environment: Environment,
) -> Cure | None:
    """Gives up after about the time limit of one run."""
    deadline = time.monotonic() + trial.limit
    excused = {failure.step for failure in trial.failures}

    def is_clean(steps: Sequence[Step]) -> bool:
        # Twice, as a crash in freed memory comes and goes.
        runs = (run_trial(environment, steps, trial.limit) for _ in range(2))
        return all(
            run.exited_cleanly and all(each.step in excused for each in run.failures)
            for run in runs
        )

    platforms = {subject.key: subject.platform for subject in subjects if subject.platform}
    suspects = [culprit.path, *culprit.callers] if culprit else []
    loaded = [natives.by_path[path] for path in trial.loaded if path in natives.by_path]
    libraries = [native for native in loaded if not native.shipped.is_extension]
    libraries.sort(key=lambda native: native.path not in suspects)
    users = [native for native in loaded if native.owner in platforms]
    for user, library in itertools.islice(_pairs(users, libraries, suspects, natives), _MOST_EDITS):
        if time.monotonic() > deadline:
            return None
        try:
            edit = _edit(user, library, natives, platforms[user.owner])
            with _edited(environment.root / user.path, user, edit):
                if is_clean(trial.steps):
                    return Cure(user, library)
        except (WheelfixError, OSError):
            continue
    for library in libraries[:_MOST_PRELOADS]:
        if time.monotonic() < deadline and is_clean([Step("library", library.path), *trial.steps]):
            return Cure(None, library)
    return None


def _pairs(
    users: Sequence[Native], libraries: Sequence[Native], suspects: Sequence[str], natives: Natives
) -> Iterator[tuple[Native, Native]]:
    """Moving an entry comes before adding one, and the crash's own libraries come first."""
    closures = {each: set(natives.closure(each.path)) for each in {*users, *libraries}}
    near = {
        each for each, closure in closures.items() if any(one.path in suspects for one in closure)
    }
    ranked = []
    for user in users:
        needs = [target for link in user.shipped.links if (target := natives.target(link))]
        for library in libraries:
            pointless = needs[:1] == [library] or user in closures[library]
            if not pointless and (not near or user in near or library in near):
                rank = (library not in needs, user not in near, user.path not in suspects)
                ranked.append((rank, user, library))
    return ((user, library) for _, user, library in sorted(ranked, key=lambda each: each[0]))


def _edit(user: Native, library: Native, natives: Natives, platform: Platform) -> Edit:
    links = user.shipped.links
    present = next((link for link in links if natives.target(link) is library), None)
    added = Link(
        library.shipped.file_name,
        "inside" if library.owner == user.owner else "sibling",
        library.shipped,
        added=True,
    )
    others = (link for link in links if link is not present)
    first = replace(present or added, first=True)
    return platform.relink(replace(user.shipped, links=(first, *others)))


@contextmanager
def _edited(path: Path, native: Native, edit: Edit) -> Iterator[None]:
    original = path.with_name(f"{path.name}.original")
    path.replace(original)
    try:
        binary = native.shipped.binary
        run_edits([Job(native.path, binary.format, original, path, {binary.architecture: edit})], 1)
        yield
    finally:
        original.replace(path)
