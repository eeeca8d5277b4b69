"""The calls into LIEF. It reports most failures only on standard error, so callers read back."""

from __future__ import annotations

import mmap
from pathlib import Path
from typing import TYPE_CHECKING

from wheelfix.binary import mapped_file
from wheelfix.binary.edit import Edit
from wheelfix.binary.elf.readback import page_size
from wheelfix.binary.elf.reader import ElfBinary
from wheelfix.binary.elf.structure import SHT_NOBITS, ElfFile
from wheelfix.errors import EditError

if TYPE_CHECKING:
    import lief


def _parse(source: Path, page_size: int = 0) -> lief.ELF.Binary:
    import lief

    lief.logging.disable()
    config = lief.ELF.ParserConfig()
    config.page_size = page_size
    binary = lief.ELF.parse(source, config)
    if binary is None:
        raise EditError("it cannot parse the file")
    return binary


def rewrite(
    source: Path,
    destination: Path,
    before: ElfBinary,
    change: Edit,
    *,
    keep_addresses: bool = False,
) -> None:
    from lief import ELF

    binary = _parse(source, page_size(before))
    if keep_addresses:
        # By default LIEF makes room for a new segment's header by moving all the code.
        binary.relocate_phdr_table(ELF.Binary.PHDR_RELOC.SEGMENT_GAP)
    for name in change.remove:
        binary.remove_library(name)
    for entry in binary.dynamic_entries:
        if isinstance(entry, ELF.DynamicEntryLibrary) and entry.name in change.rename:
            entry.name = change.rename[str(entry.name)]
    for requirement in binary.symbols_version_requirement:
        requirement.name = change.rename.get(requirement.name, requirement.name)
    kept = {change.rename.get(name, name) for name in before.needed_names}
    for name in change.needed_after(before):
        if name not in kept:
            binary.add_library(name)
    if change.soname:
        binary.remove(ELF.DynamicEntry.TAG.SONAME)
        binary.add(ELF.DynamicSharedObject(change.soname))
    if change.search_paths is not None:
        binary.remove(ELF.DynamicEntry.TAG.RPATH)
        binary.remove(ELF.DynamicEntry.TAG.RUNPATH)
        if change.search_paths:
            kind = ELF.DynamicEntryRunPath if change.as_runpath else ELF.DynamicEntryRpath
            binary.add(kind(":".join(change.search_paths)))
    binary.write(destination)
    _blank_old_strings(source, destination, before)


def _blank_old_strings(source: Path, destination: Path, before: ElfBinary) -> None:
    """LIEF moves a string table that grows and leaves the old one, 3% of a deflated C++ library."""
    old = {section.name: section for section in before.sections}
    if not {".dynstr", ".text"} <= old.keys() or not destination.stat().st_size:
        return
    with mapped_file(source) as data:
        table = bytes(data[old[".dynstr"].offset : old[".dynstr"].offset + old[".dynstr"].size])
    with destination.open("r+b") as file, mmap.mmap(file.fileno(), 0) as output:
        new = [each for each in ElfFile(output).sections() if each.type != SHT_NOBITS]
        shift = next((e.offset - old[".text"].offset for e in new if e.name == ".text"), 0)
        start = old[".dynstr"].offset + shift
        end = start + len(table)
        in_use = any(each.offset < end and start < each.offset + each.size for each in new)
        if new and not in_use and output[start:end] == table:
            output[start:end] = bytes(len(table))


def strip(source: Path, destination: Path) -> None:
    binary = _parse(source)
    binary.strip()
    for name in [str(section.name) for section in binary.sections]:
        if name.startswith((".debug_", ".zdebug_")):
            binary.remove_section(name, True)
    binary.write(destination)
