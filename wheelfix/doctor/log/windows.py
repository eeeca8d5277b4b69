"""Windows' load errors, which say what went wrong but never with which DLL."""

from __future__ import annotations

import re
from collections.abc import Iterator

from wheelfix.doctor.log.search import Hit, Log, binaries_in, error, quoted
from wheelfix.findings import Code, Finding

# Each reason by its error number and its English words, with Wine's.
_REASONS: tuple[tuple[Code, str, str], ...] = (
    (
        "undefined-symbol",
        r"error127|procedure(?:couldnotbe|not)found",
        "a DLL that it needs lacks a function. Another version of it was probably found first",
    ),
    (
        "wrong-architecture",
        r"error193|notavalidwin32|badexeformat",
        "it, or a DLL that it needs, is for another architecture or is damaged",
    ),
    (
        "load-failed",
        r"error1114|initiali[sz]ation(?:routine)?failed",
        "a DLL failed while it started. An msvcp140.dll older than its compiler often causes that",
    ),
    (
        "missing-library",
        r"error126|module(?:couldnotbe|not)found|oneofitsdependencies",
        "a DLL that it needs was not found. Python does not look on PATH for an extension's DLLs",
    ),
)
_NUMBERS = ("126", "127", "193", "1114")


def read(log: Log, names_missing_library: bool) -> Iterator[Finding]:
    reported = {"missing-library"} if names_missing_library else set()
    seen: set[tuple[str, str]] = set()
    for subject, file, reason in _sightings(log):
        squeezed = re.sub(r"\s", "", reason).lower()
        known = [row for row in _REASONS if re.search(row[1], squeezed)]
        code, _, words = (known or _REASONS[-1:])[0]
        if code in reported or (code, subject) in seen:
            continue
        seen.add((code, subject))
        fix = f"wheelfix doctor {quoted(file, 'MODULE.pyd')} names the DLL."
        if code != "wrong-architecture":
            fix += " wheelfix repair WHEEL --lib-path DIR puts the right one in the wheel."
        guess = "" if known else "the reason is not one that wheelfix knows in this language"
        message = f"Windows could not load {subject or 'a module'}: {words}."
        yield error(code, file, message, fix, guess=guess)


def _sightings(log: Log) -> Iterator[tuple[str, str, str]]:
    """What was being loaded, its file where that is named, and the reason."""
    for hit in log.find("DLL load failed"):
        yield hit.then(r"while\s*importing\s*(\w+)"), "", _two_lines(hit)
    for hit in log.find("Could not find module"):
        if hit.soon("or one of its", "(dependencies)"):
            file = hit.then(r"'([^']+)'").replace("\n", "")
            yield file, file, _two_lines(hit)
    for number in _NUMBERS:
        for hit in log.find(f"[WinError {number}]"):
            file = hit.soon("Error loading", r'"([^"]+)"') or next(binaries_in(_two_lines(hit)), "")
            yield file, file, f"error {number}"


def _two_lines(hit: Hit) -> str:
    return "\n".join(hit.after.split("\n", 2)[:2])
