"""Owners in a conda prefix, or in a package that is unpacked on its own."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wheelfix.repair.provenance.package import (
    Package,
    by_root,
    files_below,
    is_licence,
    purl,
    read_or_empty,
)

_INDEX = "info/index.json"


def find_owners(paths: Sequence[Path]) -> dict[Path, Package]:
    owners: dict[Path, Package] = {}
    for root, below in by_root(paths, "conda-meta", _INDEX).items():
        if (root / "conda-meta").is_dir():
            owners.update(_in_prefix(root, below))
        elif record := _record(read_or_empty(root / _INDEX)):
            owners.update(
                dict.fromkeys(below, _package(record, files_below(root / "info/licenses")))
            )
    return owners


def _in_prefix(prefix: Path, paths: list[Path]) -> Iterator[tuple[Path, Package]]:
    wanted = {path.relative_to(prefix).as_posix(): path for path in paths}
    # Parsing every record would take far longer than looking for a name in each.
    hints = {json.dumps(path.name)[1:].encode() for path in paths}
    for file in sorted((prefix / "conda-meta").glob("*.json")):
        data = read_or_empty(file)
        if not any(hint in data for hint in hints) or not (record := _record(data)):
            continue
        files = [str(name).replace("\\", "/") for name in record.get("files") or ()]
        if listed := wanted.keys() & files:
            texts = _cached_licences(prefix, file.stem, record)
            texts += [prefix / name for name in sorted(files) if is_licence(name)]
            package = _package(record, texts)
            yield from ((wanted[name], package) for name in listed)


def _record(data: bytes) -> dict[str, Any]:
    try:
        record = json.loads(data)
    except ValueError:
        return {}
    return record if isinstance(record, dict) and {"name", "version"} <= record.keys() else {}


def _cached_licences(prefix: Path, stem: str, record: dict[str, Any]) -> list[Path]:
    """Licence texts are not installed into the prefix. They stay in the package cache."""
    link = record.get("link")
    recorded = [record.get("extracted_package_dir"), isinstance(link, dict) and link.get("source")]
    caches: list[str | Path] = [*os.environ.get("CONDA_PKGS_DIRS", "").split(","), prefix / "pkgs"]
    caches.append(prefix.parent.parent / "pkgs")
    folders = [Path(str(each)) for each in recorded if each]
    for folder in folders + [Path(cache, stem) for cache in caches if cache]:
        old_style = [path for path in [folder / "info/LICENSE.txt"] if path.is_file()]
        if texts := files_below(folder / "info/licenses") or old_style:
            return texts
    return []


def _package(record: dict[str, Any], texts: list[Path]) -> Package:
    name, version, build, subdir, channel, licence = (
        str(record.get(key) or "")
        for key in ("name", "version", "build", "subdir", "channel", "license")
    )
    url = purl(
        "conda", "", name, version, build=build, subdir=subdir, channel=_name(channel, subdir)
    )
    return Package(name, version, str(record.get("purl") or url), licence, tuple(texts))


def _name(channel: str, subdir: str) -> str:
    """A channel's name alone. Its address can hold a token, a mirror's host or a local path."""
    if channel.startswith(("file:", "/", "<")) or "\\" in channel:
        return ""
    parts = [part for part in channel.partition("?")[0].split("/") if part not in ("", subdir)]
    if "://" in channel:
        parts = parts[2:]
    return "" if not parts or parts[-2:-1] == ["t"] else parts[-1]
