"""The flags of `repair` and `show`, with the spellings of the tools that they replace."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from wheelfix.cli import flags
from wheelfix.errors import InputError

if TYPE_CHECKING:
    from wheelfix.repair.options import RepairOptions

# What these ask for is always done, or has no counterpart that changes the result.
_ACCEPTED = (
    "--allow-pure-python-wheel",
    "--analyze-existing",
    "--analyze-existing-exes",
    "--ignore-existing",
    "--ignore-in-wheel",
    "--with-mangle",
    "--no-diagnostic",
    "--check-archs",
    "-k",
    "--dylibs-only",
    "-d",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_wheels(parser)
    parser.add_argument("--recipe", metavar="PATH", help="also apply this project's settings")
    _add_libraries(parser.add_argument_group("libraries"))
    _add_output(parser.add_argument_group("output"))
    flags.add_expectations(parser.add_argument_group("recorded in the wheel, for verify"))
    _add_linux(parser.add_argument_group("Linux"))
    _add_windows(parser.add_argument_group("Windows"))
    _add_macos(parser.add_argument_group("macOS"))
    flags.add_resources(parser)
    parser.add_argument(*_ACCEPTED, dest="accepted", action="store_true", help=argparse.SUPPRESS)


def _switch(group: flags.Arguments, *names: str, help: str, **options: str) -> None:
    """A switch that is None when absent, so that it leaves the option's default alone."""
    is_off = "dest" in options and names[0].startswith(("--no-", "--disable-"))
    dest = options.get("dest")
    group.add_argument(*names, action="store_const", const=not is_off, dest=dest, help=help)


def _add_libraries(group: flags.Arguments) -> None:
    add, split = group.add_argument, flags.SplitList
    add(
        "--lib-path",
        "--add-path",
        "-l",
        "--lib-dir",
        action=split,
        metavar="DIR",
        help="look here for libraries first",
    )
    flags.add_linking(group)
    add(
        "--include",
        "--add-dll",
        action=split,
        metavar="LIB",
        help="ship a library that is loaded by name",
    )
    add("--no-mangle", action=split, metavar="GLOB", help="keep the names of these libraries")
    add(
        "--no-mangle-all", dest="no_mangle", action="append_const", const="*", help="keep all names"
    )
    add(
        "--force-load",
        action="append",
        metavar="GLOB=LIB[:SYMBOL]",
        help="make the matching binaries load LIB first",
    )
    add(
        "--provider",
        action="append",
        metavar="GLOB",
        help="the library to link to, where several define a symbol",
    )
    _switch(
        group,
        "--ignore-missing-dependencies",
        dest="ignore_missing",
        help="only warn of libraries and symbols that are not found",
    )


def _add_output(group: flags.Arguments) -> None:
    add = group.add_argument
    add("-w", "--wheel-dir", "-o", "--output-dir", metavar="DIR", help="default: wheelhouse")
    add("--plat", metavar="TAG", help="the platform tag that the wheel must meet")
    add("-L", "--lib-sdir", metavar="NAME", help="the vendor folder's suffix (macOS: its name)")
    add(
        "-z",
        "--zip-compression-level",
        dest="compression_level",
        type=int,
        choices=range(10),
        metavar="0-9",
        help="compress every member again, at this level",
    )
    _switch(group, "--no-update-tags", dest="update_tags", help="keep the wheel's tags")
    _switch(group, "--strip", help="strip the binaries before they are edited")
    _switch(group, "--slim", help="keep only the GPU code for --sm in the wheel's own libraries")
    _switch(group, "--slim-vendored", help="slim the vendored libraries too")


def _add_linux(group: flags.Arguments) -> None:
    add = group.add_argument
    _switch(group, "--only-plat", help="add no better tag than --plat")
    add(
        "--ldpaths",
        action=flags.SplitList,
        metavar="DIRS",
        help="search these in place of the system's folders and LD_LIBRARY_PATH",
    )
    add(
        "--no-sys-paths",
        dest="ldpaths",
        action="store_const",
        const=[],
        help="search no system folder",
    )
    _switch(
        group, "--disable-isa-ext-check", dest="isa_check", help="allow code for x86-64-v2 and up"
    )
    add(
        "--patcher",
        choices=("auto", "lief", "lief-patchelf", "patchelf", "none"),
        help="default: LIEF, or patchelf where LIEF's output fails the check",
    )


def _add_windows(group: flags.Arguments) -> None:
    group.add_argument(
        "--namespace-pkg",
        action=flags.SplitList,
        metavar="PKG",
        help="packages whose __init__.py must not be made or changed",
    )
    _switch(group, "--custom-patch", help="put the loader patch where a marker comment stands")
    _switch(group, "--include-symbols", help="ship the .pdb beside each vendored DLL")
    _switch(group, "--include-imports", help="ship the .lib beside each vendored DLL")


def _add_macos(group: flags.Arguments) -> None:
    add = group.add_argument
    add(
        "--require-archs",
        type=lambda text: text.split(","),
        metavar="LIST",
        help="architectures that every library must have",
    )
    add(
        "--require-target-macos-version",
        dest="macos_target",
        metavar="VERSION",
        help="default: MACOSX_DEPLOYMENT_TARGET",
    )
    add("--executable-path", metavar="DIR", help="the value of @executable_path")
    add(
        "--sanitize-rpaths",
        action=argparse.BooleanOptionalAction,
        help="drop the build's rpaths (the default)",
    )


def repair_options(arguments: argparse.Namespace) -> RepairOptions:
    from wheelfix.repair.options import RepairOptions

    options = flags.options_from(_from_auditwheel_variables(RepairOptions(), arguments), arguments)
    if arguments.recipe is not None:
        from wheelfix.cli.repair_recipe import with_recipe

        options = with_recipe(options, arguments)
    return replace(options, patcher=options.patcher.replace("lief-patchelf", "lief"))


def _from_auditwheel_variables(base: RepairOptions, arguments: argparse.Namespace) -> RepairOptions:
    level = os.environ.get("AUDITWHEEL_ZIP_COMPRESSION_LEVEL", "")
    if level and level not in ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]:
        raise InputError(f"AUDITWHEEL_ZIP_COMPRESSION_LEVEL is {level!r}.", "Set it to 0 to 9.")
    # A manylinux image always sets AUDITWHEEL_PLAT, whatever wheel is repaired in it.
    for_linux = not any(
        "-win" in name or "-macosx" in name for name in map(os.path.basename, arguments.wheels)
    )
    return replace(
        base,
        plat=(for_linux and os.environ.get("AUDITWHEEL_PLAT")) or base.plat,
        patcher=os.environ.get("AUDITWHEEL_PATCHER") or base.patcher,
        compression_level=int(level) if level else base.compression_level,
    )
