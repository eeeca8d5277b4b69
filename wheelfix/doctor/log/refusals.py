"""Failures that one phrase settles: a file that was found, and then refused."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelfix.doctor.log.search import Hit, Log, base_name, binaries_in, error
from wheelfix.findings import Code, Finding


class _Refusal(NamedTuple):
    code: Code
    phrases: tuple[str, ...]
    words: str
    fix: str


_REFUSALS = (
    _Refusal(
        "wrong-architecture",
        ("wrong ELF class", "incompatible architecture (have", "but wrong architecture"),
        "is for another architecture than the program that loads it",
        "Install the wheel for this machine. wheelfix verify WHEEL checks its binaries.",
    ),
    _Refusal(
        "executable-stack",
        ("cannot enable executable stack",),
        "asks for an executable stack, which this system refuses",
        "Link it with -Wl,-z,noexecstack.",
    ),
    _Refusal(
        "bad-signature",
        (
            "code signature invalid",
            "code signature in <",
            "code signature in (",
            "missing code signature",
        ),
        "has a missing or broken code signature, as happens when it is edited after linking",
        "Sign it again with codesign --force --sign - FILE.",
    ),
    _Refusal(
        "malformed-binary",
        (
            ": invalid ELF header",
            ": file too short",
            "ELF load command address/offset not",
            "ELF load command alignment not",
            "not a mach-o file",
        ),
        "is damaged, or is no library for this system",
        "Install it again. If it was stripped after it was repaired, use wheelfix repair --strip.",
    ),
    _Refusal(
        "wrong-tag",
        ("is not a supported wheel on this platform",),
        "has a tag that this Python does not take",
        "Compare its tag with those that `pip debug --verbose` lists.",
    ),
    _Refusal(
        "wrong-tag",
        ("which is newer than running OS",),
        "was built for a newer macOS than this one",
        "Set MACOSX_DEPLOYMENT_TARGET, and build it and its libraries again.",
    ),
    _Refusal(
        "duplicate-runtime",
        ("OMP: Error #15: Initializing",),
        "is an OpenMP runtime, and a second one was loaded into the same process",
        "Make the packages share one. wheelfix doctor lists the copies in this environment.",
    ),
    _Refusal(
        "load-failed",
        ("cannot allocate memory in static TLS block",),
        "needs static thread-local storage, which had run out when it was loaded",
        "Import it first, put it in LD_PRELOAD, or compile it with -ftls-model=global-dynamic.",
    ),
)


def is_about_a_found_file(hit: Hit) -> bool:
    """dyld also says "Library not loaded" of a library that it found and refused."""
    reasons = Log(hit.after.partition("Library not loaded")[0])
    return any(reasons.has(*refusal.phrases) for refusal in _REFUSALS[:4])


def read(log: Log) -> Iterator[Finding]:
    for refusal in _REFUSALS:
        files = dict.fromkeys(map(_file, log.find(*refusal.phrases)))
        for file in [each for each in files if each][:3] or files:
            message = f"{base_name(file) or 'A library'} {refusal.words}."
            yield error(refusal.code, file, message, refusal.fix)


def _file(hit: Hit) -> str:
    adjacent = hit.file_before()
    if re.search(r"\.(?:so|dylib|dll|whl)\b[\d.]*$", adjacent):
        return adjacent
    before = list(binaries_in(hit.line))
    return before[-1] if before else next(binaries_in(hit.after.partition("\n")[0]), "")
