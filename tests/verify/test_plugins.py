"""Libraries that register themselves, and that nothing loads."""

import shlex

import pytest

from tests.support import macos, registry
from tests.support.cli import findings, problems, verify, wheelfix
from tests.support.linux import extension, library, python
from tests.support.registry import ORIGIN, package
from tests.support.wheels import make_wheel, unpack

CHECK = "import demo; assert demo.call() == 1, 'no plugin'"
BY_PATH = "import ctypes, os; ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libplugin.so'))"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    runtime = registry.runtime(folder)
    return registry.counter(folder, runtime), runtime, registry.plugin(folder, runtime)


def registered(wheel, site):
    return int(python("import demo; print(demo.call())", unpack(wheel, site)).stdout)


def test_statically_it_is_a_warning_and_the_check_makes_it_an_error(tmp_path, parts):
    bystander = library(tmp_path / "libbystander.so", "int f(void) { return 1; }")
    wheel = make_wheel(tmp_path, "demo", package("demo", *parts, bystander))
    assert registered(wheel, tmp_path / "a") == 0
    [finding] = findings(verify(wheel, smoke=True))
    assert (finding["code"], finding["severity"]) == ("plugin-not-loaded", "warning")
    assert finding["file"] == "demo/libplugin.so"
    assert "getPluginRegistry" in finding["message"]

    report = verify(wheel, "--smoke-code", CHECK, smoke=True)
    [finding] = findings(report)
    assert (finding["code"], finding["severity"]) == ("plugin-not-loaded", "error")
    assert (finding["file"], report["results"][0]["smoke"]) == ("demo/libplugin.so", "failed")
    assert "bystander" not in finding["message"]

    wheelfix(*shlex.split(finding["fix"])[1:], cwd=tmp_path)
    [mended] = (tmp_path / "wheelhouse").glob("*.whl")
    assert registered(mended, tmp_path / "b") == 1
    assert problems(verify(mended, "--smoke-code", CHECK, smoke=True)) == []


def test_a_check_that_fails_with_the_plugin_too_does_not_blame_it(tmp_path, parts):
    wheel = make_wheel(tmp_path, "demo", package("demo", *parts))
    report = verify(wheel, "--smoke-code", "import demo; assert demo.call() == 2", smoke=True)
    assert problems(report) == [("load-failed", "error"), ("plugin-not-loaded", "warning")]


def test_a_plugin_that_python_loads_is_fine(tmp_path, parts):
    files = package("demo", *parts, code=f"{BY_PATH}\nfrom ._core import call")
    wheel = make_wheel(tmp_path, "demo", files)
    assert registered(wheel, tmp_path / "site") == 1
    assert problems(verify(wheel, "--smoke-code", CHECK, smoke=True)) == []


def test_a_plugin_that_a_binary_opens_by_name_is_fine(tmp_path, parts):
    _, runtime, plugin = parts
    declarations = "#include <dlfcn.h>\nint *getPluginRegistry(void);"
    value = '(dlopen("libplugin.so", RTLD_NOW), *getPluginRegistry())'
    core = extension(tmp_path, "_core", declarations, value, ORIGIN, runtime)
    wheel = make_wheel(tmp_path, "demo", package("demo", core, runtime, plugin))
    assert registered(wheel, tmp_path / "site") == 1
    assert problems(verify(wheel)) == []


def test_the_sets_check_blames_the_wheel_that_holds_the_plugin(tmp_path, parts):
    core, runtime, _ = parts
    plugin = registry.plugin(tmp_path, runtime, "-Wl,-rpath,$ORIGIN/../demo")
    host = make_wheel(tmp_path, "demo", package("demo", core, runtime))

    def with_code(folder, code):
        files = package("addon", plugin, code=code)
        addon = make_wheel(tmp_path / folder, "addon", files, requires=["demo"])
        return verify(addon, host, "--smoke-code", CHECK, smoke=True)

    first, second = with_code("idle", "")["results"]
    assert [(f["code"], f["severity"]) for f in first["findings"]] == [
        ("plugin-not-loaded", "error")
    ]
    assert not second["findings"]
    assert [each["smoke"] for each in with_code("loads", BY_PATH)["results"]] == ["passed"] * 2


@pytest.mark.parametrize(("flags", "expected"), [(["-dead_strip_dylibs"], 1), ([], 0)])
def test_a_plugin_that_the_macos_linker_dropped(tmp_path, flags, expected):
    def dylib(name, source, *links):
        return macos.dylib(tmp_path / name, source, *links, name=f"@loader_path/{name}")

    runtime = dylib("libruntime.dylib", registry.RUNTIME)
    plugin = dylib("libplugin.dylib", registry.PLUGIN, runtime)
    uses = "int *getPluginRegistry(void);", "*getPluginRegistry()"
    core = macos.extension(tmp_path, "_core", *uses, runtime, plugin, *flags)
    files = package("demo", core, runtime, plugin)
    report = verify(make_wheel(tmp_path, "demo", files, "py3-none-macosx_11_0_arm64"))
    assert problems(report) == [("plugin-not-loaded", "warning")] * expected


def test_a_registry_that_goes_by_another_word(tmp_path):
    runtime = library(tmp_path / "libruntime.so", "void add_plugin(void) {}")
    source = """void add_plugin(void); int version(void) { return 1; }
        __attribute__((constructor)) static void announce(void) { add_plugin(); }"""
    plugin = library(tmp_path / "libplugin.so", source, ORIGIN, runtime)
    wheel = make_wheel(tmp_path, "demo", package("demo", runtime, plugin, code=""))
    assert problems(verify(wheel)) == [("plugin-not-loaded", "warning")]


def test_an_unrelated_wheel_that_lists_folders_does_not_excuse_it(tmp_path, parts):
    source = """#include <dirent.h>\n#include <dlfcn.h>
        void *f(void) { return dlopen(readdir(opendir("demo"))->d_name, RTLD_NOW); }"""
    files = package("other", library(tmp_path / "libother.so", source), code="")
    other = make_wheel(tmp_path, "other", files)
    wheel = make_wheel(tmp_path, "demo", package("demo", *parts))
    assert problems(verify(wheel, other)) == [("plugin-not-loaded", "warning")]
