"""How much a stranger's wheel may ask of us."""

from __future__ import annotations

from dataclasses import dataclass

from wheelfix.errors import InputError

MIB = 2**20
GIB = 2**30

MAX_UNPACKED = 64 * GIB
# Real wheels expand less than tenfold. One that expands far more gets less room.
SUSPECT_EXPANSION = 100
MAX_SUSPECT_UNPACKED = 6 * GIB
MAX_ENTRIES = 150_000
MAX_DIRECTORY = 32 * MIB
MAX_READ = 64 * MIB
MAX_NAME = 4096

PYPI_EXPANSION = 50
PYPI_EXPANSION_FROM = 64 * MIB
PYPI_FILE_SIZE = 100 * MIB


class UnsafeArchiveError(InputError):
    """A zip that is corrupt, or that would harm whoever unpacks it."""


def unsafe(reason: str) -> UnsafeArchiveError:
    return UnsafeArchiveError(
        reason, "Do not install this wheel. Download it again, or build it again."
    )


def over_limit(reason: str, needed: int) -> UnsafeArchiveError:
    """`needed` is the `max_unpacked` that would let it pass."""
    return UnsafeArchiveError(
        reason, f"If you trust this wheel, pass --max-unpacked {-(-needed // GIB)}GiB."
    )


@dataclass(frozen=True)
class Limits:
    max_unpacked: int | None = None
    """Bytes in all members together. Above its default, the other limits grow in step."""

    def unpacked(self, archive_size: int) -> int:
        if self.max_unpacked is not None:
            return self.max_unpacked
        return min(MAX_UNPACKED, max(MAX_SUSPECT_UNPACKED, SUSPECT_EXPANSION * archive_size))

    def check(self, amount: int, default: int, what: str) -> None:
        """Refuse an amount over one of the limits that grow in step."""
        allowed = default * max(self.max_unpacked or 0, MAX_UNPACKED) // MAX_UNPACKED
        if amount > allowed:
            needed = -(-amount * MAX_UNPACKED // default)
            raise over_limit(f"{what} is {amount:,}, over the limit of {allowed:,}.", needed)


def expands_too_much_for_pypi(unpacked: int, archive_size: int) -> bool:
    return unpacked > PYPI_EXPANSION_FROM and unpacked > PYPI_EXPANSION * archive_size
