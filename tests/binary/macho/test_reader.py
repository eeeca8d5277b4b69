import mmap
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import macos
from tests.support.tools import need, run
from wheelfix.binary.macho import header
from wheelfix.binary.macho.reader import read
from wheelfix.binary.model import Import, Needed
from wheelfix.errors import MalformedBinaryError

SOURCE = """
int puts(const char *), base(void), anywhere(void), shared(void);
extern int datum;
__attribute__((weak_import)) int maybe(void);
__attribute__((weak)) int coalesced(void) { return 1; }
__attribute__((visibility("hidden"))) int hidden(void) { return 2; }
__attribute__((constructor)) static void start(void) { puts("loaded"); }
int entry(void) { return base() + datum + anywhere() + maybe() + coalesced() + shared(); }
"""
BASE = """
int datum = 1;
int base(void) { return 1; }
int maybe(void) { return 1; }
__attribute__((weak)) int shared(void) { return 1; }
"""
TABLES = ["opcodes", "chained", "symbols"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    options = {"archs": macos.UNIVERSAL, "minimum": {"x86_64": "10.13", "arm64": "13.4"}}
    base = macos.dylib(folder / "base", BASE, name="@rpath/libbase.dylib", **options)
    flags = [
        *(base, *macos.FLAT, "-rpath", "@loader_path/lib", "-rpath", "/build"),
        *("-weak_library", macos.stub(folder / "weak.tbd", "/opt/libweak.dylib", "_w")),
        *("-reexport_library", macos.stub(folder / "part.tbd", "/opt/libpart.dylib", "_p")),
    ]

    def build(*more, **options):
        path = macos.dylib(folder / "out", SOURCE, *flags, *more, name="libx.dylib", **options)
        return path.read_bytes()

    files = {
        "opcodes": build("-no_fixup_chains", minimum="13.4"),
        "chained": build("-fixup_chains", minimum="13.4"),
        "fat": build(**options),
    }
    # Files from before macOS 10.6 have no dyld information. Make the command an unknown one.
    files["symbols"] = patched(files["opcodes"], header.LC_DYLD_INFO_ONLY, -2, 0x7F)
    return files


def command_of(data, kind):
    return header.read_header(data, 0, len(data)).find(kind)


def patched(data, kind, field, value):
    changed = bytearray(data)
    struct.pack_into("<I", changed, command_of(data, kind).offset + 8 + 4 * field, value)
    return bytes(changed)


def with_trie(data, trie):
    data = patched(data, header.LC_DYLD_INFO_ONLY, 8, len(data))
    return patched(data, header.LC_DYLD_INFO_ONLY, 9, len(trie)) + trie


@pytest.mark.parametrize("table", TABLES)
def test_libraries_imports_and_exports(samples, table):
    (binary,) = read(samples[table])
    assert (binary.kind, binary.architecture, binary.soname) == ("library", "arm64", "libx.dylib")
    assert (binary.platform, binary.minimum_os) == ("macOS", (13, 4, 0))
    assert binary.search_paths == ("@loader_path/lib", "/build")
    assert set(binary.needed) >= {
        Needed("@rpath/libbase.dylib"),
        Needed("/opt/libweak.dylib", optional=True),
        Needed("/opt/libpart.dylib", reexported=True),
        Needed(macos.LIBSYSTEM),
    }
    assert {each for each in binary.imports if each.name != "dyld_stub_binder"} == {
        Import("puts", macos.LIBSYSTEM),
        Import("base", "@rpath/libbase.dylib"),
        Import("datum", "@rpath/libbase.dylib"),
        Import("shared", "@rpath/libbase.dylib"),
        Import("maybe", "@rpath/libbase.dylib", weak=True),
        Import("anywhere"),
    }
    assert set(binary.exports) == {"entry", "coalesced"}
    assert binary.weak_exports == {"coalesced"}
    assert binary.has_initialisers


def test_each_slice_of_a_fat_file(samples):
    intel, arm = read(samples["fat"])
    facts = [(each.architecture, each.minimum_os, each.signature) for each in (intel, arm)]
    assert facts == [("x86_64", (10, 13, 0), "missing"), ("arm64", (13, 4, 0), "valid")]
    for binary in (intel, arm):
        (text,) = [section for section in binary.sections if section.name == "__cstring"]
        assert samples["fat"][text.offset : text.offset + text.size] == b"loaded\0"


def test_kinds_of_file(tmp_path):
    host = macos.link(tmp_path / "host", "int hook(void) { return 1; } int main(void) {}")
    source = "int hook(void); int f(void) { return hook(); }"
    plugin = macos.link(tmp_path / "plugin", source, "-bundle", "-bundle_loader", host)
    (program,), (bundle,) = read(host.read_bytes()), read(plugin.read_bytes())
    assert (program.kind, program.has_initialisers) == ("executable", False)
    assert (bundle.kind, bundle.soname) == ("library", None)
    assert bundle.executable_imports == {"hook"}

    code = tmp_path / "code.o"
    run(need("clang-19"), "--target=i386-apple-macos10.9", "-xc", "-c", "-", "-o", code, input="")
    assert [(b.kind, b.architecture) for b in read(code.read_bytes())] == [("other", "i386")]
    run(need("llvm-ar-19"), "rcs", "--format=darwin", tmp_path / "static.a", code)
    assert read(macos.fat(tmp_path / "fat.a", tmp_path / "static.a").read_bytes()) == ()


def test_a_java_class_is_not_a_fat_file():
    assert read(b"\xca\xfe\xba\xbe\x00\x00\x00\x34" + bytes(2000)) == ()


def test_a_flat_namespace_binds_to_no_library(tmp_path):
    source = 'int puts(const char *); void f(void) { puts(""); }'
    (binary,) = read(macos.dylib(tmp_path / "flat", source, "-flat_namespace").read_bytes())
    assert not binary.is_two_level
    assert Import("puts") in binary.imports


def test_a_large_trie_agrees_with_llvm(tmp_path):
    source = "".join(f"int name_{number * 7919:x}_{number} = 1;" for number in range(3000))
    library = macos.dylib(tmp_path / "large", source)
    rows = [line.split() for line in macos.objdump(library, "--exports-trie").splitlines()]
    expected = {row[1][1:] for row in rows if row and row[0].startswith("0x")}
    assert len(expected) == 3000
    assert set(read(library.read_bytes())[0].exports) == expected


def test_a_symbol_that_is_reexported_under_another_name(samples):
    trie = b"\0\1_alias\0\x0a" + b"\x08\x08\x01_base\0\0"
    (binary,) = read(with_trie(samples["opcodes"], trie))
    assert binary.forwards == {"alias": Import("base", binary.needed[0].name)}
    assert "alias" in binary.exports


def test_header_room_is_what_the_linker_left(tmp_path):
    for pad in (0x20, 0x300):
        library = macos.dylib(tmp_path / "padded", "int f(void) { return 1; }", headerpad=pad)
        header = read(library.read_bytes())[0].header
        assert header.content_start - header.commands_end == pad


@pytest.mark.parametrize("place", [0x600, 0x4000, -1])
def test_one_changed_bit_spoils_the_signature(samples, place):
    data = bytearray(samples["chained"])
    assert read(data)[0].signature == "valid"
    data[place] ^= 1
    assert read(data)[0].signature == "stale"


def test_no_reference_to_the_buffer_is_kept(samples):
    with mmap.mmap(-1, len(samples["fat"])) as data:
        data.write(samples["fat"])
        binaries = read(data)
    assert all("entry" in binary.exports for binary in binaries)


@pytest.mark.parametrize(
    ("trie", "reason"),
    [
        (b"\0\1a\0\0", "loop"),
        (b"\0\1a\0\x7f", "outside"),
        (b"\0\1" + b"a" * 100_000 + b"\0\0", "impossibly long"),
    ],
    ids=["loop", "outside", "long"],
)
def test_a_forged_trie_is_refused(samples, trie, reason):
    with pytest.raises(MalformedBinaryError, match=reason):
        read(with_trie(samples["opcodes"], trie))


def test_an_import_from_a_library_that_is_not_loaded_is_refused(samples):
    data = bytearray(samples["chained"])
    table, _ = command_of(data, header.LC_DYLD_CHAINED_FIXUPS).numbers(2)
    data[table + struct.unpack_from("<I", data, table + 8)[0]] = 99
    with pytest.raises(MalformedBinaryError, match="library 99"):
        read(data)


def test_slices_that_overlap_are_refused(samples):
    data = bytearray(samples["fat"])
    data[36:40] = data[16:20]
    with pytest.raises(MalformedBinaryError, match="overlap"):
        read(data)


quick = settings(max_examples=300, suppress_health_check=list(HealthCheck))
names = st.sampled_from([*TABLES, "fat"])


@quick
@given(name=names, share=st.floats(0, 1, exclude_max=True))
def test_every_truncation_is_malformed(samples, name, share):
    data = samples[name]
    with pytest.raises(MalformedBinaryError):
        read(data[: 8 + int(share * (len(data) - 8))])


@quick
@given(name=names, damage=st.lists(st.tuples(st.integers(-1500, 1900), st.binary(max_size=4))))
def test_damage_is_read_or_refused(samples, name, damage):
    """The headers lie at the start and the tables at the end."""
    data = bytearray(samples[name])
    for place, replacement in damage:
        start = place % len(data)
        data[start : start + len(replacement)] = replacement
    try:
        binaries = read(data)
    except MalformedBinaryError:
        return
    for binary in binaries:
        assert all(s.offset + s.size <= len(data) for s in binary.sections if s.size)
        assert {each.library for each in binary.imports} <= {None, *binary.needed_names}
