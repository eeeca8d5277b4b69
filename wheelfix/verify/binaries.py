"""Whether the binaries are whole, and are what the wheel's tags say."""

from __future__ import annotations

import re
from collections.abc import Iterator

from wheelfix.findings import Finding
from wheelfix.linking.distribution import Distribution
from wheelfix.linking.fitness import damaged_binaries, foreign_binaries
from wheelfix.text import listing
from wheelfix.verify.context import Context

_VERSIONED_EXTENSION = re.compile(r"(.*?)\.(?:cpython-|cp)(\d+t?)[dm]*(?:-[\w-]+)?\.(?:so|pyd)")


def check(context: Context, wheel: Distribution) -> Iterator[Finding]:
    yield from damaged_binaries(wheel)
    linkages = context.linkages(wheel)
    if not linkages:
        if wheel.binaries and "any" not in wheel.name.platform_tags:
            context.unchecked[wheel].append(
                f"the binaries: no rules for {wheel.name.platform_tags[0]}"
            )
        return
    if "any" in wheel.name.platform_tags:
        yield _native_code_in_pure_wheel(context, wheel)
    else:
        for linkage in linkages:
            yield from foreign_binaries(linkage.environment, wheel)
    yield from _python_versions(wheel)
    yield from linkages[0].platform.check([each for one in linkages for each in one.shipped])


def _native_code_in_pure_wheel(context: Context, wheel: Distribution) -> Finding:
    linkage = context.linkages(wheel)[0]
    members = [image.member for image in linkage.own] or list(wheel.natives)
    # A package that carries a binary for each system, and picks one, works wherever it says.
    systems = {binary.format for binary in wheel.binaries if binary.kind != "other"}
    return Finding(
        "wrong-tag",
        "warning" if len(systems) > 1 else "error",
        members[0],
        f"The tag is any, so pip installs the wheel everywhere, but {listing(members, 2)} is "
        f"native code for {linkage.platform.name} {linkage.environment.architecture}.",
        "wheelfix repair WHEEL",
    )


def _python_versions(wheel: Distribution) -> Iterator[Finding]:
    """Python imports `x.cpython-311-*.so` in that one version only."""
    built_for: dict[str, dict[str, str]] = {}
    for member in wheel.natives:
        if match := _VERSIONED_EXTENSION.fullmatch(member):
            built_for.setdefault(match[1], {})[f"cp{match[2]}"] = member
    name = wheel.name
    exact = {abi.rstrip("dmu") for abi in name.abi_tags if abi.startswith("cp")}
    if name.abi_tags == ("none",):
        exact = {tag for tag in name.python_tags if tag.startswith("cp")}
    for module, versions in built_for.items():
        fallbacks = (f"{module}.abi3.so", f"{module}.so", f"{module}.pyd")
        if any(each in wheel.natives for each in fallbacks):
            continue
        if (exact and not exact <= versions.keys()) or (not exact and len(versions) == 1):
            version, member = next(iter(versions.items()))
            yield Finding(
                "wrong-tag",
                "error",
                member,
                f"Only {version} imports {member}, but the wheel is tagged "
                f"{'.'.join(name.python_tags)}-{'.'.join(name.abi_tags)}.",
                f"Tag the wheel {version.rstrip('t')}-{version}, or build for the stable ABI.",
            )
            return
