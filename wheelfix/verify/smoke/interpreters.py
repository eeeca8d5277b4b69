"""Finding an interpreter that can install a wheel."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelfix.errors import InputError
from wheelfix.text import listing
from wheelfix.verify.smoke import probe
from wheelfix.verify.smoke.process import run_limited
from wheelfix.wheel.name import WheelName

# Wine's first start makes its prefix.
SETUP_LIMIT = 300
_PROBE_LIMIT = 20
_PROGRAM = re.compile(r"(?:python|pypy|graalpy)(?:3(?:\.(\d+))?t?)?(?:\.exe)?", re.IGNORECASE)


class CannotRunError(Exception):
    """The smoke load cannot run here. The text says why."""


class Wanted(NamedTuple):
    name: WheelName
    requires_python: str = ""


@dataclass(frozen=True, eq=False)
class Interpreter:
    executable: str
    facts: Mapping[str, Any]
    """What `probe.describe` returned in it."""
    wine: str | None = None

    @property
    def markers(self) -> dict[str, str]:
        return dict(self.facts["markers"])

    @property
    def is_windows(self) -> bool:
        return self.markers["sys_platform"] == "win32"

    @property
    def binary_format(self) -> str:
        return {"win32": "pe", "darwin": "macho"}.get(self.markers["sys_platform"], "elf")

    @property
    def extension_suffixes(self) -> list[str]:
        return list(self.facts["suffixes"])

    def __str__(self) -> str:
        markers = self.markers
        name = f"{markers['platform_python_implementation']} {markers['python_full_version']}"
        return f"{name} for Windows, under Wine" if self.wine else name

    @cached_property
    def architecture(self) -> str:
        """As wheel tags spell it."""
        if self.is_windows:
            return str(self.facts["platform"]).removeprefix("win-")
        machine = self.markers["platform_machine"]
        narrow = {"x86_64": "i686", "aarch64": "armv7l", "armv8l": "armv7l"}
        return narrow.get(machine, machine) if self.facts["bits"] == 32 else machine

    @cached_property
    def platforms(self) -> list[str]:
        if self.markers["sys_platform"] == "darwin":
            return list(tags.mac_platforms(arch=self.architecture))
        if self.markers["sys_platform"] != "linux":
            return [re.sub(r"[-. ]", "_", self.facts["platform"])]
        ours = probe.describe()
        if all(self.facts[key] == ours[key] for key in ("bits", "musl")):
            return list(tags.platform_tags())
        return [f"linux_{self.architecture}"]

    @cached_property
    def _python_tags(self) -> set[tuple[str, str]]:
        version = tuple(map(int, self.markers["python_version"].split(".")))
        name = self.markers["implementation_name"]
        short = tags.INTERPRETER_SHORT_NAMES.get(name, name) + "".join(map(str, version))
        if name == "cpython":
            own = tags.cpython_tags(version, [short + self.facts["abiflags"]], ["any"])
        else:
            # `.pypy311-pp73-x86_64-linux-gnu.so` stands for the ABI pypy311_pp73.
            parts = self.extension_suffixes[0].split(".")[1].split("-")
            own = tags.generic_tags(short, ["_".join(parts[:n]) for n in (2, 3)], ["any"])
        every = itertools.chain(own, tags.compatible_tags(version, short, ["any"]))
        return {(tag.interpreter, tag.abi) for tag in every}

    def runs_platform(self, name: WheelName) -> bool:
        return any(tag.lower() in ("any", *self.platforms) for tag in name.platform_tags)

    def installs(self, name: WheelName, requires_python: str = "") -> bool:
        pairs = itertools.product(map(str.lower, name.python_tags), map(str.lower, name.abi_tags))
        if self._python_tags.isdisjoint(pairs) or not self.runs_platform(name):
            return False
        try:
            wanted = SpecifierSet(requires_python)
        except InvalidSpecifier:
            return True
        return wanted.contains(self.markers["python_full_version"], prereleases=True)


class Interpreters:
    """The one that `--python` names, or all that this machine has. Each is asked once."""

    def __init__(self, chosen: str | Path | None) -> None:
        self._chosen = chosen
        self._probed: dict[str, Interpreter | None] = {}

    @cached_property
    def _first(self) -> Interpreter:
        if self._chosen is None:
            return Interpreter(sys.executable, probe.describe())
        return _named(str(self._chosen))

    def find(self, wheel: Wanted, companions: Sequence[Wanted] = ()) -> Interpreter:
        """One for the wheel; if it can be had, one that suits its companions too."""
        fallback = None
        for interpreter in self._candidates(wheel.name):
            if interpreter.installs(*wheel):
                if all(interpreter.installs(*other) for other in companions):
                    return interpreter
                fallback = fallback or interpreter
        if fallback is None:
            raise CannotRunError(self._why_not(*wheel))
        return fallback

    def _candidates(self, name: WheelName) -> Iterator[Interpreter]:
        yield self._first
        if self._chosen is None and _may_run_here(name, self._first):
            for path in _likeliest_first(_programs(), name):
                if path not in self._probed:
                    self._probed[path] = _probe(path)
                if interpreter := self._probed[path]:
                    yield interpreter

    def _why_not(self, name: WheelName, requires_python: str) -> str:
        platforms = ".".join(name.platform_tags)
        if self._first.runs_platform(name):
            wanted = f"{listing(name.python_tags)}-{listing(name.abi_tags)}"
            wanted += f" (Python {requires_python})" if requires_python else ""
            if self._chosen is None:
                return f"no Python for {wanted} was found; name one with --python"
            return f"the wheel is for {wanted}, and --python is {self._first}"
        if self._chosen is not None:
            return f"the wheel is for {platforms}, which --python ({self._first}) cannot run"
        reason = f"the wheel is for {platforms}, which this machine cannot run"
        if platforms.startswith("win") and not self._first.is_windows:
            return f"{reason}; --python with a Windows python.exe runs it under Wine"
        return reason


def wine_variables() -> dict[str, str]:
    """What leads Wine to the user's prefix and its server, without any dialog or log."""
    kept = ("HOME", "PATH", "TMPDIR", "USER", "XDG_RUNTIME_DIR")
    variables = {
        key: value
        for key, value in os.environ.items()
        if key in kept or (key.startswith("WINE") and key != "WINEPATH")
    }
    quiet = "winedbg.exe=d;mscoree=d;mshtml=d;wbemprox=d;ucrtbase=n,b"
    return {"WINEDLLOVERRIDES": quiet, **variables, "WINEDEBUG": "-all", "LANG": "C.UTF-8"}


