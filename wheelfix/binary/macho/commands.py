"""The load commands that an edit leads to. Plans use this too, to learn whether an edit fits."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from wheelfix.binary.edit import Edit
from wheelfix.binary.macho import header as macho
from wheelfix.binary.macho.binds import FLAT_LOOKUP
from wheelfix.binary.macho.header import Command, Header, align, encode
from wheelfix.errors import EditError

# The time stamp that Apple's linker writes, and versions that any library satisfies.
_NEW_DYLIB_FIELDS = struct.pack("<3I", 2, 0, 0)
EMPTY_SIGNATURE = Command(
    macho.LC_CODE_SIGNATURE, struct.pack("<4I", macho.LC_CODE_SIGNATURE, 16, 0, 0)
)
# Only these run without a signature.
_INTEL = ("x86_64", "x86_64h", "i386")


class Rewritten(NamedTuple):
    commands: list[Command]
    ordinals: Mapping[int, int]
    """The new ordinal of each library whose ordinal changes."""
    shortfall: int
    """The bytes that the header lacks, or 0."""


def rewrite(header: Header, edit: Edit) -> Rewritten:
    loads, ordinals = _loads(header, edit)
    commands = _replace(list(header.commands), macho.LOADS, loads)
    if edit.search_paths is not None:
        paths = dict.fromkeys(edit.search_paths)
        rpaths = [_with_path(macho.LC_RPATH, b"", path, header) for path in paths]
        commands = _replace(commands, (macho.LC_RPATH,), rpaths)
    identity = header.find(macho.LC_ID_DYLIB)
    if identity and edit.soname is not None:
        commands[commands.index(identity)] = _renamed(identity, edit.soname, header)

    signed = commands if header.find(macho.LC_CODE_SIGNATURE) else [*commands, EMPTY_SIGNATURE]
    choices = [signed, _essentials(signed)]
    if header.architecture in _INTEL:
        choices += [commands, _essentials(commands)]
    room = header.content_start - header.commands_start
    for choice in choices:
        shortfall = sum(len(command.data) for command in choice) - room
        if shortfall <= 0:
            break
    return Rewritten(choice, ordinals, max(shortfall, 0))


def no_room(header: Header, shortfall: int, subject: str = "Its") -> EditError:
    return EditError(
        f"{subject} {header.architecture} header is {shortfall} bytes too small for the new load "
        "commands, and making it larger would move the code.",
        "Link it with -Wl,-headerpad_max_install_names (for instance in LDFLAGS).",
    )


def _loads(header: Header, edit: Edit) -> tuple[list[Command], dict[int, int]]:
    """One command for each name: since macOS 15.4, dyld refuses a library that is named twice."""
    old = header.all(*macho.LOADS)
    names = [None if c.name in edit.remove else edit.rename.get(c.name, c.name) for c in old]
    first = [load.name for load in edit.first]
    loads: dict[str, Command | None] = dict.fromkeys(first)
    for name, command in zip(names, old, strict=True):
        if name is not None:
            rivals = filter(None, (loads.get(name), _renamed(command, name, header)))
            loads[name] = max(rivals, key=lambda each: (each.is_reexported, not each.is_weak))
    for load in edit.append:
        loads.setdefault(load.name)

    # What a removed library supplied is then looked for in the whole process, as on Linux.
    places: dict[str | None, int] = {name: place for place, name in enumerate(loads, 1)}
    ordinals = {place: places.get(name, FLAT_LOOKUP) for place, name in enumerate(names, 1)}
    commands = [
        command or dylib_command(macho.LC_LOAD_DYLIB, name, header)
        for name, command in loads.items()
    ]
    return commands, {before: after for before, after in ordinals.items() if before != after}


def _replace(commands: list[Command], kinds: tuple[int, ...], new: list[Command]) -> list[Command]:
    """Put `new` where the commands of these kinds were. The signature's command stays last."""
    places = [index for index, command in enumerate(commands) if command.kind in kinds]
    if len(places) == len(new):
        replacements = dict(zip(places, new, strict=True))
        return [replacements.get(index, command) for index, command in enumerate(commands)]
    others = [command for command in commands if command.kind not in kinds]
    is_signed_last = bool(others) and others[-1].kind == macho.LC_CODE_SIGNATURE
    place = places[0] if places else len(others) - is_signed_last
    return [*others[:place], *new, *others[place:]]


def dylib_command(kind: int, path: str, header: Header) -> Command:
    return _with_path(kind, _NEW_DYLIB_FIELDS, path, header)


def _renamed(command: Command, path: str, header: Header) -> Command:
    (start,) = command.numbers(1)
    return _with_path(command.kind, command.data[12:start], path, header)


def _with_path(kind: int, fields: bytes, path: str, header: Header) -> Command:
    if "\0" in path:
        raise EditError(f"The name {path!r} holds a NUL character.")
    start = 12 + len(fields)
    body = fields + encode(path)
    size = align(12 + len(body) + 1, 8 if header.is_64 else 4)
    return Command(kind, (struct.pack("<3I", kind, size, start) + body).ljust(size, b"\0"))


def _essentials(commands: list[Command]) -> list[Command]:
    """Leave out what neither dyld nor a debugger needs: version notes and an empty table."""
    kept = []
    for command in commands:
        is_empty_table = command.kind == macho.LC_DATA_IN_CODE and not command.numbers(2)[1]
        if command.kind == macho.LC_BUILD_VERSION:
            without_tools = struct.pack("<6I", command.kind, 24, *command.numbers(3), 0)
            kept.append(Command(command.kind, without_tools))
        elif command.kind != macho.LC_SOURCE_VERSION and not is_empty_table:
            kept.append(command)
    return kept
