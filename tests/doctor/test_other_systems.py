"""Windows binaries, which Wine loads, and Mach-O, which nothing here can."""

import re

from tests.support import macos, windows
from tests.support.cli import problems
from tests.support.doctor import details, doctor, the_fault
from tests.support.windows import msvc, windows_path

NEW = "EXPORT int added() { return 7; }"


def test_a_program_searches_its_folder_and_then_path(tmp_path):
    wine = windows.wine()
    new = msvc(tmp_path / "new" / "X.dll", NEW)
    source = "IMPORT int added(); int main() { return added(); }"
    program = msvc(tmp_path / "bin" / "app.exe", source, [new])
    on_path = {"WINEPATH": windows_path(new.parent)}
    assert wine.run(program, check=False).returncode != 7
    fault = the_fault(doctor(program, "--lib-path", new.parent), "missing-library")
    assert f"PATH={new.parent};" in fault["fix"]
    assert wine.run(program, check=False, env=on_path).returncode == 7
    assert problems(doctor(program, env={"PATH": new.parent})) == []

    old = msvc(tmp_path / "bin" / "x.dll", "EXPORT int first() { return 1; }")
    assert wine.run(program, check=False, env=on_path).returncode != 7
    fault = the_fault(doctor(program, env={"PATH": new.parent}), "undefined-symbol")
    assert re.search(rf"{old}, found through .* lacks\. {new} fits", fault["message"])
    assert f"copy {new} into the program's folder" in fault["fix"]


def test_python_does_not_search_path(tmp_path):
    wine = windows.wine()
    needed = msvc(tmp_path / "lib" / "x.dll", NEW)
    source = "IMPORT int added(); int answer() { return added(); }"
    module = windows.extension(tmp_path / "site" / "demo.pyd", source, [needed])
    code = f"import os; os.environ['PATH'] += ';' + {windows_path(needed.parent)!r}; import demo"
    assert "DLL load failed" in wine.run_python(code, module.parent, check=False).stderr
    fault = the_fault(doctor(module, env={"PATH": needed.parent}), "missing-library")
    assert f"os.add_dll_directory({str(needed.parent)!r})" in fault["fix"]
    code = f"import os; os.add_dll_directory({windows_path(needed.parent)!r}); import demo"
    wine.run_python(code, module.parent)


def test_dyld_variables_come_before_and_after_the_install_name(tmp_path):
    name = {"name": "@rpath/libx.dylib"}
    new = macos.dylib(tmp_path / "new" / "libx.dylib", "int added(void) { return 7; }", **name)
    old = macos.dylib(tmp_path / "old" / "libx.dylib", "int first(void) { return 1; }", **name)
    source = "int added(void); int use(void) { return added(); }"
    user = macos.dylib(tmp_path / "libuser.dylib", source, new, "-rpath", "@loader_path/new")
    report = doctor(user, env={"DYLD_FALLBACK_LIBRARY_PATH": old.parent})
    assert problems(report) == []
    assert f"shadows {old} (DYLD_FALLBACK_LIBRARY_PATH), lacks 1" in details(report)
    fault = the_fault(doctor(user, env={"DYLD_LIBRARY_PATH": old.parent}), "undefined-symbol")
    assert f"{new} fits, but it is shadowed" in fault["message"]
    assert f"take {old.parent} out of DYLD_LIBRARY_PATH" in fault["fix"]
