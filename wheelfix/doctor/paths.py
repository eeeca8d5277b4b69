"""Where a file really is."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

_SYSTEM_FOLDERS = ("/lib", "/usr/lib", "/System/", "C:/Windows/")


def is_systems(path: str) -> bool:
    return real(path).startswith(_SYSTEM_FOLDERS) and "-packages/" not in path


def real(path: str | Path) -> str:
    return Path(os.path.realpath(path)).as_posix()


def as_loaded(path: str | Path) -> str:
    """The real path, unless the file is a link into another folder: `$ORIGIN` stays behind."""
    target, folder = real(path), real(os.path.dirname(path))
    in_place = posixpath.dirname(target) == folder
    return target if in_place else posixpath.join(folder, os.path.basename(path))
