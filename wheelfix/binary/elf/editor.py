"""Editing an ELF file: with LIEF, or with patchelf where LIEF's output would be wrong."""

from __future__ import annotations

import mmap
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from wheelfix.binary import mapped_file
from wheelfix.binary.edit import Edit
from wheelfix.binary.elf import readback, reader, with_lief
from wheelfix.binary.elf.reader import ElfBinary
from wheelfix.binary.elf.structure import DT_NEEDED, PT_DYNAMIC, ElfFile
from wheelfix.errors import EditError, WheelfixError

Editor = Callable[[Path, Path, ElfBinary, Edit], None]


def edit(source: Path, destination: Path, edits: Mapping[str, Edit], patcher: str) -> None:
    (change,) = edits.values()
    # Stripping an edited file often breaks it, so it comes first.
    stripped = destination.with_name(f"{destination.name}.stripped")
    try:
        if change.strip:
            _strip(source, stripped)
            source = stripped
        _apply(source, destination, change, patcher)
    finally:
        stripped.unlink(missing_ok=True)


def _apply(source: Path, destination: Path, change: Edit, patcher: str) -> None:
    with mapped_file(source) as data:
        (before,) = reader.read(data)
    failures = []
    for name, editor in _editors(before, patcher):
        try:
            editor(source, destination, before, change)
            _order_needed(destination, change.needed_after(before))
            _keep_payload(source, destination)
            readback.check(source, destination, before, change)
        except WheelfixError as error:
            failures.append(f"{name}: {error.message}")
        except (TypeError, UnicodeError):
            failures.append(f"{name}: it cannot handle a name that is not UTF-8")
        else:
            return
    destination.unlink(missing_ok=True)
    raise EditError(
        "; ".join(dict.fromkeys(failures)),
        "Install patchelf, pass --strip, or link it with the right SONAME and RPATH to begin with.",
    )


def _editors(binary: ElfBinary, patcher: str) -> list[tuple[str, Editor]]:
    editors: list[tuple[str, Editor]] = [("LIEF", with_lief.rewrite), ("patchelf", _patchelf)]
    # LIEF moves code from under debug information, and often lets segments share a large page.
    if binary.has_debug_information or readback.page_size(binary) > readback.SMALL_PAGE:
        editors.reverse()
    # This needs a gap between two segments, and serves hosts that have no patchelf.
    editors.append(("LIEF", partial(with_lief.rewrite, keep_addresses=True)))
    return [each for each in editors if patcher in ("auto", each[0].lower())]


def _find_program(*names: str) -> str | None:
    """patchelf lies beside our own script, which need not be on PATH."""
    folders = (sysconfig.get_path("scripts"), None)
    found = (shutil.which(name, path=folder) for name in names for folder in folders)
    return next(filter(None, found), None)


def _run(program: str, arguments: Sequence[str], path: Path) -> None:
    done = subprocess.run(
        [program, *arguments, str(path.absolute())], capture_output=True, check=False
    )
    if done.returncode:
        raise EditError(done.stderr.decode(errors="replace").strip() or f"exit {done.returncode}")


def _patchelf(source: Path, destination: Path, before: ElfBinary, change: Edit) -> None:
    program = _find_program("patchelf")
    if program is None:
        raise EditError("not installed")
    shutil.copyfile(source, destination)
    kept = {change.rename.get(name, name) for name in before.needed_names}
    added = [name for name in change.needed_after(before) if name not in kept]
    renames = [word for pair in change.rename.items() for word in ("--replace-needed", *pair)]
    paths = []
    if change.search_paths is not None:
        kind = [] if change.as_runpath else ["--force-rpath"]
        value = ":".join(change.search_paths)
        paths = [*kind, "--set-rpath", value] if value else ["--remove-rpath"]
    # One kind of change for each run: patchelf has mixed them up when given several.
    for arguments in (
        [word for name in change.remove for word in ("--remove-needed", name)],
        renames,
        [word for name in added for word in ("--add-needed", name)],
        ["--set-soname", change.soname] if change.soname else [],
        paths,
    ):
        if arguments:
            _run(program, ["--page-size", str(readback.page_size(before)), *arguments], destination)


def _order_needed(path: Path, order: Sequence[str]) -> None:
    """Neither editor can move a needed entry. Swapping the entries' values does it in place."""
    if not path.exists() or not path.stat().st_size:
        raise EditError("it wrote nothing")
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        elf = ElfFile(data)
        entries = elf.dynamic_entries()
        names = elf.dynamic_strings(dict(entries))
        slots = [index for index, (tag, _) in enumerate(entries) if tag == DT_NEEDED]
        rank = {name: index for index, name in enumerate(order)}
        values = sorted((entries[slot][1] for slot in slots), key=lambda at: rank.get(names[at], 0))
        dynamic, entry = elf.segment(PT_DYNAMIC), elf.layout("WW")
        for slot, value in zip(slots, values, strict=True):
            assert dynamic is not None
            entry.pack_into(data, dynamic.offset + slot * entry.size, DT_NEEDED, value)


def _keep_payload(source: Path, destination: Path) -> None:
    """A self-extracting program looks for its archive at the end of its own file."""
    with mapped_file(source) as old, mapped_file(destination) as new:
        payload = bytes(old[ElfFile(old).described_size() :])
        is_lost = payload.strip(b"\0") and new[-len(payload) :] != payload
    if is_lost:
        with destination.open("ab") as file:
            file.write(payload)


def _strip(source: Path, destination: Path) -> None:
    """GNU strip knows only its own architectures. LIEF serves hosts that have no strip at all."""
    with mapped_file(source) as data:
        (binary,) = reader.read(data)
    for name in ("strip", f"{binary.architecture}-linux-gnu-strip", "llvm-strip"):
        if program := _find_program(name):
            try:
                _run(program, ["-s", "-o", str(destination.absolute())], source)
            except EditError:
                continue
            break
    else:
        with_lief.strip(source, destination)
    readback.check(source, destination, binary, Edit(strip=True))
