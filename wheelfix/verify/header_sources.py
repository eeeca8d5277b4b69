"""A wheel's headers as one closed translation unit, which reads no file of this machine."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

_SPLICED_LINES = re.compile(r"^(?:.*\\[ \t]*\n)+.*", re.MULTILINE)
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*"?)|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_INCLUDE = re.compile(
    r"""^[^\S\n]*(?:\#|%:)[^\S\n]*(?:include|import|embed)\w*[ \t]*(?:["<]([^">\n]*))?.*""", re.M
)
_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_WORD = re.compile(r"[A-Za-z_]\w*")


def plain_text(content: bytes) -> str:
    """ASCII without comments or continued lines. Each line keeps its number."""
    text = content.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\0", " ").encode("ascii", "replace").decode()
    if "\\" in text:
        text = _SPLICED_LINES.sub(
            lambda lines: re.sub(r"\\[ \t]*\n", "", lines[0]) + "\n" * lines[0].count("\n"), text
        )
    return _STRING_OR_COMMENT.sub(lambda m: m[1] or "\n" * m[0].count("\n") or " ", text)


def importing_headers(texts: Mapping[str, str], own: Collection[str]) -> list[str]:
    """Those of `own` that use `dllimport`, or a macro that may stand for it."""
    macros_using = defaultdict(set)
    for text in texts.values():
        for name, body in _DEFINE.findall(text):
            for word in _WORD.findall(body):
                macros_using[word].add(name)
    words = ["dllimport"]
    for word in words:
        words += sorted(macros_using.pop(word, ()))
    spellings = set(words)
    return [
        path
        for path in own
        if spellings.intersection(_WORD.findall(_DIRECTIVE.sub("", texts[path])))
    ]


class Unit:
    """`files` holds the roots and all that they include, with each #include made absolute.

    An #include of anything that the wheels lack is dropped: the verdict must not depend on which
    compiler this machine has, and a stranger's header must not name a file for us to read.
    """

    def __init__(self, texts: Mapping[str, str], roots: Sequence[str]) -> None:
        self._by_name = defaultdict(list)
        for path in texts:
            self._by_name[posixpath.basename(path).lower()].append(path)
        self.names = {root: f"/{number}.h" for number, root in enumerate(roots)}
        """The name under which the parser knows each header."""
        self.files: dict[str, str] = {}
        self._waiting = list(roots)
        for path in self._waiting:
            self.files[self.names[path]] = self._with_includes_resolved(path, texts[path])

    def _with_includes_resolved(self, path: str, text: str) -> str:
        def directive(match: re.Match[str]) -> str:
            found = self._find(match[1].replace("\\", "/").lower(), path) if match[1] else None
            if found is None:
                return ""
            if found not in self.names:
                self.names[found] = f"/{len(self.names)}.h"
                self._waiting.append(found)
            return f'#include "{self.names[found]}"'

        return _INCLUDE.sub(directive, text)

    def _find(self, wanted: str, user: str) -> str | None:
        """The header beside the user, else the nearest whose path ends in that way."""
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(user.lower()), wanted))
        candidates = [path for path in self._by_name[posixpath.basename(wanted)] if path != user]
        fitting = [p for p in candidates if p.lower() == beside or p.lower().endswith(f"/{wanted}")]

        def distance(path: str) -> tuple[bool, int, int]:
            return path.lower() != beside, -len(posixpath.commonpath([path, user])), len(path)

        return min(fitting, key=distance, default=None)
