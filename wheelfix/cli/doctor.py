"""`wheelfix doctor`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from wheelfix.cli import flags
from wheelfix.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "subjects",
        nargs="*",
        metavar="FILE|DISTRIBUTION",
        help="a library, a program, a folder or an installed package (default: all packages)",
    )
    add("--log", metavar="FILE", help="output that shows the failure, or - for standard input")
    add(
        "--lib-path",
        action=flags.SplitList,
        metavar="DIR",
        help="a folder in which to look for a cure; it is not put on the loader's path",
    )
    add("--sm", metavar="LIST", help="GPU targets, such as 61,86 (default: this machine's)")
    add("--python", metavar="EXE", help="the interpreter of the environment to examine")


def _read_log(name: str) -> tuple[str, bytes]:
    try:
        return name, sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise InputError(
            f"The log {name} cannot be read: {error.strerror}.",
            "Give a file, or pipe the output in: COMMAND 2>&1 | wheelfix doctor --log -",
        ) from error


def run(arguments: argparse.Namespace) -> int:
    from wheelfix.cli.report import print_report
    from wheelfix.doctor.run import DoctorOptions, examine

    options = flags.options_from(DoctorOptions(), arguments)
    log = None if arguments.log is None else _read_log(arguments.log)
    return print_report(examine(arguments.subjects, options, log), arguments)
