"""What a repair can be asked to do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfix.errors import InputError
from wheelfix.findings import check_ignore_rules
from wheelfix.platforms.options import PlatformOptions
from wheelfix.text import listing

PATCHERS = ("auto", "lief", "patchelf", "none")


@dataclass(frozen=True, kw_only=True)
class RepairOptions(PlatformOptions):
    """Each option is named as its flag is, and takes the same text."""

    wheel_dir: str | Path = "wheelhouse"
    lib_path: Sequence[str | Path] = ()
    with_: Sequence[str | Path] = ()
    exclude: Sequence[str] = ()
    include: Sequence[str] = ()
    no_mangle: Sequence[str] = ()
    force_load: Sequence[str] = ()
    provider: Sequence[str] = ()
    host_symbols: Sequence[str] = ()
    ignore_missing: bool = False
    update_tags: bool = True
    patcher: str = "auto"
    compression_level: int | None = None
    slim: bool = False
    slim_vendored: bool = False
    jobs: int | None = None
    max_unpacked: str | int | None = None

    # These are also stored in the wheel, for `verify`.
    sm: str | None = None
    max_size: str | int | None = None
    smoke_code: str | None = None
    ignore: Sequence[str] = ()

    def check(self) -> None:
        check_ignore_rules(self.ignore)
        folder = self.lib_sdir or ""
        if re.search(r'[<>:"/\\|?*$\x00-\x1f]|[. ]$', folder):
            raise InputError(f"-L {folder!r} cannot be part of a folder's name.", "Try -L .libs")
        if self.patcher not in PATCHERS:
            raise InputError(f"{self.patcher!r} is no patcher.", f"Choose {listing(PATCHERS, 9)}.")
