"""Copying a wheel that needs no change."""

from __future__ import annotations

import shutil
from pathlib import Path

from wheelfix.wheel.output import whole_file


def copy_whole(source: Path, destination: Path, protected: Path | None = None) -> None:
    with whole_file(destination, protected or source) as output, source.open("rb") as original:
        shutil.copyfileobj(original, output)
