"""Flags that several commands share."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any, TypeVar

_Options = TypeVar("_Options")
Arguments = argparse._ActionsContainer


class SplitList(argparse.Action):
    """A repeatable flag that also takes a list, separated as in PATH or by semicolons."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        words = filter(None, re.split(f"[;{os.pathsep}]", str(values)))
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), *words])


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_wheels(parser: Arguments) -> None:
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="wheels, taken as one set")


def add_resources(parser: Arguments) -> None:
    parser.add_argument("-j", "--jobs", type=positive, metavar="N", help="default: all usable CPUs")
    parser.add_argument(
        "--max-unpacked", metavar="SIZE", help="raise the limit on a wheel's unpacked size"
    )


def add_linking(parser: Arguments) -> None:
    parser.add_argument(
        "--with",
        dest="with_",
        action="append",
        metavar="X",
        help="a wheel, a folder of wheels or an installed distribution to link against",
    )
    parser.add_argument(
        "-e",
        "--exclude",
        "--no-dll",
        action=SplitList,
        metavar="GLOB",
        help="libraries that the user's machine supplies",
    )
    parser.add_argument(
        "--host-symbol",
        dest="host_symbols",
        action="append",
        metavar="GLOB",
        help="symbols that the program which loads a library supplies",
    )


def add_expectations(parser: Arguments) -> None:
    parser.add_argument("--sm", metavar="LIST", help="GPU targets, such as 61,70,86 or T4,A100")
    parser.add_argument("--max-size", metavar="SIZE", help="the size budget, such as 100MiB")
    parser.add_argument("--smoke-code", metavar="PYTHON", help="code for the smoke load to run")
    parser.add_argument(
        "--ignore", action="append", metavar="CODE[:GLOB]", help="findings to leave out"
    )


def options_from(base: _Options, arguments: argparse.Namespace) -> _Options:
    """`base`, with each field replaced by the flag of its name where that was given."""
    assert dataclasses.is_dataclass(base)
    assert not isinstance(base, type)
    given = {each.name: getattr(arguments, each.name, None) for each in dataclasses.fields(base)}
    return dataclasses.replace(base, **{k: v for k, v in given.items() if v is not None})
