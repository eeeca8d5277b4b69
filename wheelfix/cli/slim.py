"""`wheelfix slim`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from wheelfix.cli import flags

if TYPE_CHECKING:
    from wheelfix.repair.slim import Slimmed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_wheels(parser)
    parser.add_argument(
        "--sm",
        required=True,
        metavar="LIST",
        help="the GPUs to keep, such as 80,86 or T4,A100; 90+PTX keeps later GPUs working too",
    )
    parser.add_argument("-w", "--wheel-dir", metavar="DIR", help="default: wheelhouse")
    parser.add_argument(
        "--slim-vendored",
        action="store_true",
        default=None,
        help="slim vendored libraries too; check that their licences allow it",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        metavar="CODE[:GLOB]",
        help="gpu-missing or malformed-binary findings that must not stop it",
    )
    flags.add_resources(parser)


def run(arguments: argparse.Namespace) -> int:
    from wheelfix.cli import terminal
    from wheelfix.findings import JSON_SCHEMA
    from wheelfix.progress import log
    from wheelfix.repair.slim import SlimOptions, slim_wheels
    from wheelfix.text import listing

    options = flags.options_from(SlimOptions(sm=arguments.sm), arguments)
    results = slim_wheels(arguments.wheels, options)
    for each in results:
        if each.spared:
            log.warning(
                "Vendored libraries were left whole: %s. If their licences allow changes, "
                "add --slim-vendored.",
                listing(each.spared),
            )
        if not arguments.json and not arguments.quiet:
            terminal.say(_summary(each))
    if arguments.json:
        documents = [{**vars(r), "source": str(r.source), "path": str(r.path)} for r in results]
        terminal.print_json({"schema": JSON_SCHEMA, "ok": True, "results": documents})
    return 0


def _summary(result: Slimmed) -> str:
    from wheelfix.text import format_size, plural

    if not result.slimmed:
        return f"Wrote {result.path} (nothing to remove)"
    sizes = f"{format_size(result.size_before)} to {format_size(result.size_after)}"
    return f"Wrote {result.path} ({plural(len(result.slimmed), 'file')} slimmed, from {sizes})"
