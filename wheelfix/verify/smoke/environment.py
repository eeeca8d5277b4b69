"""A new, empty virtual environment, and the variables that a process in it gets."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelfix.verify.smoke.interpreters import (
    SETUP_LIMIT,
    CannotRunError,
    Interpreter,
    wine_variables,
)
from wheelfix.verify.smoke.process import Ending, run_limited

# What Windows itself needs, and the user's limit on which GPUs may be touched.
_INHERITED = (
    *("COMSPEC", "NUMBER_OF_PROCESSORS", "PATHEXT", "PROCESSOR_ARCHITECTURE", "PROGRAMDATA"),
    *("PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "USERNAME", "WINDIR", "CUDA_VISIBLE_DEVICES"),
)
_ROOT = "env"


class Environment:
    """It lies in `folder`, which is also the working folder of what runs in it."""

    def __init__(self, interpreter: Interpreter, folder: Path) -> None:
        self.interpreter = interpreter
        self.folder = folder
        self.root = folder / _ROOT
        self.scripts = self.root / ("Scripts" if interpreter.is_windows else "bin")
        self._variables = self._clean_variables()
        (folder / "home").mkdir()
        self._create()
        self.site = self._find_site()
        self._own_files = {path for path in self.root.rglob("*") if not path.is_dir()}

    def run(self, arguments: Sequence[str], limit: float) -> Ending:
        python = self.scripts / ("python.exe" if self.interpreter.is_windows else "python")
        return self._run(python, arguments, limit)

    def path_of(self, scheme: str, path: str) -> Path:
        folders = {"site": self.site, "scripts": self.scripts, "headers": self.root / "include"}
        return folders.get(scheme, self.root) / path

    def install(self, destination: Path, write: Callable[[Path], object]) -> None:
        """Put one file in place. The environment's own files, links to Python among them, stay."""
        if destination in self._own_files or destination.is_symlink():
            return
        destination.parent.mkdir(parents=True, exist_ok=True)
        # It may be a hard link to an installed file, which must not be written through.
        destination.unlink(missing_ok=True)
        write(destination)

    def _run(self, python: str | Path, arguments: Sequence[str], limit: float) -> Ending:
        command = [*filter(None, [self.interpreter.wine]), python, "-I", "-X", "utf8", *arguments]
        try:
            return run_limited(command, cwd=self.folder, variables=self._variables, limit=limit)
        except OSError as error:
            raise CannotRunError(f"{python} cannot be started: {error.strerror}") from error

    def _create(self) -> None:
        arguments = ["-m", "venv", "--without-pip", _ROOT]
        ending = self._run(self.interpreter.executable, arguments, SETUP_LIMIT)
        if ending.status != 0 and "libpython" in ending.output:
            # A Python that was moved after it was built finds its library only this way.
            self._variables["LD_LIBRARY_PATH"] = f"{self.interpreter.facts['prefix']}/lib"
            ending = self._run(self.interpreter.executable, arguments, SETUP_LIMIT)
        if ending.status != 0:
            reason = " ".join(ending.last_lines(1))
            raise CannotRunError(f"{self.interpreter} cannot make an environment: {reason}")

    def _find_site(self) -> Path:
        pattern = "Lib/site-packages" if self.interpreter.is_windows else "lib/*/site-packages"
        site = next(self.root.glob(pattern), None)
        if site is None:
            raise CannotRunError(f"{self.interpreter} made an environment with no site-packages")
        return site

    def _clean_variables(self) -> dict[str, str]:
        inherited = {key: os.environ[key] for key in _INHERITED if key in os.environ}
        if self.interpreter.wine:
            return {**inherited, **wine_variables()}
        homes = ["HOME", "TMPDIR"]
        system = os.defpath
        if self.interpreter.is_windows:
            homes += ["USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"]
            system = os.path.join(inherited.get("SYSTEMROOT", r"C:\Windows"), "System32")
        return {
            **inherited,
            **dict.fromkeys(homes, str(self.folder / "home")),
            "PATH": f"{self.scripts}{os.pathsep}{system}",
            "LANG": "C.UTF-8",
        }


def link_or_copy(source: Path, destination: Path) -> None:
    """A symbolic link would lead `$ORIGIN` and `__file__` back out of the environment."""
    try:
        os.link(source.resolve(), destination)
    except OSError:
        shutil.copy2(source, destination)
