"""Trying each wheel of an environment alone, then all together in both orders."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from wheelfix.findings import Finding
from wheelfix.text import listing
from wheelfix.verify.smoke import messages
from wheelfix.verify.smoke.culprit import find_culprit
from wheelfix.verify.smoke.environment import Environment
from wheelfix.verify.smoke.excuses import cause_of, excuse_crash, excuse_failure, is_optional
from wheelfix.verify.smoke.order import find_cure
from wheelfix.verify.smoke.registration import find_unloaded_plugins, likeliest_loader
from wheelfix.verify.smoke.steps import steps_for
from wheelfix.verify.smoke.strays import find_strays
from wheelfix.verify.smoke.subjects import Natives, SmokeOutcome, Subject
from wheelfix.verify.smoke.trial import Failure, Step, Trial, check_child_runs, run_trial

_PHASES = {"package": 0, "check": 1, "extension": 2, "library": 2}
_WRONG_PROCESSOR = ("SIGILL", "STATUS_ILLEGAL_INSTRUCTION")
_MOST_RESTARTS = 6
_MOST_FINDINGS = 5


@dataclass
class _Verdict:
    subject: Subject
    steps: list[Step]
    findings: list[Finding] = field(default_factory=list)
    blame: str = ""
    """Why it failed, where the finding stands with another wheel."""
    excuses: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    usable: bool = True
    """Its packages were imported, so the others can be tried beside it."""

    @property
    def failed(self) -> bool:
        return bool(self.blame) or any(each.severity == "error" for each in self.findings)


class Examination:
    def __init__(
        self, environment: Environment, subjects: Sequence[Subject], natives: Natives, limit: float
    ) -> None:
        self._environment = environment
        self._natives = natives
        self._limit = limit
        suffixes = environment.interpreter.extension_suffixes
        self._verdicts = {
            each.key: _Verdict(each, steps_for(each, natives, suffixes)) for each in subjects
        }
        self._lacking: dict[str, bool] = {}
        self._whole_set = True

    def run(self, shared_check: str | None, *, whole_set: bool) -> dict[str, SmokeOutcome]:
        """`shared_check` is for the whole set, and proves nothing if it fails on a part of it."""
        verdicts = list(self._verdicts.values())
        self._whole_set = whole_set
        if shared_check and len(verdicts) == 1:
            verdicts[0].steps.append(Step("check", shared_check, verdicts[0].subject.key))
        for verdict in verdicts:
            self._try_alone(verdict)
        sound = [each for each in verdicts if each.usable and not each.failed]
        self._whole_set = whole_set and sound == verdicts
        if len(verdicts) > 1 and len(sound) > (0 if shared_check else 1):
            self._try_together(sound, shared_check)
        return {key: self._outcome(verdict) for key, verdict in self._verdicts.items()}

    def _run(self, steps: Sequence[Step], trap: bool = False) -> Trial:
        return run_trial(self._environment, steps, self._limit, trap=trap)

    def _try_alone(self, verdict: _Verdict) -> None:
        trial = self._run(_in_phases(verdict.steps))
        if not trial.started and not verdict.subject.runs_at_start_up:
            if any(each.subject.runs_at_start_up for each in self._verdicts.values()):
                verdict.excuses.append("another wheel's .pth file kept Python from starting")
                verdict.usable = False
                return
            check_child_runs(self._environment, self._limit)
        for _ in range(_MOST_RESTARTS):
            step = trial.current
            if not step or step.essential or trial.ending.signal not in _WRONG_PROCESSOR:
                break
            # A variant for a newer processor, which the package itself did not choose.
            verdict.remarks.append(f"{step} needs another processor")
            verdict.steps.remove(step)
            trial = self._run(_in_phases(verdict.steps))
        self._assess(trial, verdict, "")
        self._report_strays(trial, verdict)
        failed = [failure.step for failure in trial.failures]
        verdict.usable = trial.exited_cleanly and not any(step.essential for step in failed)
        verdict.steps = [step for step in verdict.steps if step not in failed]

    def _try_together(self, verdicts: list[_Verdict], shared_check: str | None) -> None:
        checks = [Step("check", shared_check, verdicts[-1].subject.key)] if shared_check else []
        for order in [verdicts, verdicts[::-1]][: len(verdicts)]:
            trial = self._run(_in_phases([step for each in order for step in each.steps] + checks))
            names = [each.subject.key for each in order]
            when = f"with {', then '.join(names)}, " if len(names) < 5 else "with the whole set, "
            self._assess(trial, verdicts[-1], when if len(names) > 1 else "")
            blamed = [each.subject.key for each in verdicts if each.failed]
            if any(failure.step in checks for failure in trial.failures):
                for each in verdicts:
                    if blamed and not each.failed:
                        each.blame = f"the check failed; see {listing(blamed)}"
                    elif not blamed:
                        each.excuses.append("the check failed, but on a part of the set only")
            if blamed:
                return

    def _assess(self, trial: Trial, default: _Verdict, when: str) -> None:
        faults: dict[tuple[str, str], list[Failure]] = {}
        for failure in trial.failures:
            verdict = self._verdicts[failure.step.owner]
            if self._counts(failure, verdict, trial):
                faults.setdefault((failure.step.owner, cause_of(failure)), []).append(failure)
            if failure.step.essential:
                # What follows a failed import only repeats it.
                break
        for (owner, _), failures in itertools.islice(faults.items(), _MOST_FINDINGS):
            self._report_failures(failures, self._verdicts[owner], trial, when)
        if not trial.exited_cleanly and not any(each.step.essential for each in trial.failures):
            self._report_crash(trial, default, when)

    def _counts(self, failure: Failure, verdict: _Verdict, trial: Trial) -> bool:
        subject, step = verdict.subject, failure.step
        if subject.absent or (step.kind == "check" and not subject.check and not self._whole_set):
            verdict.excuses.append("the check failed, but on a part of the set only")
        elif excuse := excuse_failure(failure, subject, self._natives, self._probe):
            # An optional module may well need a package that is optional too.
            optional = failure.absent and not step.essential
            (verdict.remarks if optional else verdict.excuses).append(excuse)
        elif not step.essential and is_optional(failure, subject, self._natives, trial):
            verdict.remarks.append(f"{step} does not work on its own")
        else:
            return True
        return False

    def _report_failures(
        self, failures: list[Failure], verdict: _Verdict, trial: Trial, when: str
    ) -> None:
        natives, first = self._natives, failures[0]
        if first.step.kind == "check" and (
            plugins := find_unloaded_plugins(trial, first.step, natives, self._run)
        ):
            loader = likeliest_loader(trial, first.step, plugins[0], natives)
            finding = messages.plugin_not_loaded(plugins, first, loader, natives)
            owner = self._verdicts.get(plugins[0].owner, verdict)
            owner.findings.append(finding)
            verdict.blame = "" if owner is verdict else f"its check failed; see {plugins[0].owner}"
        else:
            finding = messages.failed_step(failures, trial, verdict.subject, natives, when)
            verdict.findings.append(finding)

    def _report_crash(self, trial: Trial, verdict: _Verdict, when: str) -> None:
        natives = self._natives
        verdict = self._verdicts[trial.current.owner] if trial.current else verdict
        under_wine = self._environment.interpreter.wine is not None
        if excuse := excuse_crash(trial, verdict.subject, under_wine):
            verdict.excuses.append(excuse)
            return
        if verdict.subject.absent and (trial.failures or not trial.finished):
            return
        culprit = find_culprit(trial, natives, self._run)
        if when and trial.finished and culprit and culprit.path in natives.by_path:
            verdict = self._verdicts.get(natives.by_path[culprit.path].owner, verdict)
        cure = None
        if trial.finished and trial.ending.status is not None:
            subjects = [each.subject for each in self._verdicts.values()]
            cure = find_cure(trial, culprit, subjects, natives, self._environment)
        verdict.findings.append(
            messages.crash(trial, culprit, cure, verdict.subject, natives, when)
        )

    def _report_strays(self, trial: Trial, verdict: _Verdict) -> None:
        subject = verdict.subject
        strays = find_strays(trial, subject, self._natives)
        if strays:
            verdict.remarks.append(f"it took {listing(x.name for x in strays)} from this machine")
        reported = set()
        if any(each.code == "missing-library" for each in subject.static):
            own = self._natives.of(subject.key)
            reported = {link.name.rpartition("/")[2] for x in own for link in x.shipped.links}
        if new := [stray for stray in strays if reported.isdisjoint(stray.names)]:
            verdict.findings.append(messages.strays(new, subject))

    def _probe(self, names: Sequence[str]) -> list[str]:
        if new := [name for name in names if name not in self._lacking]:
            lacking = run_trial(self._environment, [], self._limit, probe=new).lacking
            self._lacking |= {name: name in lacking for name in new}
        return [name for name in names if self._lacking[name]]

    def _outcome(self, verdict: _Verdict) -> SmokeOutcome:
        findings = tuple(verdict.findings)
        ran_on = str(self._environment.interpreter)
        if verdict.failed:
            return SmokeOutcome(
                "failed", "; ".join(filter(None, [ran_on, verdict.blame])), findings
            )
        if absent := verdict.subject.absent:
            them = "it" if len(absent) == 1 else "them"
            reason = f"it requires {listing(absent)}; add {them} with --with"
            return SmokeOutcome("skipped", reason, findings)
        if verdict.excuses:
            return SmokeOutcome("skipped", _joined(verdict.excuses), findings)
        remarks = f"; {_joined(verdict.remarks)}" if verdict.remarks else ""
        return SmokeOutcome("passed", ran_on + remarks, findings)


def _in_phases(steps: Sequence[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: _PHASES[step.kind])


def _joined(sentences: Sequence[str]) -> str:
    first, *rest = dict.fromkeys(sentences)
    return f"{first} (and {len(rest)} more)" if rest else first
