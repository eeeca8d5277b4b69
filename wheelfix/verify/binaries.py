"""Whether the binaries are whole, and are what the wheel's tags say."""

from __future__ import annotations

from collections.abc import Iterator

from wheelfix.findings import Finding
from wheelfix.linking.distribution import Distribution
from wheelfix.linking.extensions import unimportable_extensions
from wheelfix.linking.fitness import damaged_binaries, foreign_binaries
from wheelfix.text import listing
from wheelfix.verify.context import Context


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
    yield from unimportable_extensions(wheel)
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
