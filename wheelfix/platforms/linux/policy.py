"""The manylinux, musllinux and Android policies. The one place that knows auditwheel's files."""

from __future__ import annotations

import importlib.util
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from wheelfix.errors import WheelfixError

Family = Literal["manylinux", "musllinux", "android"]

_LEGACY = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_TAG = re.compile(r"(manylinux\d*|musllinux|android|linux)((?:_\d+)*)_([a-z].*)")
_ANDROID_ARCHITECTURES = {"arm64_v8a": "aarch64", "armeabi_v7a": "soft-float arm", "x86": "i686"}


class LinuxTag(NamedTuple):
    family: Family | None
    """None for `linux_*`, which promises nothing."""
    version: tuple[int, ...]
    architecture: str


def parse_tag(tag: str) -> LinuxTag | None:
    match = _TAG.fullmatch(tag)
    if not match:
        return None
    name, architecture = match[1], match[3]
    version = _LEGACY.get(name) or tuple(map(int, match[2].split("_")[1:]))
    if name == "linux":
        return LinuxTag(None, (), "armv7l" if architecture == "armv8l" else architecture)
    if not version:
        return None
    if name == "android":
        return LinuxTag("android", version, _ANDROID_ARCHITECTURES.get(architecture, architecture))
    return LinuxTag("musllinux" if name == "musllinux" else "manylinux", version, architecture)


@dataclass(frozen=True)
class Policy:
    version: tuple[int, ...]
    tags: tuple[str, ...]
    """Its own tag, then its legacy aliases."""
    libraries: frozenset[str]
    symbol_versions: Mapping[str, frozenset[str]]
    """By prefix: `GLIBC` holds `2.17`. A prefix that is not here is not restricted."""
    forbidden: Mapping[str, frozenset[str]]
    """By library: symbols that some systems export and others do not."""

    def allows(self, symbol_version: str) -> bool:
        prefix, _, number = symbol_version.partition("_")
        if prefix == "GLIBC" and re.fullmatch(r"\d+(\.\d+)+", number) and self.symbol_versions:
            return tuple(map(int, number.split(".")))[:2] <= self.version
        return prefix not in self.symbol_versions or number in self.symbol_versions[prefix]


@cache
def policies(family: Family, architecture: str) -> tuple[Policy, ...]:
    """Those that exist for an architecture, the most compatible first."""
    # Importing auditwheel.policy would bring in pyelftools, and cost more than a small repair.
    package = importlib.util.find_spec("auditwheel")
    if package is None or package.origin is None:
        raise WheelfixError("auditwheel's policy files are missing.", "Install wheelfix again.")
    rows = json.loads(
        Path(package.origin).with_name("policy").joinpath(f"{family}-policy.json").read_bytes()
    )
    found = [
        Policy(
            version=tuple(map(int, row["name"].split("_")[1:])),
            tags=tuple(f"{name}_{architecture}" for name in (row["name"], *row["aliases"])),
            libraries=frozenset(row["lib_whitelist"]),
            symbol_versions=_sets(row["symbol_versions"].get(architecture, {})),
            forbidden=_sets(row["blacklist"]),
        )
        for row in rows
        if row["name"] != "linux"
        and (architecture in row["symbol_versions"] or family == "android")
    ]
    return tuple(sorted(found, key=lambda policy: policy.version))


def _sets(table: Mapping[str, list[str]]) -> dict[str, frozenset[str]]:
    return {key: frozenset(values) for key, values in table.items()}


def policy_for(tag: str) -> Policy | None:
    """What a tag promises. Any glibc version makes a valid tag, so some have no policy file."""
    parsed = parse_tag(tag)
    known = policies(parsed.family, parsed.architecture) if parsed and parsed.family else ()
    if not parsed or not known:
        return None
    if parsed.family == "android":
        reached = [policy for policy in known if policy.version <= parsed.version]
        return replace((reached or known[:1])[-1], tags=(tag,))
    later = next((policy for policy in known if policy.version >= parsed.version), None)
    if later and later.version == parsed.version:
        return later
    unrestricted = replace(known[-1], symbol_versions={"": frozenset()})
    return replace(later or unrestricted, version=parsed.version, tags=(tag,))
