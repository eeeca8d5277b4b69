"""Real protobuf, leaked from a static copy, and with one file registered twice."""

import signal

import pytest

from tests.support.cli import findings, problems, verify
from tests.support.linux import dynamic, extension, library, python
from tests.support.registry import KEEP, ORIGIN, package
from tests.support.tools import need, run
from tests.support.wheels import make_wheel, unpack

READS_A_NUMBER = """
#include <cstdio>
#include <google/protobuf/io/coded_stream.h>
extern "C" {
FILE *own_stderr;
int read_number() {
    unsigned char bytes[] = {0x96, 0x01};
    uint32_t number;
    google::protobuf::io::CodedInputStream(bytes, 2).ReadVarint32(&number);
    return number;
}
}
"""
# Debian's archive is built for programs. These let it into a shared library.
STATIC = ("-Wl,-Bsymbolic,--defsym,stderr=own_stderr", "-static-libstdc++", "-l:libprotobuf-lite.a")
OUT_OF_LINE = "_ZN6google8protobuf2io16CodedInputStream20ReadVarint32FallbackEj"
WHO_DEFINES_IT = f"""
import ctypes
ctypes.CDLL(LIBRARY, ctypes.RTLD_GLOBAL)
ctypes.CDLL("libprotobuf.so", ctypes.RTLD_GLOBAL)
process, found = ctypes.CDLL(None), (ctypes.c_char_p * 4)()
process.dladdr(process.{OUT_OF_LINE}, found)
print(found[0].decode())
"""
USERS_PROTOBUF = ("--exclude", "libprotobuf*")


@pytest.mark.parametrize("hidden", [False, True])
def test_a_static_copy_that_exports_its_symbols(tmp_path, hidden):
    need("protoc")
    flags = ["-Wl,--exclude-libs,ALL"] * hidden
    reader = library(tmp_path / "libreader.so", READS_A_NUMBER, *STATIC, *flags, compiler="g++")
    definer = python(WHO_DEFINES_IT.replace("LIBRARY", repr(str(reader)))).stdout
    report = verify(make_wheel(tmp_path, "demo", package("demo", reader, code="")))
    if hidden:
        assert "libprotobuf" in definer
        assert problems(report) == []
        return
    assert "libreader.so" in definer
    assert problems(report) == [("protobuf-leak", "warning")]
    assert "google::protobuf::" in findings(report)[0]["message"]


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Object files of two `.proto` files, of which the second imports the first."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "graph.proto").write_text('syntax = "proto3"; message Graph { int32 size = 1; }')
    (folder / "model.proto").write_text(
        'syntax = "proto3"; import "graph.proto"; message Model { Graph graph = 1; }'
    )
    run(need("protoc"), "--cpp_out=.", "graph.proto", "model.proto", cwd=folder)
    run(need("g++"), "-c", "-fPIC", "graph.pb.cc", "model.pb.cc", cwd=folder)
    return folder / "graph.pb.o", folder / "model.pb.o"


def module(folder, name, *inputs):
    return extension(folder, name, "", "1", ORIGIN, KEEP, *inputs, "-lprotobuf", "-lstdc++")


def imported(folder, code, *wheels):
    sites = [unpack(wheel, folder / "site") for wheel in wheels]
    return python(code, sites[0], check=False)


def test_two_modules_that_register_one_file_abort(tmp_path, generated):
    graph, _ = generated
    modules = module(tmp_path, "one", graph), module(tmp_path, "two", graph)
    wheel = make_wheel(tmp_path, "demo", package("demo", *modules, code="from . import one, two"))
    done = imported(tmp_path, "import demo", wheel)
    assert done.returncode == -signal.SIGABRT
    assert "File already exists in database: graph.proto" in done.stderr

    report = verify(wheel, *USERS_PROTOBUF, smoke=True)
    [finding] = findings(report, "protobuf-duplicate", "error")
    assert finding["file"] == "demo/two.so"
    assert "demo/one.so both register graph.proto" in finding["message"]
    assert "protobuf 3.21" in finding["message"]
    assert "File already exists" in findings(report, "load-failed")[0]["message"]


def test_two_wheels_that_share_a_vendored_protobuf(tmp_path, generated):
    graph, _ = generated
    shared = run(need("g++"), "-print-file-name=libprotobuf.so").stdout.strip()
    with open(shared, "rb") as file:
        protobuf = {f"host/{dynamic(shared, 'SONAME')[0]}": file.read()}
    wheels = []
    for name, requires in [("addon", ["host"]), ("host", [])]:
        core = module(tmp_path / name, "_core", graph, "-Wl,-rpath,$ORIGIN/../host")
        files = package(name, core) | ({} if requires else protobuf)
        wheels.append(make_wheel(tmp_path, name, files, requires=requires))
    assert imported(tmp_path, "import host, addon", *wheels).returncode == -signal.SIGABRT
    report = verify(*wheels)
    assert [each["file"] for each in findings(report, "protobuf-duplicate")] == ["addon/_core.so"]
    assert not findings(report, "protobuf-leak")


def test_one_library_for_the_file_is_the_cure(tmp_path, generated):
    graph, model = generated
    messages = library(tmp_path / "libgraph.so", "", graph, "-lprotobuf", "-lstdc++")
    modules = module(tmp_path, "one", messages), module(tmp_path, "two", model, messages)
    files = package("demo", *modules, messages, code="from . import one, two")
    wheel = make_wheel(tmp_path, "demo", files)
    assert imported(tmp_path, "import demo", wheel).returncode == 0
    assert problems(verify(wheel, *USERS_PROTOBUF)) == []


@pytest.mark.parametrize("hidden", [False, True])
def test_in_one_scope_an_exported_table_registers_once(tmp_path, generated, hidden):
    graph, _ = generated
    script = tmp_path / "exports"
    script.write_text("{ local: *; };")
    flags = [f"-Wl,--version-script={script}"] * hidden
    messages = library(tmp_path / "libgraph.so", "", graph, "-lprotobuf", "-lstdc++", *flags)
    core = module(tmp_path, "_core", graph, messages)
    wheel = make_wheel(tmp_path, "demo", package("demo", core, messages))
    assert imported(tmp_path, "import demo", wheel).returncode == -signal.SIGABRT * hidden
    assert len(findings(verify(wheel, *USERS_PROTOBUF), "protobuf-duplicate")) == hidden
