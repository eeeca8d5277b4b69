"""`wheelfix slim`, and `repair --slim`."""

import ctypes
import json
import struct

import pefile
import pytest

from tests.support import windows
from tests.support.cli import problems, repair, verify, wheelfix
from tests.support.cuda import cuda12, cuobjdump, embed, gpu_code, held
from tests.support.linux import extension
from tests.support.wheels import make_wheel, members, unpack
from wheelfix.cuda.targets import parse_targets
from wheelfix.repair.slim import SlimOptions, slim_file, slim_wheels

RECORDED = "demo-1.0.dist-info/wheelfix.json"


@pytest.fixture(scope="module")
def fatbin():
    return cuda12().fatbin("sm_61 sm_70 sm_86 compute_86", steps=200)


@pytest.fixture(scope="module")
def library(fatbin, tmp_path_factory):
    return embed(tmp_path_factory.mktemp("gpu") / "libkernels.so", fatbin, fatbin)


def codes_in(wheel, member):
    return held(gpu_code(unpack(wheel, wheel.with_suffix(".site")) / member))


def test_a_slimmed_wheel_is_smaller_valid_and_final(tmp_path, library, fatbin):
    files = {"demo/libkernels.so": library, "demo/k.fatbin": fatbin, "demo/__init__.py": ""}
    files["demo/k_sm61.cubin"] = cuda12().cubin("sm_61")
    files[RECORDED] = json.dumps({"format": 1, "sm": ["61", "70", "86+PTX"], "max_size": 10**6})
    wheel = make_wheel(tmp_path, "demo", files)
    original = wheel.read_bytes()

    done = wheelfix("slim", wheel, "--sm", "RTX 3080", "-w", tmp_path / "once", "--json")
    (result,) = json.loads(done.stdout)["results"]
    once = tmp_path / "once" / wheel.name
    assert wheel.read_bytes() == original
    assert result["slimmed"] == ["demo/k.fatbin", "demo/libkernels.so"]
    assert result["size_after"] == once.stat().st_size < 0.6 * len(original)

    site = unpack(once, tmp_path / "site")
    assert cuobjdump(site / "demo/libkernels.so") == ["sm_86", "sm_86"]
    assert ctypes.CDLL(str(site / "demo/libkernels.so")).answer() == 42
    assert members(once)["demo/k_sm61.cubin"] == files["demo/k_sm61.cubin"]
    assert json.loads(members(once)[RECORDED]) == {"format": 1, "sm": ["86"], "max_size": 10**6}
    report = verify(once)
    assert (report["results"][0]["gpu"], problems(report)) == ({"86": "native"}, [])

    done = wheelfix("slim", once, "--sm", "86", "-w", tmp_path / "twice")
    assert "nothing to remove" in done.stdout
    assert (tmp_path / "twice" / wheel.name).read_bytes() == once.read_bytes()


def test_an_uncovered_target_is_refused_and_nothing_is_written(tmp_path, library):
    good = make_wheel(tmp_path, "good", {"good/libkernels.so": library})
    late = embed(tmp_path / "liblate.so", cuda12().fatbin("sm_90a"))
    bad = make_wheel(tmp_path, "bad", {"bad/libkernels.so": library, "bad/liblate.so": late})
    out = tmp_path / "out"
    done = wheelfix("slim", good, bad, "--sm", "61", "-w", out, status=1)
    assert "bad/liblate.so has no code for sm_61" in " ".join(done.stderr.split())
    assert not list(out.glob("*"))
    wheelfix("slim", bad, "--sm", "61", "-w", out, "--ignore", "gpu-missing:liblate.so")
    assert codes_in(out / bad.name, "bad/libkernels.so") == ["sm_61", "sm_61"]


