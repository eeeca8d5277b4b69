"""Libraries that the child took from this machine, and that a user's machine need not have."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from wheelfix.binary import mapped_file, read_binary
from wheelfix.errors import MalformedBinaryError
from wheelfix.verify.smoke.subjects import Natives, Subject
from wheelfix.verify.smoke.trial import Step, Trial

# Python's own modules, and what the C library loads for names and character sets.
_PART_OF_THE_SYSTEM = ("/lib-dynload/", "/lib_pypy/", "/gconv/", "/libnss_")


class Stray(NamedTuple):
    name: str
    path: str
    step: Step

    @property
    def names(self) -> tuple[str, str]:
        return self.name, _base(self.path)


class _HostLibrary(NamedTuple):
    name: str
    needs: tuple[str, ...]


def find_strays(trial: Trial, subject: Subject, natives: Natives) -> list[Stray]:
    """Only the outermost: what a library of the machine needs in turn is the machine's affair."""
    host = {path: _read(path) for path in trial.loaded if path.startswith("/")}
    explained = {name for library in host.values() for name in library.needs}
    explained |= {
        _base(link.name)
        for path in trial.loaded
        if (native := natives.by_path.get(path)) and native.owner != subject.key
        for link in native.shipped.links
    }
    return [
        Stray(library.name, path, step)
        for path, library in host.items()
        if (step := trial.loaded[path])
        and explained.isdisjoint((library.name, _base(path)))
        and not any(part in path for part in _PART_OF_THE_SYSTEM)
        and not any(map(subject.leaves_to_machine, (library.name, path)))
    ]


def _base(name: str) -> str:
    return PurePosixPath(name).name


def _read(path: str) -> _HostLibrary:
    try:
        with mapped_file(Path(path)) as data:
            binaries = read_binary(data)
    except (OSError, MalformedBinaryError):
        binaries = ()
    if not binaries:
        return _HostLibrary(_base(path), ())
    first = binaries[0]
    return _HostLibrary(_base(first.soname or path), tuple(map(_base, first.needed_names)))
