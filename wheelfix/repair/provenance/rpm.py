"""Owners on Fedora, the manylinux images and their kin. Only `rpm` can read its database."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelfix.progress import log
from wheelfix.repair.provenance.package import (
    Package,
    by_root,
    distribution_of,
    files_below,
    is_licence,
    purl,
    spellings,
)

# By their files, because rpm would create a database in an empty folder.
_DATABASES = [
    f"{folder}/{file}"
    for folder in ("usr/lib/sysimage/rpm", "var/lib/rpm")
    for file in ("rpmdb.sqlite", "Packages", "Packages.db")
]
_HEADER = ("NAME", "EPOCH", "VERSION", "RELEASE", "ARCH", "LICENSE", "SOURCERPM")
_FORMAT = r"\f" + r"\t".join(f"%{{{tag}}}" for tag in _HEADER) + r"\n[%{FILEFLAGS}\t%{FILENAMES}\n]"
_LICENCE_FLAG = 1 << 7
_TIMEOUT = 60


def find_owners(paths: Sequence[Path]) -> dict[Path, Package]:
    owners = {}
    for root, below in by_root(paths, *_DATABASES).items():
        wanted = spellings(root, below)
        for answer in dict.fromkeys(_query(root, wanted).split("\f")[1:]):
            header, *lines = answer.split("\n")
            # Between the answers stand complaints about files that nothing owns.
            rows = [line.partition("\t") for line in lines]
            files = {name: int(flags) for flags, _, name in rows if flags.isdigit()}
            if listed := wanted.keys() & files:
                package = _package(root, header, files)
                owners.update({wanted[name]: package for name in listed})
    return owners


def _query(root: Path, names: Iterable[str]) -> str:
    import subprocess

    database = next(root / each for each in _DATABASES if os.path.exists(root / each)).parent
    # Debian's rpm looks in the user's home unless it is told, and --root needs privileges.
    command = ["rpm", "--dbpath", str(database), "-qf", "--queryformat", _FORMAT, *names]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired:
        log.warning("rpm gave no answer in %d seconds.", _TIMEOUT)
        return ""
    return os.fsdecode(done.stdout)


def _package(root: Path, header: str, files: dict[str, int]) -> Package:
    values = ["" if value == "(none)" else value for value in header.split("\t")]
    fields = dict(zip(_HEADER, values, strict=False))
    name, version = fields["NAME"], f"{fields['VERSION']}-{fields['RELEASE']}"
    texts = [root / f[1:] for f, flags in files.items() if flags & _LICENCE_FLAG or is_licence(f)]
    if not any(text.is_file() for text in texts):
        # A `-libs` package may leave the text to the main one of the same source.
        texts = files_below(root / "usr/share/licenses" / _source_name(fields))
    vendor, release = distribution_of(root, "")
    url = purl(
        "rpm", vendor, name, version, arch=fields["ARCH"], epoch=fields["EPOCH"], distro=release
    )
    return Package(name, version, url, fields["LICENSE"], tuple(texts))


def _source_name(fields: dict[str, str]) -> str:
    return fields["SOURCERPM"].rsplit("-", 2)[0] or fields["NAME"]
