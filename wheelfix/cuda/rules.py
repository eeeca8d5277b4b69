"""Which image runs on which GPU, and which of them the driver picks."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

from wheelfix.cuda.cards import TEGRA
from wheelfix.cuda.model import Code, Entry

_SUFFIX_RANK = {"": 0, "f": 1, "a": 2}


@lru_cache(maxsize=4096)
def runs_on(code: Code, gpu: int) -> bool:
    if not code.runnable or code.number > gpu:
        return False
    if code.number == gpu:
        return True
    if code.suffix == "a":
        return False
    if code.kind == "ptx" and not code.suffix:
        return True
    # Machine code and family PTX reach later GPUs of one major version, but never Tegra.
    return code.number // 10 == gpu // 10 and gpu not in TEGRA and code.number not in TEGRA


def best_entry(entries: Iterable[Entry], gpu: int) -> Entry | None:
    """Machine code before PTX, then the latest and most specific."""
    usable = (entry for entry in entries if runs_on(entry.code, gpu))
    return max(usable, key=_rank, default=None)


def _rank(entry: Entry) -> tuple[bool, int, int]:
    return entry.code.kind == "sass", entry.code.number, _SUFFIX_RANK[entry.code.suffix]
