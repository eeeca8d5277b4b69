"""Failures that say nothing about the wheel, because this machine lacks something."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from wheelfix.text import listing
from wheelfix.verify.smoke.steps import own_packages
from wheelfix.verify.smoke.subjects import Native, Natives, Subject
from wheelfix.verify.smoke.trial import Failure, Trial
from wheelfix.wheel.layout import locate

Probe = Callable[[Sequence[str]], list[str]]
"""Returns those of these libraries that this machine cannot load."""

_UNDEFINED = re.compile(
    r"undefined symbol: ([^\s,]+)"  # glibc
    r"|: (\S+): symbol not found"  # musl
    r"|[Ss]ymbol not found(?::| in flat namespace) [('\"]?_([^\s)'\"]+)"  # dyld
)
_LINKING = ("missing-library", "undefined-symbol", "underlinked", "protobuf-mismatch")
_MANY_MODULES = 5
_WINE_STUB = re.compile(r"unimplemented function (\S+?\.dll)\.([^\s,]+)", re.IGNORECASE)


def undefined_symbol(text: str) -> str | None:
    match = _UNDEFINED.search(text)
    return match[match.lastindex or 0] if match else None


def excuse_failure(
    failure: Failure, subject: Subject, natives: Natives, probe: Probe
) -> str | None:
    if failure.refused:
        return _excuse_refusal(failure, failure.refused, subject, natives, probe)
    if failure.absent and not _is_own_module(failure.absent, subject):
        return f"{failure.step} needs the module {failure.absent}; add its wheel with --with"
    return None


def excuse_crash(trial: Trial, subject: Subject, under_wine: bool) -> str | None:
    if trial.ending.signal == "SIGKILL":
        return "the process was killed from outside, perhaps for want of memory"
    stub = _WINE_STUB.search(trial.ending.output)
    if stub and subject.leaves_to_machine(stub[1]):
        return f"Wine does not implement {stub[2]} of {stub[1]}"
    # A package of many modules for Windows' own services meets the gaps in Wine.
    modules = sum(step.kind == "extension" for step in trial.steps)
    if under_wine and trial.current and not trial.current.essential and modules >= _MANY_MODULES:
        return f"{trial.current} {trial.fate}, which may be Wine's fault; try it on Windows"
    return None


def _excuse_refusal(
    failure: Failure, refused: str, subject: Subject, natives: Natives, probe: Probe
) -> str | None:
    if refused not in natives.by_path:
        return _excuse_foreign_library(refused, subject)
    links = [
        link
        for native in natives.closure(refused)
        for link in native.shipped.links
        if not any(
            each.optional and each.name == link.name for each in native.shipped.binary.needed
        )
    ]
    expected = [link.name for link in links if link.place in ("system", "driver", "excluded")]
    if lacking := probe(list(dict.fromkeys(expected))):
        return f"this machine lacks {listing(lacking)}"
    if declared := list(dict.fromkeys(link.name for link in links if link.place == "declared")):
        return f"the wheel that supplies {listing(declared)} is not at hand; add it with --with"
    symbol = undefined_symbol(failure.text)
    if symbol and any(fnmatchcase(symbol, pattern) for pattern in subject.host_symbols):
        return f"{natives.label(refused, subject.key)} needs {symbol} from its host program"
    return None


def _excuse_foreign_library(path: str, subject: Subject) -> str | None:
    *folders, name = re.split(r"[/\\]", path)
    if "site-packages" in folders:
        return None
    if "lib-dynload" in folders or "DLLs" in folders:
        return f"this Python cannot load its own {name}"
    return f"this machine lacks {name}" if subject.leaves_to_machine(name) else None


def _is_own_module(name: str, subject: Subject) -> bool:
    if any(
        re.fullmatch(rf"{re.escape(name)}\.[^/]*(?:so|pyd)", locate(x)[1]) for x in subject.members
    ):
        return True
    return any(f"{name}.".startswith(f"{package}.") for package in own_packages(subject))


def is_optional(failure: Failure, subject: Subject, natives: Natives, trial: Trial) -> bool:
    """Whether a step that the package itself does not take may fail when it is taken alone."""
    if not failure.refused:
        # Many modules need their package to have prepared for them. If none works, that is not it.
        failed = {each.step.path for each in trial.failures}
        return failure.step.kind == "package" or any(
            native.shipped.is_extension and native.path in trial.loaded.keys() - failed
            for native in natives.of(subject.key)
        )
    closure = natives.closure(failure.refused)
    if _only_warned_of_gaps(closure, subject):
        return True
    members = {native.shipped.member for native in closure}
    severities = {
        each.severity for each in subject.static if each.code in _LINKING and each.file in members
    }
    if severities:
        return "error" not in severities
    return bool(closure and undefined_symbol(failure.text)) and closure[-1].has_global_scope()


def _only_warned_of_gaps(closure: Sequence[Native], subject: Subject) -> bool:
    """One warning may stand for many files, so libraries are looked for by name in the errors."""
    gaps = {
        link.name
        for native in closure
        for link in native.shipped.links
        if link.place == "missing" or (link.target and not link.reachable)
        if link.name not in native.preloaded
    }
    reports = [each for each in subject.static if each.code == "missing-library"]
    errors = [each.message for each in reports if each.severity == "error"]
    return bool(gaps and reports) and not any(gap in text for gap in gaps for text in errors)


def cause_of(failure: Failure) -> str:
    """The same for failures that one change would mend. The loader's text starts with a path."""
    return failure.text.split(": ", 1)[-1] if undefined_symbol(failure.text) else failure.text
