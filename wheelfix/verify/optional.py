"""Whether a binary that cannot load will hit a user, or is a part that the package does without.

Large packages ship back ends and plugins for software that few users have. Those are told from
faults by the package's own Python code, never by its name.
"""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from wheelfix.findings import Severity
from wheelfix.linking.environment import Image
from wheelfix.linking.linkage import Linkage
from wheelfix.linking.loader import Load
from wheelfix.linking.preloading import mentions
from wheelfix.wheel.layout import locate

# With fewer working parts than this, a broken one is likely to be the point of the wheel.
_MANY_PARTS = 3
_verdicts: WeakKeyDictionary[Load, bool] = WeakKeyDictionary()


def severity_of_failure(linkage: Linkage, loads: Iterable[Load]) -> Severity:
    for load in loads:
        if load not in _verdicts:
            _verdicts[load] = _is_optional(linkage, load)
        if not _verdicts[load]:
            return "error"
    return "warning"


def _is_optional(linkage: Linkage, load: Load) -> bool:
    root = load.root
    working = [each.root for each in linkage.complete_loads if each is not load]
    if root.is_extension:
        return any(each.is_extension for each in working) and _is_imported_warily(linkage, root)
    if len(working) < _MANY_PARTS or locate(root.member)[0] == "scripts":
        return False
    return not any(mentions(code, root) for code in linkage.wheel.loader_code.values())


def _is_imported_warily(linkage: Linkage, extension: Image) -> bool:
    """Whether some code is ready for the import to fail, and no `__init__.py` depends on it."""
    module = extension.file_name.split(".")[0]
    wary = False
    for member, source in linkage.wheel.python_sources():
        if module.encode() not in source:
            continue
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        if posixpath.basename(member) == "__init__.py" and module in _imported(tree.body):
            return False
        guarded = (node for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers)
        wary = wary or any(
            module in _imported(ast.walk(statement)) for node in guarded for statement in node.body
        )
    return wary


def _imported(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.name.rpartition(".")[2] for alias in node.names)
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.rpartition(".")[2]
