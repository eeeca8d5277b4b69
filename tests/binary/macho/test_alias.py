import pytest

from tests.support import macos
from wheelfix.binary.macho.alias import make_alias
from wheelfix.binary.macho.reader import read


@pytest.mark.parametrize("archs", [("arm64",), macos.UNIVERSAL])
def test_the_linker_finds_the_originals_symbols_through_an_alias(tmp_path, archs):
    options = {"archs": archs, "minimum": {"x86_64": "10.13", "arm64": "12.0"}}
    original = macos.dylib(tmp_path / "libreal.dylib", "int value = 1;", **options)
    alias = tmp_path / "libalias.dylib"
    alias.write_bytes(make_alias(alias.name, original.name, read(original.read_bytes())))

    code = "extern int value; int f(void) { return value; }"
    user = macos.dylib(tmp_path / "user", code, alias, **options)
    for arch in archs:
        assert ("_value", "libalias") in macos.bound(user, arch)
        assert macos.closure(alias, arch) == [original]
    facts = [(b.architecture, b.minimum_os, "valid") for b in read(original.read_bytes())]
    assert [(b.architecture, b.minimum_os, b.signature) for b in read(alias.read_bytes())] == facts
