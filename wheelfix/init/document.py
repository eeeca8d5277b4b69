"""Editing a TOML file that a person wrote. Each edit is parsed again before it counts."""

from __future__ import annotations

import copy
import difflib
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from wheelfix.errors import InputError, WheelfixError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Place = tuple[str | int, ...]
"""The keys that lead to a table. A number picks one of an array of tables."""

_BOM = "\ufeff"
_WIDEST_LINE = 100


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.original = path.read_bytes() if path.exists() else None
        try:
            self._as_saved = (self.original or b"").decode("utf-8")
            self._text = self._as_saved.removeprefix(_BOM).replace("\r\n", "\n")
            self.data = _parse(self._text)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8.", "Save it as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} cannot be read: {error}.") from error

    @property
    def has_bom(self) -> bool:
        return self._as_saved.startswith(_BOM)

    def table(self, place: Place) -> Mapping[str, Any] | None:
        found: Any = self.data
        for depth, key in enumerate(place):
            if isinstance(key, str) and key not in found:
                return None
            found = found[key]
            wanted = list if any(isinstance(k, int) for k in place[depth + 1 :][:1]) else dict
            if not isinstance(found, wanted):
                raise InputError(f"`{_dotted(place[: depth + 1])}` in {self.path} must be a table.")
        return dict(found)

    def update(self, place: Place, values: Mapping[str, Any], comment: str = "") -> None:
        """Set keys of a table, which is made if need be. Only a new one gets the comment."""
        expected = copy.deepcopy(self.data)
        _descend(expected, place).update(values)
        block = _block(f"[{_dotted(place)}]", values, comment)
        if expected != self.data:
            self._accept(self._ways_to_update(place, values, block), expected, block)

    def append(self, place: Place, key: str, values: Mapping[str, Any], comment: str) -> None:
        """Add a table to the array of tables under `key`."""
        expected = copy.deepcopy(self.data)
        _descend(expected, place).setdefault(key, []).append(values)
        block = _block(f"[[{_dotted((*place, key))}]]", values, comment)
        self._accept(self._ways_to_append(place, key, values, block), expected, block)

    def content(self) -> bytes:
        """The file's bytes now. A line that was there keeps its ending."""
        saved = _lines(self._as_saved.removeprefix(_BOM))
        old, new = [line.replace("\r\n", "\n") for line in saved], _lines(self._text)
        if 2 * self._as_saved.count("\r\n") > self._as_saved.count("\n"):
            lines = [line.replace("\n", "\r\n") for line in new]
        else:
            lines = list(new)
        for before, after, size in _matcher(old, new).get_matching_blocks():
            lines[after : after + size] = saved[before : before + size]
        return ((_BOM if self.has_bom else "") + "".join(lines)).encode("utf-8")

    def _accept(self, attempts: Iterable[str], expected: dict[str, Any], block: str) -> None:
        with suppress(TOMLKitError, ValueError, TypeError):
            for text in attempts:
                with suppress(tomllib.TOMLDecodeError):
                    if _parse(text) == expected:
                        self._text, self.data = text, _parse(text)
                        return
        raise WheelfixError(
            f"{self.path} is laid out in a way that cannot be edited safely. Nothing was written.",
            f"Add this by hand, and run the command again:\n{block}",
        )

    def _ways_to_update(self, place: Place, values: Mapping[str, Any], block: str) -> Iterator[str]:
        yield self._with_block(block)
        for key in values.keys() & (self.table(place) or {}).keys():
            yield from self._with_words(_descend(self.data, place)[key], values[key])
        yield from self._with_lines(place, values)
        document = tomlkit.parse(self._text)
        table = _descend(document, place, inline=True)
        for key, value in values.items():
            table[key] = _item(value, like=table.get(key))
        yield tomlkit.dumps(document)

    def _ways_to_append(
        self, place: Place, key: str, values: Mapping[str, Any], block: str
    ) -> Iterator[str]:
        yield self._with_block(block)
        document = tomlkit.parse(self._text)
        table = _descend(document, place, inline=True)
        if key not in table:
            table[key] = tomlkit.array()
        table[key].append(_item(values))
        yield tomlkit.dumps(document)

    def _with_block(self, block: str) -> str:
        ending = "\n" * (2 - min(2, len(self._text) - len(self._text.rstrip("\n"))))
        return f"{self._text}{ending if self._text else ''}{block}"

    def _with_words(self, old: object, new: object) -> Iterator[str]:
        """Only the words that differ, so that a string of several lines keeps its breaks."""
        before, after = str(old).split(" "), str(new).split(" ")
        for end in (0, -1):
            while before[1:] and after[1:] and before[end] == after[end]:
                del before[end], after[end]
        for found in re.finditer(re.escape(" ".join(before)), self._text):
            yield f"{self._text[: found.start()]}{' '.join(after)}{self._text[found.end() :]}"

    def _with_lines(self, place: Place, values: Mapping[str, Any]) -> Iterator[str]:
        """New keys after a table's last one: tomlkit puts them after the next table's comment."""
        lines = _lines(self._text.removesuffix("\n") + "\n")
        ends = [index for index, line in enumerate(lines) if line.lstrip().startswith("[")]
        for end in [*ends, len(lines)]:
            while end and lines[end - 1].strip()[:1] in ("", "#"):
                end -= 1
            last = lines[end - 1] if end else ""
            indent = last[: len(last) - len(last.lstrip())] if "=" in last else ""
            for depth in range(len(place), -1, -1):
                prefix = "".join(f"{key}." for key in place[depth:])
                added = [f"{indent}{prefix}{line}" for line in _assignments(values)]
                yield "".join([*lines[:end], *added, *lines[end:]])


def _parse(text: str) -> dict[str, Any]:
    # As text, so that a `nan` equals itself.
    return tomllib.loads(text, parse_float=lambda written: ("float", written))


def _descend(table: Any, place: Place, inline: bool = False) -> Any:
    for key in place:
        if isinstance(key, str) and key not in table:
            table[key] = tomlkit.inline_table() if inline else {}
        table = table[key]
    return table


def _dotted(place: Place) -> str:
    return ".".join(key for key in place if isinstance(key, str))


def _lines(text: str) -> list[str]:
    """`splitlines` would also split at characters that TOML takes for text."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def _matcher(old: list[str], new: list[str]) -> difflib.SequenceMatcher[str]:
    return difflib.SequenceMatcher(None, old, new, autojunk=False)


def _block(header: str, values: Mapping[str, Any], comment: str) -> str:
    comments = [f"# {line}\n" for line in comment.splitlines()]
    return "".join([f"{header}\n", *comments, *_assignments(values)])


def _assignments(values: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_item(value).as_string()}\n" for key, value in values.items()]


def _item(value: Any, like: Any = None) -> Any:
    """`like` is what the value replaces. A list keeps its layout and its comments."""
    if isinstance(value, str):
        multiline = "\n" in value and "\r" not in value
        literal = any(char in value for char in '"\\') and "'" not in value
        plain = value.replace("\n", "").isprintable()
        return tomlkit.string(value, literal=literal and plain, multiline=multiline)
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: _item(each) for key, each in value.items()})
        return table
    if not isinstance(value, list):
        return tomlkit.item(value)
    if isinstance(like, list) and len(like) == len(value):
        for index, each in enumerate(value):
            if like[index] != each:
                like[index] = _item(each)
        return like
    array = tomlkit.array()
    array.extend(map(_item, value))
    return array.multiline(len(array.as_string()) > _WIDEST_LINE - 20)
