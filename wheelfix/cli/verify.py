"""`wheelfix verify`."""

from __future__ import annotations

import argparse

from wheelfix.cli import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_wheels(parser)
    flags.add_linking(parser)
    flags.add_expectations(parser)
    add = parser.add_argument
    add("--driver", type=_driver, metavar="N", help="the oldest NVIDIA driver to support")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--no-smoke", dest="smoke", action="store_false", help="run none of the wheels' code")
    add("--smoke-timeout", type=float, metavar="SECONDS", help="the limit for one load (120)")
    add("--python", metavar="EXE", help="the interpreter for the smoke load")
    flags.add_resources(parser)


def _driver(text: str) -> int:
    """People paste `535.104.05` from nvidia-smi."""
    return flags.positive(text.partition(".")[0])


def run(arguments: argparse.Namespace) -> int:
    from wheelfix.cli.report import print_report
    from wheelfix.verify.options import VerifyOptions
    from wheelfix.verify.run import verify_wheels

    options = flags.options_from(VerifyOptions(), arguments)
    return print_report(verify_wheels(arguments.wheels, options), arguments)
