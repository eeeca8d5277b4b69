"""One run of the child: the steps that it is given, and what it recorded."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from wheelfix.verify.smoke.environment import Environment
from wheelfix.verify.smoke.interpreters import CannotRunError
from wheelfix.verify.smoke.process import Ending

_CHILD = Path(__file__).with_name("child.py")


@dataclass(frozen=True)
class Step:
    kind: Literal["package", "check", "extension", "library"]
    target: str
    """A module's name, Python code, or a library's path in the environment."""
    owner: str = ""
    """The canonical name of the distribution that it tries."""
    path: str = ""
    """The file in the environment that it stands for."""
    essential: bool = True
    """Users take this step as it is, so even a plain Python exception in it is a fault."""

    def __str__(self) -> str:
        if self.kind == "library":
            return f"loading {self.target.rpartition('/')[2]}"
        return "the check" if self.kind == "check" else f"`import {self.target}`"


class Failure(NamedTuple):
    """An exception in a step."""

    step: Step
    text: str
    refused: str | None = None
    """The binary that the loader refused, if that is what happened."""
    absent: str | None = None
    """The module that was not found, if that is what happened."""
    place: str = ""


class Frame(NamedTuple):
    path: str
    symbol: str


@dataclass
class Trial:
    steps: Sequence[Step]
    ending: Ending
    limit: float
    started: bool = False
    finished: bool = False
    """Every step was taken, and only the exit was left."""
    current: Step | None = None
    """The step that the process ended in."""
    entered: list[str] = field(default_factory=list)
    """The extension modules that were being imported then, outermost first."""
    failures: list[Failure] = field(default_factory=list)
    loaded: dict[str, Step | None] = field(default_factory=dict)
    """Each library in the process, with the step that brought it. Host paths are absolute."""
    lacking: list[str] = field(default_factory=list)
    stack: list[Frame] = field(default_factory=list)

    @property
    def exited_cleanly(self) -> bool:
        return self.finished and self.ending.status == 0

    @property
    def fate(self) -> str:
        """What became of the process, as a predicate."""
        if self.ending.status is None:
            return f"hung, and was ended after {self.limit:g} s"
        if self.ending.signal:
            return f"crashed with {self.ending.signal}"
        return f"ended with status {self.ending.status}"


def run_trial(
    environment: Environment,
    steps: Sequence[Step],
    limit: float,
    *,
    trap: bool = False,
    probe: Sequence[str] = (),
) -> Trial:
    """`trap` asks for the native stack of a crash; `probe`, which host libraries do not load."""
    folder = environment.folder
    tasks = [{"kind": step.kind, "target": step.target, "path": step.path} for step in steps]
    plan = {"steps": tasks, "trap": trap, "probe": list(probe)}
    (folder / "plan.json").write_text(json.dumps(plan), encoding="utf-8")
    shutil.copyfile(_CHILD, folder / _CHILD.name)
    record = folder / "record.jsonl"
    record.write_bytes(b"")
    trial = Trial(steps, environment.run([_CHILD.name, "plan.json", record.name], limit), limit)
    remaining = iter(steps)
    for event in _events(record):
        if event["event"] == "begin":
            trial.current = next(remaining, None)
        else:
            _note(trial, event)
    return trial


def check_child_runs(environment: Environment, limit: float) -> None:
    """In the empty environment, a failure is the interpreter's and not a wheel's."""
    trial = run_trial(environment, [], limit)
    if not trial.exited_cleanly:
        reason = " ".join(trial.ending.last_lines(1)) or f"it {trial.fate}"
        raise CannotRunError(f"{environment.interpreter} cannot run the smoke load: {reason}")


def _events(record: Path) -> Iterator[dict[str, Any]]:
    try:
        for line in record.read_bytes().splitlines():
            yield json.loads(line)
    except (OSError, ValueError):
        return


def _note(trial: Trial, event: dict[str, Any]) -> None:
    for path in event.get("libraries", ()):
        trial.loaded.setdefault(path, trial.current)
    match event["event"]:
        case "ready":
            trial.started = True
        case "lacking":
            trial.lacking = event["names"]
        case "enter":
            trial.entered.append(event["path"])
        case "leave":
            del trial.entered[-1:]
        case "end":
            if event["failure"] and trial.current:
                trial.failures.append(Failure(trial.current, **event["failure"]))
            trial.current = None
        case "stack":
            trial.stack = [Frame(*frame) for frame in event["frames"]]
        case "done":
            trial.finished = True
