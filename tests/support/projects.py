"""Small projects for `wheelfix build`, one for each backend."""

import sys
from pathlib import Path

from tests.support.linux import EXTENSION
from tests.support.tools import run

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "recipes"

BACKENDS = {
    "setuptools": ("setuptools", "setuptools.build_meta"),
    "scikit-build-core": ("scikit-build-core", "scikit_build_core.build"),
    "meson-python": ("meson-python", "mesonpy"),
}

KERNEL = """
__global__ void NAME_kernel(float *values) { values[threadIdx.x] *= 2; }
extern "C" int NAME(void) { NAME_kernel<<<1, 1>>>(nullptr); return 0; }
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def pyproject(name, settings="", backend="setuptools", requires=(), dependencies=()):
    package, module = BACKENDS[backend]
    return f"""
[build-system]
requires = {[package, *requires]}
build-backend = "{module}"

[project]
name = "{name}"
version = "1.0"
dependencies = {list(dependencies)}

[tool.wheelfix]
{settings}
"""


def module(name, declarations="", value="42"):
    """The C source of an extension module whose `call()` returns `value`."""
    return EXTENSION % {"name": name, "declarations": declarations, "value": value}


def setuptools_project(folder, name, settings="", source=None, arguments="", **options):
    setup = f"""
from setuptools import Extension, setup
setup(py_modules=[], ext_modules=[Extension("{name}", ["module.c"], {arguments})])
"""
    files = {"pyproject.toml": pyproject(name, settings, **options), "setup.py": setup}
    return write(folder, {**files, "module.c": source or module(name)})


def snapshot(folder):
    """Every path under a folder, with each file's bytes."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def install(folder, *wheels):
    """Install with pip into a new environment, and return its Python."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", *wheels)
    return python
