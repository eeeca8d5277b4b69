"""`wheelfix show`."""

from __future__ import annotations

import argparse

from wheelfix.cli import repair_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repair_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from wheelfix.cli import plan_view, terminal
    from wheelfix.findings import JSON_SCHEMA
    from wheelfix.repair.run import planned

    options = repair_flags.repair_options(arguments)
    with planned(arguments.wheels, options) as (plans, _, _):
        if arguments.json:
            results = [plan_view.as_json(plan) for plan in plans]
            can_repair = not any(plan.problems for plan in plans)
            terminal.print_json({"schema": JSON_SCHEMA, "ok": can_repair, "results": results})
        else:
            for plan in plans:
                plan_view.print_plan(plan, verbose=bool(arguments.verbose))
    return 0
