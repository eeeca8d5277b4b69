"""A report as text or JSON, and its exit status."""

from __future__ import annotations

import argparse
import sys

from wheelfix.cli import github, terminal
from wheelfix.findings import Report, Result
from wheelfix.text import plural


def print_report(report: Report, arguments: argparse.Namespace) -> int:
    if arguments.json:
        terminal.print_json(report.to_json())
    else:
        print_text(report, quiet=arguments.quiet)
    # The runner reads commands from both streams, and JSON must stay alone on its own.
    github.publish(report, sys.stderr if arguments.json else sys.stdout)
    return 0 if report.ok else 1


def print_text(report: Report, *, quiet: bool = False) -> None:
    for result in sorted(report.results, key=report.passes):
        findings = [each for each in result.findings if not quiet or each.severity != "note"]
        remarks = [*result.details, *(f"Not checked: {each}" for each in result.unchecked)]
        if not findings and (quiet or not remarks):
            continue
        terminal.say(result.path)
        for finding in findings:
            terminal.say(finding.message, f"{finding.severity}[{finding.code}]", "  ")
            if finding.fix:
                terminal.say(finding.fix, "fix", "    ")
        for remark in () if quiet else remarks:
            terminal.say(remark, indent="  ")
        print()
    for result in report.results:
        passes = report.passes(result)
        if not (quiet and passes):
            mark = terminal.paint(
                "ok  " if passes else "FAIL", "ok" if passes else "error", sys.stdout
            )
            terminal.say(f"{result.path}: {summary(result)}", indent=f"{mark} ")


def summary(result: Result) -> str:
    parts = [
        f"{plural(result.count('error'), 'error')}, {plural(result.count('warning'), 'warning')}"
    ]
    if result.gpu:
        parts.append(", ".join(f"sm_{key} {verdict}" for key, verdict in result.gpu.items()))
    if result.smoke != "skipped" or result.smoke_detail:
        detail = f" ({result.smoke_detail})" if result.smoke_detail else ""
        parts.append(f"smoke load {result.smoke}{detail}")
    return "; ".join(parts)
