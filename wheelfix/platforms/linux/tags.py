"""Which policies a wheel's binaries meet, and what stands in the way of the others."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelfix.binary.elf.reader import ElfBinary
from wheelfix.errors import WheelfixError
from wheelfix.platforms.base import Shipped, TagChoice
from wheelfix.platforms.linux import system
from wheelfix.platforms.linux.policy import Family, Policy, parse_tag, policies, policy_for
from wheelfix.text import describe_symbol, listing

Versions = dict[tuple[str, str], str | None]

_INTERPRETER_QUIRKS = {
    "PyFPE_": "which only a Python built with --with-fpectl has",
    "PyUnicodeUCS2_": "which only a narrow-Unicode Python has",
}


class Obstacle(NamedTuple):
    member: str
    reason: str
    rank: tuple[int, ...] = ()
    """The highest is the one to name: once it is gone, the tag can move."""

    def __str__(self) -> str:
        return f"{self.member} {self.reason}"


def elf(shipped: Shipped) -> ElfBinary:
    assert isinstance(shipped.binary, ElfBinary)
    return shipped.binary


class TagJudge:
    def __init__(self, binaries: Sequence[Shipped]) -> None:
        self._versions = {shipped: _bound_versions(shipped) for shipped in binaries}
        unversioned = [
            (shipped, symbol.name)
            for shipped in binaries
            for symbol in shipped.binary.imports
            if not symbol.weak and not symbol.version
        ]
        self._quirks = [
            Obstacle(shipped.member, f"uses {name}, {why}")
            for shipped, name in unversioned
            for prefix, why in _INTERPRETER_QUIRKS.items()
            if name.startswith(prefix)
        ]

    def obstacles(self, policy: Policy) -> list[Obstacle]:
        """What breaks the policy, the greatest obstacle first."""
        found = [*self._quirks]
        for shipped, versions in self._versions.items():
            used = {link.name for link in shipped.links if link.place == "system"}
            found += _outside_policy(shipped, used, versions, policy)
            for library in used.intersection(policy.forbidden):
                found += [
                    Obstacle(shipped.member, f"uses {each.name}, which not every {library} exports")
                    for each in shipped.binary.imports
                    if each.name in policy.forbidden[library] and not each.weak
                ]
        return sorted(found, key=lambda each: ([-number for number in (*each.rank, 0)], each))

    def meets(self, tag: str) -> bool:
        policy = policy_for(tag)
        return policy is not None and not self.obstacles(policy)


def _bound_versions(shipped: Shipped) -> Versions:
    """Each (library, version) that it needs, with the first symbol that is the reason."""
    imports = shipped.binary.imports[::-1]
    found: Versions = dict.fromkeys(elf(shipped).needed_versions)
    found.update({(e.library, e.version): e.name for e in imports if e.library and e.version})
    for link in shipped.links:
        if link.added and link.place == "system" and link.target:
            exports = link.target.binary.exports
            found.update(
                {(link.name, v): e.name for e in imports for v in exports.get(e.name, ())[:1]}
            )
    return found


def _outside_policy(
    shipped: Shipped, used: set[str], versions: Versions, policy: Policy
) -> Iterator[Obstacle]:
    for library in used - policy.libraries:
        if not system.DYNAMIC_LOADER.fullmatch(library) and not system.MUSL_LIBC.fullmatch(library):
            yield Obstacle(shipped.member, f"needs {library}")
    for (library, version), symbol in versions.items():
        rank = tuple(map(int, re.findall(r"\d+", version)))
        private_to_loader = not rank and system.DYNAMIC_LOADER.fullmatch(library)
        if library in used and not private_to_loader and not policy.allows(version):
            what = f"uses {describe_symbol(symbol)} of" if symbol else "needs"
            is_glibc = version.startswith("GLIBC_")
            yield Obstacle(shipped.member, f"{what} {version}", (is_glibc, *rank))


def summarise(obstacles: Sequence[Obstacle]) -> str:
    """The greatest obstacle in each of the first few files."""
    by_file: dict[str, Obstacle] = {}
    for obstacle in obstacles:
        by_file.setdefault(obstacle.member, obstacle)
    first, *others = by_file.values()
    also = f" (also in the way: {listing((each.member for each in others), 2)})" if others else ""
    return f"{first}{also}"


def choose(
    binaries: Sequence[Shipped],
    present: Sequence[str],
    family: Family,
    architecture: str,
    requested: Policy | None,
    *,
    only_requested: bool,
) -> TagChoice:
    judge = TagJudge(binaries)
    known = policies(family, architecture)
    if not known:
        raise WheelfixError(
            f"No {family} policy exists for {architecture}.",
            "Pass --no-update-tags to vendor the libraries and keep the tag.",
        )
    if family == "musllinux":
        # musl has no symbol versions, so nothing shows that an older one would do.
        known = (requested or known[-1],)
    best = next((policy for policy in known if not judge.obstacles(policy)), None)
    target = requested or best or known[-1]
    if obstacles := judge.obstacles(target):
        usable = f", or pass --plat {best.tags[0]}" if best else ""
        raise WheelfixError(
            f"The wheel cannot be {target.tags[0]}: {summarise(obstacles)}.",
            f"Build it and its libraries on an older system, such as a manylinux image{usable}.",
        )
    chosen = [target] if only_requested or best is None else [best, target]
    tags = {tag for policy in chosen for tag in policy.tags}
    tags.update(tag for tag in present if _still_true(tag, judge, binaries, architecture))
    better = [policy for policy in known if best and policy.version < best.version]
    reasons = [f"not {each.tags[0]}: {summarise(judge.obstacles(each))}" for each in better[-1:]]
    return TagChoice(tuple(sorted(tags)), tuple(reasons))


def _still_true(tag: str, judge: TagJudge, binaries: Sequence[Shipped], architecture: str) -> bool:
    parsed = parse_tag(tag)
    if parsed is None or parsed.architecture != architecture:
        return False
    same_libc = all(system.fits_libc(each.binary, parsed.family) for each in binaries)
    return same_libc and judge.meets(tag)
