"""The CI files that already run cibuildwheel, and the workflow for a project that has none."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path

from wheelfix.errors import InputError

_CI_FILES = (
    *(".github/workflows/*.y*ml", ".github/actions/*/action.y*ml", ".circleci/config.yml"),
    *(".gitlab-ci.yml", "azure-pipelines.yml", ".cirrus.yml", ".travis.yml"),
)
_VERSION = re.compile(
    r"cibuildwheel(?:@v|@[0-9a-f]{40}\s*#\s*v?|(?:\[\w+\])?\s*[=~]=\s*)(\d+)(?:\.(\d+))?"
)
_RUNNERS = {"linux": "ubuntu-latest", "windows": "windows-latest", "macos": "macos-latest"}
_TEMPLATE = """\
name: Wheels

on:
  pull_request:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [%(runners)s]
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
          submodules: recursive
      # The smoke load needs a Python for each wheel. The last one runs wheelfix.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.10
            3.11
            3.13
            3.14
            3.12
      - run: python -m pip install pipx
%(compiler)s\
      # Its settings run `wheelfix repair` and `wheelfix verify` on each wheel.
      - uses: pypa/cibuildwheel@v4.4.0
        with:
%(inputs)s\
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
"""
_MSVC = """\
      # nvcc needs cl.exe on PATH.
      - if: runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
"""


@dataclass(frozen=True)
class Workflows:
    texts: dict[str, str]
    """Each file's text, by its path in the repository."""

    @property
    def text(self) -> str:
        return "\n".join(self.texts.values())

    @property
    def oldest_release(self) -> tuple[int, int] | None:
        """Of the cibuildwheel releases that they pin."""
        pins = _VERSION.findall(self.text)
        return min(((int(major), int(minor or 0)) for major, minor in pins), default=None)

    def variables(self, key: str) -> list[tuple[str, str, str]]:
        """The file, name and value of each variable that beats this key of the settings."""
        name = f"CIBW_{key.upper().replace('-', '_')}(?:_LINUX|_WINDOWS|_MACOS)?"
        pattern = rf"(?m)^([ \t]*)(?:- |export )?({name})[ \t]*[:=](.*(?:\n\1[ \t]+.*)*)"
        return [
            (file, variable, _scalar(value))
            for file, text in self.texts.items()
            for _, variable, value in re.findall(pattern, text)
        ]

    def config_file(self, root: Path, package: Path) -> Path | None:
        for written in re.findall(r"config-file[:= ]\s*['\"]?([^\s'\"]+)", self.text):
            file: Path = (root / written.replace("{package}", str(package))).resolve()
            if file.suffix == ".toml" and file.is_file() and file.is_relative_to(root):
                return file
        return None


def find_workflows(root: Path, package: Path) -> Workflows:
    """Those that run cibuildwheel on this package."""
    folder = package.relative_to(root).as_posix()
    names = re.compile(
        rf"(?<![\w-])(?:{re.escape(folder)}|{re.escape(_text(folder)[1:-1])})(?![\w-])"
    )
    texts = {}
    for file in sorted(file for pattern in _CI_FILES for file in root.glob(pattern)):
        if file.is_file():
            text = file.read_text(encoding="utf-8-sig", errors="replace")
            text = re.sub(r"(?m)^[ \t]*#.*\n?", "", text)
            if "cibuildwheel" in text and (package == root or names.search(text)):
                texts[file.relative_to(root).as_posix()] = text
    return Workflows(texts)


def free_name(root: Path, package: Path) -> Path:
    folder = re.sub(r"[^a-z0-9]+", "-", package.relative_to(root).as_posix().lower()).strip("-")
    stem, number = f"wheels-{folder}".rstrip("-"), 1
    file = root / ".github" / "workflows" / f"{stem}.yml"
    while file.exists() or file.is_symlink():
        number += 1
        file = file.with_name(f"{stem}-{number}.yml")
    return file


def new_workflow(package: str, config_file: str | None, systems: list[str], nvcc: bool) -> str:
    inputs = {"package-dir": package, "config-file": config_file}
    return _TEMPLATE % {
        "runners": ", ".join(_RUNNERS[system] for system in systems),
        "compiler": _MSVC if nvcc else "",
        "inputs": "".join(f"          {k}: {_text(v)}\n" for k, v in inputs.items() if v),
    }


def _text(value: str) -> str:
    """A YAML string. GitHub expands `${{` however it is quoted."""
    if "${{" in value or not value.isprintable():
        raise InputError(f"{value!r} cannot be written into a workflow.", "Rename the folder.")
    return json.dumps(value, ensure_ascii=False)


def _scalar(written: str) -> str:
    """Near enough to YAML for advice."""
    text = " ".join(re.sub(r"^\s*[>|][-+]?\n", "", written).split())
    return text[1:-1] if text[:1] in ("'", '"') and text[-1] == text[0] else text
