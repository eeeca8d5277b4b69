"""Each system's loader rules and policy, behind one Protocol."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from wheelfix.binary.model import Binary, Format
from wheelfix.platforms.base import Platform
from wheelfix.platforms.options import PlatformOptions
from wheelfix.wheel.name import WheelName

_TAG_PREFIXES: dict[Format, tuple[str, ...]] = {
    "elf": ("linux", "manylinux", "musllinux", "android"),
    "pe": ("win",),
    "macho": ("macosx",),
}


def format_of_tag(platform_tag: str) -> Format | None:
    matches = (each for each, starts in _TAG_PREFIXES.items() if platform_tag.startswith(starts))
    return next(matches, None)


def platform_for(
    name: WheelName, binaries: Sequence[Binary], options: PlatformOptions
) -> Platform | None:
    """The platform that a wheel's tag names or, for `any`, that most of its libraries are for."""
    binary_format = format_of_tag(name.platform_tags[0])
    if "any" in name.platform_tags:
        formats = Counter(binary.format for binary in binaries if binary.kind == "library")
        # Pure wheels often carry Windows launchers; programs in another format are for the host.
        formats = formats or Counter(
            b.format for b in binaries if b.kind == "executable" and b.format != "pe"
        )
        binary_format = formats.most_common(1)[0][0] if formats else None
    own = [b for b in binaries if b.format == binary_format and b.kind != "other"]
    if binary_format == "elf":
        from wheelfix.platforms.linux import LinuxPlatform

        return LinuxPlatform(name, own, options)
    if binary_format == "pe":
        from wheelfix.platforms.windows import WindowsPlatform

        return WindowsPlatform(name, own, options)
    if binary_format == "macho":
        from wheelfix.platforms.macos import MacosPlatform

        return MacosPlatform(name, own, options)
    return None
