"""`wheelfix init`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, NoReturn

from wheelfix.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from wheelfix.init.run import Change, Proposal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", default=".", metavar="PATH", help="the project (.)")
    add("--dry-run", action="store_true", help="print the changes, and write nothing")
    add("--sm", metavar="LIST", help="GPU targets for the recipe, such as 61,70,86 or T4,A100")
    add(
        "--install-from",
        metavar="URL|PATH",
        help="where CI gets wheelfix; default: where this one came from, or else a copy of it",
    )


def run(arguments: argparse.Namespace) -> int:
    from wheelfix.cli import terminal
    from wheelfix.findings import JSON_SCHEMA
    from wheelfix.init.run import apply, propose

    proposal = propose(arguments.path, arguments.install_from, arguments.sm, _read_repair_flags)
    if not arguments.dry_run:
        apply(proposal.changes)
    if arguments.json:
        results = [{"path": str(each.path), "diff": _diff(each)} for each in proposal.changes]
        answer = {"schema": JSON_SCHEMA, "ok": True, "results": results, "notes": proposal.notes}
        terminal.print_json(answer)
    elif not arguments.quiet:
        _print(proposal, arguments)
    return 0


def _print(proposal: Proposal, arguments: argparse.Namespace) -> None:
    from wheelfix.cli import terminal

    terminal.say(proposal.found)
    for change in proposal.changes:
        verbs = ("Would create", "Would change") if arguments.dry_run else ("Created", "Changed")
        name = change.path.relative_to(proposal.root).as_posix()
        terminal.say(f"{verbs[change.before is not None]} {name}")
        # What was someone's own file is always shown.
        if arguments.dry_run or arguments.verbose or change.before is not None:
            for line in _diff(change).splitlines():
                terminal.say(line.expandtabs(4), indent="  ")
    if not proposal.changes:
        terminal.say("Nothing to change.")
    for note in proposal.notes:
        terminal.say(note, label="note")


def _diff(change: Change) -> str:
    import difflib

    if change.path.suffix == ".whl":
        return ""
    old, new = (
        each.decode("utf-8-sig").splitlines() for each in (change.before or b"", change.after)
    )
    return "\n".join(list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:])


class _Refusing(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def _read_repair_flags(words: Sequence[str]) -> dict[str, Any]:
    from wheelfix.cli import repair_flags

    parser = _Refusing(add_help=False, allow_abbrev=False)
    repair_flags.add_arguments(parser)
    parser.add_argument("-v", "--verbose", action="count")
    known, others = parser.parse_known_args(words)
    if unknown := [word for word in others if word.startswith("-")]:
        raise InputError(f"wheelfix has no {unknown[0]}")
    return vars(known)
