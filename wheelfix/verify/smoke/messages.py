"""What went wrong in a child, as findings."""

from __future__ import annotations

import glob
import itertools
import re
from collections.abc import Sequence

from wheelfix.findings import Code, Finding
from wheelfix.text import demangle, describe_symbol, listing, quote
from wheelfix.verify.smoke.culprit import Culprit
from wheelfix.verify.smoke.excuses import undefined_symbol
from wheelfix.verify.smoke.order import Cure
from wheelfix.verify.smoke.strays import Stray
from wheelfix.verify.smoke.subjects import Native, Natives, Subject
from wheelfix.verify.smoke.trial import Failure, Step, Trial

# The environment is gone by the time anyone reads the report.
_ENVIRONMENT = re.compile(
    r"(?:[A-Z]:)?[/\\][^\s'\"(]*[/\\]wheelfix-\w+[/\\]env[/\\]"
    r"(?:lib[/\\](?:[\w.]+[/\\])?site-packages[/\\])?",
    re.IGNORECASE,
)
_LONGEST_EXCERPT = 500
_SILENT = ("SIGSEGV", "STATUS_ACCESS_VIOLATION")
_MOST_WHEELS_IN_A_FIX = 4


def failed_step(
    failures: Sequence[Failure], trial: Trial, subject: Subject, natives: Natives, when: str
) -> Finding:
    """One finding for steps that failed in the same way."""
    first = failures[0]
    text = _excerpt(first.text)
    if (symbol := undefined_symbol(text)) and demangle(symbol) != symbol:
        text = text.replace(symbol, describe_symbol(symbol), 1)
    steps = listing([str(failure.step) for failure in failures], 2)
    place = f", at {first.place}" if first.place else ""
    message = _sentence(f"{when}{steps} failed{place}: {text}")
    file = natives.member(first.refused or first.step.path, subject.key)
    members = {native.shipped.member for native in natives.closure(first.refused or "")}
    known = (x.fix for x in subject.static if x.severity == "error" and x.file in members)
    fix = next(known, "") or _reproduction(
        [*_imports(trial, before=first.step), first.step], subject, natives
    )
    return Finding("load-failed", "error", file, message, fix)


def crash(
    trial: Trial,
    culprit: Culprit | None,
    cure: Cure | None,
    subject: Subject,
    natives: Natives,
    when: str,
) -> Finding:
    where = ""
    if culprit:
        where = ", probably" if culprit.is_guess and trial.finished else ""
        where += f" in {natives.label(culprit.path, subject.key)}"
        where += f", in {describe_symbol(culprit.symbol)}" if culprit.symbol else ""
    if trial.finished:
        message = f"{when}everything loaded, but at exit the process {trial.fate}{where}."
    else:
        message = f"{when}the process {trial.fate} during {trial.current or 'start-up'}"
        message += f",{where}." if where else "."
    if trial.ending.signal not in _SILENT and (said := trial.ending.last_lines(4)):
        message += f" Its last output: {_excerpt(' / '.join(said))}"
    file = natives.member(culprit.path if culprit else None, subject.key)
    step = trial.current or trial.loaded.get(culprit.path if culprit else "")
    steps = [*_imports(trial, before=trial.current), *([step] if step else trial.steps[:1])]
    fix = _reproduction(steps, subject, natives, debugger=bool(trial.ending.signal))
    if "File already exists in database" in trial.ending.output:
        fix = next((x.fix for x in subject.static if x.code == "protobuf-duplicate"), fix)
    if trial.ending.status is None:
        fix = f"If it is only slow: --smoke-timeout {trial.limit * 5:g}"
    if cure:
        message, fix = _with_cure(message, cure, subject, natives)
    code: Code = "exit-crash" if trial.finished else "load-failed"
    return Finding(code, "error", file, _sentence(message), fix)


def _with_cure(message: str, cure: Cure, subject: Subject, natives: Natives) -> tuple[str, str]:
    library = natives.label(cure.library.path, subject.key)
    message = f"{message.rstrip('.')}. It depends on the load order: the exit is clean when "
    if cure.user is None:
        return (
            f"{message}{library} is loaded before the imports.",
            _load_by_path(cure.library),
        )
    message += f"{natives.label(cure.user.path, subject.key)} loads {library} first."
    return message, force_load(cure.user, cure.library, natives)


def plugin_not_loaded(
    plugins: Sequence[Native], failure: Failure, loader: Native | None, natives: Natives
) -> Finding:
    plugin = plugins[0]
    names = listing(natives.label(each.path, plugin.owner) for each in plugins)
    message = (
        f"Nothing loads {names}, so what it registers when it loads is missing: the check fails "
        f"({_excerpt(failure.text)}), and passes once it is loaded."
    )
    fix = _load_by_path(plugin)
    if loader:
        fix = force_load(loader, plugin, natives)
    return Finding("plugin-not-loaded", "error", plugin.shipped.member, message, fix)


def strays(found: Sequence[Stray], subject: Subject) -> Finding:
    first, *others = found
    message = (
        f"{first.step} took {first.name} from this machine ({first.path}). It is outside the "
        "platform's policy, so a user's machine may not have it."
    )
    if others:
        message += f" The same goes for {listing(each.name for each in others)}."
    name = quote(first.name)
    fix = f"wheelfix repair {quote(subject.path)} --include {name}"
    fix += f"  # if the wheel works without it: --exclude {name}"
    return Finding("missing-library", "warning", "", _sentence(message), fix)


def force_load(user: Native, library: Native, natives: Natives) -> str:
    known = (link.name for link in user.shipped.links if natives.target(link) is library)
    name = next(known, library.shipped.file_name).rpartition("/")[2]
    words = ["wheelfix", "repair", natives.labels[user.owner]]
    words += ["--with", natives.labels[library.owner]] if library.owner != user.owner else []
    return _command([*words, "--force-load", f"{glob.escape(user.shipped.member)}={name}"])


def _load_by_path(library: Native) -> str:
    return f"Load it first in __init__.py: ctypes.CDLL on the path of {library.shipped.file_name}"


def _imports(trial: Trial, before: Step | None) -> list[Step]:
    """The packages that the process had imported, which a fault may well depend on."""
    taken = itertools.takewhile(lambda step: step != before, trial.steps)
    return [step for step in taken if step.kind == "package" and step.essential]


def _statement(step: Step) -> str:
    if step.kind == "library":
        return f"import ctypes, sys; ctypes.CDLL(sys.prefix + {'/' + step.target!r})"
    return f"import {step.target}"


def _reproduction(
    steps: Sequence[Step], subject: Subject, natives: Natives, debugger: bool = False
) -> str:
    wheels = [label for label in natives.labels.values() if label.endswith(".whl")]
    wheels = wheels if len(wheels) <= _MOST_WHEELS_IN_A_FIX else [subject.path]
    install = _command(["pip", "install", *wheels])
    if not steps or steps[-1].kind == "check":
        return f"{install}  # then run the check"
    code = "; ".join(map(_statement, dict.fromkeys(steps)))
    words = ["python", "-X", "faulthandler", "-c", code]
    if debugger and subject.platform and subject.platform.format == "elf":
        words = ["gdb", "-batch", "-ex", "run", "-ex", "bt", "--args", "python", "-c", code]
    return f"{install} && {_command(words)}"


def _command(words: Sequence[str]) -> str:
    return " ".join(map(quote, words))


def _excerpt(text: str) -> str:
    text = " ".join(_ENVIRONMENT.sub("", text).split())
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]}..."


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