def test_bad_input(tmp_path, library, fatbin):
    wheel = make_wheel(tmp_path, "demo", {"demo/libkernels.so": library})
    plain = make_wheel(tmp_path, "plain", {"plain.py": ""})
    broken = make_wheel(tmp_path, "broken", {"k.fatbin": fatbin[:-100]})
    original, out = wheel.read_bytes(), tmp_path / "out"
    for given, sm, into, status, said in (
        (wheel, "85", out, 2, "Unknown GPU target"),
        (wheel, "86", tmp_path, 2, "would replace its input"),
        (plain, "86", out, 1, "no CUDA kernels"),
        (broken, "86", out, 1, "is corrupt"),
    ):
        assert said in wheelfix("slim", given, "--sm", sm, "-w", into, status=status).stderr
    assert wheel.read_bytes() == original
    assert not list(out.glob("*"))
    mixed = make_wheel(tmp_path, "mixed", {"bad.fatbin": fatbin[:-100], "good.fatbin": fatbin})
    options = SlimOptions(sm="86", wheel_dir=out, ignore=["malformed-binary:bad.*"])
    assert slim_wheels([mixed], options)[0].slimmed == ("good.fatbin",)


def test_vendored_libraries_only_on_request(tmp_path, library):
    vendored = "demo.libs/libkernels-1234abcd.so"
    wheel = make_wheel(tmp_path, "demo", {"demo/libown.so": library, vendored: library})
    plain = make_wheel(tmp_path, "plain", {"plain.py": ""})
    first, copied = slim_wheels([wheel, plain], SlimOptions(sm="70", wheel_dir=tmp_path / "a"))
    assert (first.slimmed, first.spared) == (("demo/libown.so",), (vendored,))
    assert members(first.path)[vendored] == library.read_bytes()
    assert copied.path.read_bytes() == plain.read_bytes()
    wheelfix("slim", wheel, "--sm", "70", "--slim-vendored", "-w", tmp_path / "b")
    assert codes_in(tmp_path / "b" / wheel.name, vendored) == ["sm_70", "sm_70"]


@pytest.mark.parametrize("flag", ["--slim", "--slim-vendored"])
def test_repair_slims(tmp_path, library, fatbin, flag):
    own = embed(tmp_path / "libown.so", fatbin, fatbin)
    module = extension(tmp_path, "ext", "int answer(void);", "answer()", library)
    wheel = make_wheel(tmp_path, "demo", {"demo/ext.so": module, "demo/libown.so": own})
    flags = ["--lib-path", library.parent, "--sm", "86", flag]
    (fixed,) = repair(wheel, *flags, into=tmp_path / "out")
    (vendored,) = [name for name in members(fixed) if name.startswith("demo.libs/")]
    assert codes_in(fixed, "demo/libown.so") == ["sm_86", "sm_86"]
    assert (codes_in(fixed, vendored) == ["sm_86", "sm_86"]) == (flag == "--slim-vendored")
    assert problems(verify(fixed)) == []


def test_a_dll_loses_its_signature_and_gets_a_true_checksum(tmp_path, fatbin):
    source = f"""
        #pragma section(".nv_fatbin", read)
        extern "C" __declspec(allocate(".nv_fatbin")) __declspec(align(8))
        const unsigned char kernels[] = {{{",".join(map(str, fatbin))}}};
        EXPORT const void *code() {{ return kernels; }}
    """
    path = windows.msvc(tmp_path / "kernels.dll", source, link_flags=["/release"])
    unsigned = path.read_bytes()
    image = pefile.PE(data=unsigned + struct.pack("<IHH", 64, 0x200, 2) + b"s" * 56)
    certificates = image.OPTIONAL_HEADER.DATA_DIRECTORY[4]
    certificates.VirtualAddress, certificates.Size = len(unsigned), 64
    path.write_bytes(image.write())
    assert sorted(held(gpu_code(path))[0].split()) == ["compute_86", "sm_61", "sm_70", "sm_86"]

    assert slim_file(path, parse_targets("70"))
    image = pefile.PE(data=path.read_bytes())
    assert held(gpu_code(path)) == ["sm_70"]
    assert path.stat().st_size == len(unsigned)
    assert image.OPTIONAL_HEADER.DATA_DIRECTORY[4].Size == 0
    assert image.OPTIONAL_HEADER.CheckSum == image.generate_checksum() != 0
    assert not slim_file(path, parse_targets("70"))
