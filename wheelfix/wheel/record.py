"""RECORD: the list of a wheel's files with their hashes and sizes."""

from __future__ import annotations

import base64
import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from wheelfix.errors import InputError

SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_LONGEST_LINE = 2**16


class Row(NamedTuple):
    path: str
    hash: str
    size: str


def encode_digest(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


def format_row(path: str, sha256: bytes | None = None, size: int = 0) -> bytes:
    """One line. RECORD's own has neither hash nor size."""
    if "," in path or '"' in path:
        path = '"' + path.replace('"', '""') + '"'
    row = f"{path},sha256={encode_digest(sha256)},{size}\n" if sha256 else f"{path},,\n"
    return row.encode()


def read_rows(chunks: Iterable[bytes]) -> Iterator[Row]:
    """The rows, without holding them all. Raises InputError for what is no RECORD."""
    reader = csv.reader(_lines(chunks))
    try:
        for fields in filter(None, reader):
            if len(fields) != len(Row._fields):
                raise InputError(f"line {reader.line_num} does not have three fields")
            yield Row(*fields)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not valid CSV") from error
    except UnicodeDecodeError as error:
        raise InputError(f"line {reader.line_num + 1} is not UTF-8") from error


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).splitlines(keepends=True) or [b""]
        if len(rest) > _LONGEST_LINE:
            raise InputError("a line is too long")
        yield from map(bytes.decode, lines)
    yield rest.decode()
