"""What `verify` can be asked to check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class VerifyOptions:
    """Each option is named as its flag is, takes the same text, and beats the wheel's record."""

    sm: str | None = None
    driver: int | None = None
    with_: Sequence[str | Path] = ()
    exclude: Sequence[str] = ()
    host_symbols: Sequence[str] = ()
    max_size: str | int | None = None
    ignore: Sequence[str] = ()
    strict: bool = False
    smoke: bool = True
    smoke_code: str | None = None
    smoke_timeout: float = 120
    python: str | Path | None = None
    jobs: int | None = None
    max_unpacked: str | int | None = None