def _named(text: str) -> Interpreter:
    path = text if os.path.isfile(text) else shutil.which(text)
    fix = "Give --python the path of a Python program, 3.7 or later."
    if path is None:
        raise InputError(f"--python {text} does not exist.", fix)
    wine = None
    if sys.platform != "win32" and _is_windows_program(path):
        wine = shutil.which("wine") or shutil.which("wine64")
        if wine is None:
            raise CannotRunError("--python names a Windows program, and Wine is not installed")
    if interpreter := _probe(os.path.abspath(path), wine):
        return interpreter
    raise InputError(f"--python {text} does not run as Python.", fix)


def _is_windows_program(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"MZ"
    except OSError:
        return False


def _probe(path: str, wine: str | None = None) -> Interpreter | None:
    script = Path(probe.__file__)
    try:
        ending = run_limited(
            [*filter(None, [wine]), path, "-I", "-S", script.name],
            cwd=script.parent,
            variables=wine_variables() if wine else os.environ,
            limit=SETUP_LIMIT if wine else _PROBE_LIMIT,
        )
        facts = json.loads(next(x for x in ending.output.splitlines() if x.startswith('{"')))
        # A shim needs the user's variables, so the real program runs from here on.
        return Interpreter(path if wine else facts["executable"], facts, wine)
    except (OSError, ValueError, KeyError, StopIteration):
        return None


def _may_run_here(name: WheelName, ours: Interpreter) -> bool:
    """Windows and macOS also run interpreters of other architectures."""
    family = {"win32": "win", "darwin": "macosx"}.get(sys.platform)
    foreign = family and any(tag.startswith(family) for tag in name.platform_tags)
    return ours.runs_platform(name) or bool(foreign)


def _programs() -> Iterator[str]:
    """The interpreters of pyenv, uv, PATH and the py launcher."""
    home = Path(os.path.expanduser("~"))
    pyenv = Path(os.environ.get("PYENV_ROOT") or home / ".pyenv")
    uv = os.environ.get("UV_PYTHON_INSTALL_DIR") or home / ".local/share/uv/python"
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    for root in (pyenv / "versions", pyenv / "pyenv-win/versions", Path(uv), Path("/opt/python")):
        folders += [each / sub for each in _children(root)[::-1] for sub in ("bin", "")]
    seen = set()
    for folder in folders:
        # pyenv's shims fail for all but the selected version, and WindowsApps opens the store.
        if folder != pyenv / "shims" and folder.name != "WindowsApps":
            for path in _children(folder):
                if _PROGRAM.fullmatch(path.name) and (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    if sys.platform != "win32" or path.suffix.lower() == ".exe":
                        yield real
    if sys.platform == "win32" and (launcher := shutil.which("py")):
        ending = run_limited([launcher, "-0p"], cwd=None, variables=os.environ, limit=_PROBE_LIMIT)
        yield from re.findall(r"[A-Za-z]:\\.*\.exe", ending.output)


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _likeliest_first(programs: Iterator[str], name: WheelName) -> list[str]:
    minors = {tag[3:] for tag in name.python_tags}

    def rank(path: str) -> int:
        match = _PROGRAM.fullmatch(os.path.basename(path))
        return 1 if not match or not match[1] else 0 if match[1] in minors else 2

    return sorted(programs, key=rank)
