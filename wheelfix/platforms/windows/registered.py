"""Which folders a wheel's Python adds to the DLL search, judged from its text.

The blocks that wheelfix and delvewheel write are read exactly. Other code can compute a path in
any way, so it gets the benefit of the doubt: a file that adds folders adds those that it names.
"""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping

from wheelfix.platforms.base import is_within

_ADDS = re.compile(r"add_dll_directory|(?:Add|Set)DllDirectory")
_OUR_FOLDERS = re.compile(r"^[ \t]*folders = (\[.*\])\r?$", re.MULTILINE)
_GENERATED = (("# wheelfix: start", "# wheelfix: end"), ("# start delvewheel", "# end delvewheel"))
_STRING_OR_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)|#.*""")
_IMPORTED = re.compile(r"\b(?:import|from) +([\w.]+)")
_OWN_FOLDER = re.compile(r"__file__|__path__|__spec__|\bfiles\(")
_WALKS = re.compile(r"\b(?:[ri]?glob|walk|iterdir|scandir)\(")
_TEST = re.compile(r"/tests?/|/test_[^/]*$")


def registered_folders(code: Mapping[str, str], folders: Collection[str], site: str) -> list[str]:
    if len(folders) < 2:
        return []  # The root's own folder is always searched, so no code need be read.
    added: set[str] = set()
    for path, text in code.items():
        if not _ADDS.search(text) or _TEST.search(path):
            continue
        ours, theirs, rest = _split(text)
        added.update(posixpath.normpath(f"{site}/{each}").lower() for each in _listed(ours))
        if theirs:
            added.update(_named(theirs, folders) or [site.lower()])
        rest = _STRING_OR_COMMENT.sub(lambda match: match[1] or "", rest)
        if _ADDS.search(rest):
            added.update(_named(rest, folders), _around(path, rest, folders))
    return sorted(folder for folder in folders if folder.lower() in added)


def _split(text: str) -> tuple[str, str, str]:
    """Our block, delvewheel's, and the rest."""
    blocks = []
    for start, end in _GENERATED:
        before, _, after = text.partition(start)
        block, ended, after = after.partition(end)
        blocks.append(block if ended else "")
        text = before + after if ended else text
    return blocks[0], blocks[1], text


def _listed(block: str) -> list[str]:
    match = _OUR_FOLDERS.search(block)
    try:
        return list(map(str, ast.literal_eval(match[1]))) if match else []
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return []


def _named(text: str, folders: Collection[str]) -> list[str]:
    """The folders whose last name stands in a string, or is imported as a package."""
    words = {word for name in _IMPORTED.findall(text) for word in name.lower().split(".")}
    for literal in _STRING_OR_COMMENT.findall(text):
        parts = re.split(r"[/\\{}]|%s", literal[1:-1].lower())
        words.update(parts, literal[1:-1].lower().split("."))
    endings = tuple(word for word in words if len(word) > 1 and word[0] in "._-")
    names = {folder.lower(): posixpath.basename(folder).lower() for folder in folders}
    return [folder for folder, name in names.items() if name in words or name.endswith(endings)]


def _around(path: str, text: str, folders: Collection[str]) -> Iterator[str]:
    """The file's own folder if it asks where it is, and all below that if it lists folders."""
    own = posixpath.dirname(path)
    if _OWN_FOLDER.search(text):
        yield own.lower()
        if _WALKS.search(text):
            yield from (folder.lower() for folder in folders if is_within(folder, own))
