"""Building real ELF files, and loading them with the real loader."""

import re
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.tools import need, run

EXTENSION = """
#include <Python.h>
%(declarations)s
static PyObject *call(PyObject *module, PyObject *unused) { return PyLong_FromLong(%(value)s); }
static PyMethodDef methods[] = {{"call", call, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "%(name)s", NULL, -1, methods};
PyMODINIT_FUNC PyInit_%(name)s(void) { return PyModule_Create(&definition); }
"""


def compile_to(output, source, *flags, compiler="gcc"):
    """Compile and link source text. Flags may be paths of libraries to link to."""
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    language = "c++" if "++" in compiler else "c"
    command = [need(compiler), "-fPIC", "-o", output, "-x", language, "-", "-x", "none", *flags]
    done = run(*command, input=source, check=False)
    if absent := re.search(r"fatal error: (\S+\.h): No such file", done.stderr):
        pytest.skip(f"{absent[1]} is not installed")
    assert done.returncode == 0, done.stderr
    return output


def library(output, source, *flags, soname=None, compiler="gcc"):
    """A shared library, whose SONAME is its file name unless another is given."""
    name = f"-Wl,-soname,{soname or Path(output).name}"
    return compile_to(output, source, "-shared", name, *flags, compiler=compiler)


def extension(folder, name, declarations, value, *flags, compiler="gcc"):
    """An extension module `name`.so whose `call()` returns the C expression `value`."""
    source = EXTENSION % {"name": name, "declarations": declarations, "value": value}
    include = f"-I{sysconfig.get_path('include')}"
    output = Path(folder, f"{name}.so")
    return compile_to(output, source, "-shared", include, *flags, compiler=compiler)


def python(code, *sites, check=True, env=None):
    """Run Python with nothing importable but the standard library and these folders."""
    setup = f"import sys; sys.path[:0] = {[str(site) for site in sites]!r}\n"
    env = {"LD_LIBRARY_PATH": "", **(env or {})}
    return run(sys.executable, "-I", "-S", "-c", setup + code, check=check, env=env)


def dynamic(path, tag):
    """The values of one kind of dynamic entry, such as NEEDED, as binutils reads them."""
    lines = run(need("readelf"), "-dW", path).stdout.splitlines()
    return [line.split("[", 1)[1].rstrip("]") for line in lines if f"({tag})" in line]
