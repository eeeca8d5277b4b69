"""Undefined symbols: each is shown with the real loader, explained, and cured as advised."""

import re

import pytest

from tests.support import registry
from tests.support.cli import problems
from tests.support.doctor import details, doctor, link_flags, start, the_fault, workaround
from tests.support.linux import compile_to, extension, library, python
from tests.support.tools import need, run

MAIN = "int added(void); int main(void) { return added(); }"
OLD = "int first(void) { return 1; }"
NEW = OLD + "int added(void) { return 7; }"


def load(path, env=None):
    return python(f"import ctypes; ctypes.CDLL({str(path)!r})", check=False, env=env)


def versioned(path, source, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    (path.parent / "map").write_text(script)
    return library(path, source, f"-Wl,--version-script={path.parent / 'map'}")


@pytest.mark.parametrize("folder", ["runtime", "run time"])
def test_an_underlinked_plugin(tmp_path, folder):
    runtime, plugin = registry.runtime(tmp_path / folder), registry.plugin(tmp_path / "plugin")
    assert "undefined symbol: getPluginRegistry" in load(plugin).stderr
    fault = the_fault(doctor(plugin, "--lib-path", runtime.parent), "underlinked")
    assert "getPluginRegistry" in fault["message"]
    assert str(runtime) in fault["message"]
    assert load(plugin, workaround(fault)).returncode == 0
    assert doctor(plugin, env=workaround(fault))["ok"]
    assert "-lruntime" in link_flags(fault)
    assert load(registry.plugin(tmp_path / "plugin", *link_flags(fault))).returncode == 0


def test_a_plugin_whose_provider_is_the_program(tmp_path):
    plugin = registry.plugin(tmp_path)
    main = f'#include <dlfcn.h>\nint main(void) {{ return !dlopen("{plugin}", RTLD_NOW); }}'
    program = compile_to(tmp_path / "app", registry.RUNTIME + main, "-rdynamic")
    assert load(plugin).returncode
    assert start(program).returncode == 0
    assert "PROGRAM" in the_fault(doctor(plugin), "undefined-symbol")["fix"]
    assert problems(doctor(program, plugin)) == []


def test_cxx_linked_by_the_c_compiler(tmp_path):
    source = "void *_Znwm(unsigned long); void *make(void) { return _Znwm(8); }"
    made = library(tmp_path / "libmade.so", source)
    assert "undefined symbol: _Znwm" in load(made).stderr
    fault = the_fault(doctor(made), "underlinked")
    assert "operator new" in fault["message"]
    assert load(library(made, source, *link_flags(fault))).returncode == 0


@pytest.mark.parametrize("through", ["variable", "rpath"])
def test_an_old_copy_shadows_the_one_that_fits(tmp_path, through):
    old, new = (library(tmp_path / k / "libx.so.1", v) for k, v in (("old", OLD), ("new", NEW)))
    env = {"LD_LIBRARY_PATH": f"{old.parent}:{new.parent}"}
    flags = [f"-Wl,--disable-new-dtags,-rpath,{old.parent}"] if through == "rpath" else []
    program = compile_to(tmp_path / "app", MAIN, new, *flags)
    assert "undefined symbol: added" in start(program, env).stderr
    report = doctor(program, env=env)
    fault = the_fault(report, "undefined-symbol")
    assert re.search(rf"{old}, found through .* lacks\. {new} fits", fault["message"])
    assert re.search(rf"{old} .*lacks 1 of 1.*\nshadows {new} .*has the 1", details(report))
    assert start(program, workaround(fault, env)).returncode == 7


def test_the_copy_that_fits_is_only_in_lib_path(tmp_path):
    old, new = (library(tmp_path / k / "libx.so.1", v) for k, v in (("old", OLD), ("new", NEW)))
    program, env = compile_to(tmp_path / "app", MAIN, new), {"LD_LIBRARY_PATH": old.parent}
    assert "undefined symbol: added" in start(program, env).stderr
    fault = the_fault(doctor(program, "--lib-path", new.parent, env=env), "undefined-symbol")
    assert f"{new} fits, but the loader does not pick it" in fault["message"]
    assert start(program, workaround(fault, env)).returncode == 7
    assert start(compile_to(program, MAIN, *link_flags(fault))).returncode == 7


def test_glibcxx_not_found(tmp_path):
    source = "#include <string>\nint main(int n, char **w) { return std::string(*w).empty() + 7; }"
    program = compile_to(tmp_path / "app", source, compiler="g++")
    old = versioned(tmp_path / "conda" / "libstdc++.so.6", OLD, "GLIBCXX_3.4 { *; };")
    env = {"LD_LIBRARY_PATH": old.parent}
    assert re.search(r"version `GLIBCXX_3\.4\.\d+' not found", start(program, env).stderr)
    fault = the_fault(doctor(program, env=env), "old-runtime")
    assert "GLIBCXX_3.4.21" in fault["message"]
    assert re.search(r"/usr/lib\S+libstdc\+\+\S+ fits, but it is shadowed", fault["message"])
    assert f"take {old.parent} out of LD_LIBRARY_PATH" in fault["fix"]
    assert start(program, workaround(fault, env)).returncode == 7


@pytest.mark.parametrize(
    ("name", "version", "code"),
    [("libstdc++.so.6", "GLIBCXX_3.4.99", "old-runtime"), ("libm.so.6", "GLIBC_2.99", "wrong-tag")],
)
def test_the_systems_own_library_is_too_old(tmp_path, name, version, code):
    future = versioned(tmp_path / "future" / name, NEW, f"{version} {{ *; }};")
    program = compile_to(tmp_path / "app", MAIN, future)
    assert f"version `{version}' not found" in start(program).stderr
    message = the_fault(doctor(program), code)["message"]
    assert version in message
    assert "no copy that was found fits" in message


READER = """
#include <google/protobuf/io/coded_stream.h>
int main() {
    unsigned char bytes[] = {0x87, 0x00};
    uint32_t number;
    google::protobuf::io::CodedInputStream(bytes, 2).ReadVarint32(&number);
    return number;
}
"""
OTHER_PROTOBUF = "namespace google { namespace protobuf { void ShutdownProtobufLibrary() {} } }"


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    need("protoc")
    output = tmp_path_factory.mktemp("reader") / "reader.o"
    return compile_to(output, READER, "-c", compiler="g++")


def link(output, *inputs):
    run(need("g++"), "-o", output, *inputs)
    return output


def test_two_protobufs(tmp_path, reader):
    program = link(tmp_path / "app", reader, "-lprotobuf")
    name = re.search(r"libprotobuf\.so\.\d+", run("ldd", program).stdout)[0]
    other = library(tmp_path / "local" / name, OTHER_PROTOBUF, compiler="g++")
    env = {"LD_LIBRARY_PATH": other.parent}
    assert "undefined symbol: _ZN6google8protobuf" in start(program, env).stderr
    fault = the_fault(doctor(program, env=env), "protobuf-mismatch")
    assert "google::protobuf::io::CodedInputStream" in fault["message"]
    assert re.search(rf"{other} .* lacks\. /usr/lib\S+ \(protobuf [\d.]+\) fits", fault["message"])
    assert start(program, workaround(fault, env)).returncode == 7


def test_a_protobuf_of_another_name_cannot_stand_in(tmp_path, reader):
    gone = library(tmp_path / "gone" / "libprotobuf.so.10", OTHER_PROTOBUF, compiler="g++")
    flags = (registry.KEEP, gone, "-lprotobuf")
    program = link(tmp_path / "app", reader, *flags)
    assert "libprotobuf.so.10: cannot open" in start(program).stderr
    message = the_fault(doctor(program), "missing-library")["message"]
    assert re.search(r"\(protobuf 3\.0\).*/usr/lib\S+libprotobuf.* cannot stand in", message)
    both = doctor(program, env={"LD_LIBRARY_PATH": gone.parent})
    assert "2 protobufs" in the_fault(both, "duplicate-runtime", "warning")["message"]


def test_an_extension_for_another_python(tmp_path):
    module = extension(tmp_path, "late", "int PyFuture_Call(void);", "PyFuture_Call()")
    assert "undefined symbol: PyFuture_Call" in python("import late", tmp_path, check=False).stderr
    assert "another Python" in the_fault(doctor(module), "undefined-symbol")["message"]


def test_a_plugin_that_the_linker_dropped(tmp_path):
    runtime = registry.runtime(tmp_path)
    plugin = registry.plugin(tmp_path, runtime)
    main = "int *getPluginRegistry(void); int main(void) { return *getPluginRegistry(); }"
    flags = (registry.ORIGIN, runtime, "-Wl,--as-needed")
    assert start(compile_to(tmp_path / "app", main, *flags, plugin)).returncode == 0
    fault = the_fault(doctor(tmp_path), "plugin-not-loaded", "warning")
    keep = re.search("`(.+)`", fault["fix"])[1]
    assert start(compile_to(tmp_path / "app", main, *flags, keep, plugin)).returncode == 1
    assert problems(doctor(tmp_path)) == []
