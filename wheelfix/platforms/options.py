"""The repair options that a platform, not the shared pipeline, acts on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class PlatformOptions:
    """Each is named as its flag is. A platform ignores the options of the others."""

    plat: str | None = None
    only_plat: bool = False
    lib_sdir: str | None = None
    strip: bool = False

    # Linux
    ldpaths: Sequence[str] | None = None
    isa_check: bool = True

    # Windows
    namespace_pkg: Sequence[str] = ()
    custom_patch: bool = False
    include_symbols: bool = False
    include_imports: bool = False

    # macOS
    require_archs: Sequence[str] = ()
    macos_target: str | None = None
    executable_path: str | None = None
    sanitize_rpaths: bool = True
