"""A wheel's file name."""

from __future__ import annotations

import re
from dataclasses import dataclass

from wheelfix.errors import InputError

_TAGS = r"(\w+(?:\.\w+)*)"
_FILE_NAME = re.compile(
    rf"(\w[\w.]*)-(\w[\w.!+]*)(?:-(\d[\w.]*))?-{_TAGS}-{_TAGS}-{_TAGS}\.whl", re.ASCII
)


def canonical(distribution: str) -> str:
    """The spelling by which distribution names are compared."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


@dataclass(frozen=True)
class WheelName:
    """Each part as it is spelled. `build` is "" where there is none."""

    distribution: str
    version: str
    build: str
    python_tags: tuple[str, ...]
    abi_tags: tuple[str, ...]
    platform_tags: tuple[str, ...]

    @classmethod
    def parse(cls, filename: str) -> WheelName:
        match = _FILE_NAME.fullmatch(filename)
        if not match:
            raise InputError(
                f"{filename!r} is not the name of a wheel.",
                "A wheel is named NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl. "
                "Give it the name that it was built with.",
            )
        python, abi, platform = (tuple(tags.split(".")) for tags in match.groups()[3:])
        return cls(match[1], match[2], match[3] or "", python, abi, platform)

    @property
    def key(self) -> str:
        return canonical(self.distribution)

    @property
    def filename(self) -> str:
        tags = map(".".join, (self.python_tags, self.abi_tags, self.platform_tags))
        return "-".join(filter(None, [self.distribution, self.version, self.build, *tags])) + ".whl"

    @property
    def tags(self) -> tuple[str, ...]:
        """Every `python-abi-platform` that the name stands for, as WHEEL lists them."""
        return tuple(
            f"{python}-{abi}-{platform}"
            for python in self.python_tags
            for abi in self.abi_tags
            for platform in self.platform_tags
        )
