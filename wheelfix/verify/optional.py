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

# With fewer other parts than this, a broken one is likely to be the point of the wheel.
_MANY_PARTS = 3
_dispensable: WeakKeyDictionary[Load, bool] = WeakKeyDictionary()


def severity_of_failure(linkage: Linkage, loads: Iterable[Load]) -> Severity:
    """`loads` are all those that one cause breaks."""
    broken = dict.fromkeys(loads)
    spared = [load.root for load in linkage.loads if load not in broken]
    for load in broken:
        if load.root.is_extension:
            has_others = any(root.is_extension for root in spared)
        else:
            has_others = len(spared) >= _MANY_PARTS
        if not has_others or not _is_dispensable(linkage, load):
            return "error"
    return "warning"


def _is_dispensable(linkage: Linkage, load: Load) -> bool:
    root = load.root
    if load not in _dispensable and root.is_extension:
        _dispensable[load] = _is_imported_warily(linkage, root)
    elif load not in _dispensable:
        is_named = any(mentions(code, root) for code in linkage.wheel.loader_code.values())
        _dispensable[load] = not is_named and locate(root.member)[0] != "scripts"
    return _dispensable[load]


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
