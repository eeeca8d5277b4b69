"""A small plugin registry and its plugins, for ELF."""

from tests.support.linux import extension, library

ORIGIN = "-Wl,-rpath,$ORIGIN"
KEEP = "-Wl,--no-as-needed"

RUNTIME = """
static int count;
int *getPluginRegistry(void) { return &count; }
"""
PLUGIN = """
int *getPluginRegistry(void);
__attribute__((constructor)) static void announce(void) { ++*getPluginRegistry(); }
"""


def runtime(folder, name="libruntime.so"):
    return library(folder / name, RUNTIME)


def plugin(folder, *flags):
    return library(folder / "libplugin.so", PLUGIN, ORIGIN, *flags)


def counter(folder, *flags, name="_core"):
    """An extension whose `call()` returns the number of registered plugins."""
    declaration = "int *getPluginRegistry(void);"
    return extension(folder, name, declaration, "*getPluginRegistry()", ORIGIN, KEEP, *flags)


def package(name, *binaries, code="from ._core import call"):
    """The files of a wheel with one package."""
    return {f"{name}/__init__.py": code, **{f"{name}/{each.name}": each for each in binaries}}
