"""Text from a log file, whichever program saved it."""

from __future__ import annotations

import codecs

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 4096


def decode_log(data: bytes) -> str:
    """Never fails: what cannot be decoded is replaced, and the rest is still read."""
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), None)
    encoding = encoding or _unmarked_utf16(data)
    text = data.decode(encoding, "replace") if encoding else _decode_narrow(data)
    # PowerShell's `>>` appends UTF-16 to whatever the file held.
    return text.replace("\0", "").replace("\ufeff", "")


def _unmarked_utf16(data: bytes) -> str | None:
    """In a mostly ASCII text, every other byte is zero, from its start to its end."""
    length = len(data) // 2 * 2
    samples = (data[:64], data[:_SAMPLE], data[max(0, length - _SAMPLE) : length])
    for encoding, high in (("utf-16-le", 1), ("utf-16-be", 0)):
        if all(4 * each[high::2].count(0) > len(each) for each in samples):
            return encoding
    return None


def _decode_narrow(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "".join(map(_decode_line, data.splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
