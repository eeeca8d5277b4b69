"""Showing that a check fails for want of a library that nothing loaded."""

from __future__ import annotations

from collections.abc import Sequence

from wheelfix.verify.smoke.culprit import Rerun
from wheelfix.verify.smoke.subjects import Native, Natives
from wheelfix.verify.smoke.trial import Step, Trial

_MOST_RUNS = 16


def find_unloaded_plugins(
    trial: Trial, check: Step, natives: Natives, rerun: Rerun
) -> list[Native]:
    """Few libraries whose loading makes the check pass; none if it fails with all of them too."""
    before = trial.steps[: trial.steps.index(check)]
    present = _loaded_by(trial, check)

    def passes(plugins: Sequence[Native]) -> bool:
        loads = [Step("library", plugin.path) for plugin in plugins]
        again = rerun([*before, *loads, check], False)
        return again.finished and all(failure.step != check for failure in again.failures)

    plugins = [
        native
        for native in natives.by_path.values()
        if native.is_root and native.path not in present
    ]
    # A check that passes on any second run proves nothing about them.
    if not plugins or not passes(plugins) or passes([]):
        return []
    size, runs = len(plugins) // 2, 0
    while size and runs < _MOST_RUNS:
        for start in reversed(range(0, len(plugins), size)):
            fewer = plugins[:start] + plugins[start + size :]
            runs += 1
            if fewer and runs <= _MOST_RUNS and passes(fewer):
                plugins = fewer
        size //= 2
    return plugins


def likeliest_loader(trial: Trial, check: Step, plugin: Native, natives: Natives) -> Native | None:
    """Who should load the plugin: a binary that the imports load, and that it does not need."""
    present = _loaded_by(trial, check) - {native.path for native in natives.closure(plugin.path)}
    return min(
        (native for path, native in natives.by_path.items() if path in present),
        key=lambda native: (native.owner != plugin.owner, not native.shipped.is_extension),
        default=None,
    )


def _loaded_by(trial: Trial, check: Step) -> set[str]:
    taken = {None, *trial.steps[: trial.steps.index(check) + 1]}
    return {path for path, step in trial.loaded.items() if step in taken}
