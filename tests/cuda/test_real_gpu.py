"""Verdicts against what a real GPU does, before and after slimming.

The builds are chosen around the GPU at hand, and use the machine's nvcc. TESTS_GPU_LIBRARIES may
name a folder of further libraries with a `launch()`, such as those of other toolkits.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cuda import LAUNCHER, NO_KERNELS, Toolkit, gencodes, gpu_code
from tests.support.tools import need, run
from wheelfix.cuda.judge import judge_files
from wheelfix.cuda.targets import parse_targets
from wheelfix.errors import InputError
from wheelfix.repair.slim import slim_file

pytestmark = pytest.mark.gpu

NO_KERNEL_IMAGE, UNSUPPORTED_PTX = 209, 222
ALL = "-Xfatbin=-compress-all"
# `own` is this GPU, `old` an earlier major version, and `new` a later one.
BUILDS = {
    "own machine code": ("sm_{own}",),
    "own PTX": ("compute_{own}",),
    "old machine code": ("sm_{old}",),
    "old PTX": ("compute_{old}",),
    "old machine code and PTX": ("sm_{old} compute_{old}",),
    "new machine code": ("sm_{new}",),
    "new PTX": ("compute_{new}",),
    "old and new machine code": ("sm_{old} sm_{new} compute_{new}",),
    "all of them": ("sm_{old} compute_{old} sm_{own} compute_{own} sm_{new} compute_{new}",),
    "own specific machine code": ("sm_{own}a",),
    "own specific PTX": ("compute_{own}a",),
    "own plain and specific": ("sm_{own} sm_{own}a",),
    "new family": ("sm_{new}f compute_{new}f",),
    "LZ4": ("sm_{old} sm_{own}", ALL, "--compress-mode=speed"),
    "zstd": ("sm_{old} sm_{own}", ALL, "--compress-mode=size"),
    "zstd without own": ("sm_{old}", ALL, "--compress-mode=size"),
    "uncompressed PTX": ("compute_{old}", "--compress-mode=none"),
    "rdc own": ("sm_{old} sm_{own} compute_{own}", "-rdc=true"),
    "rdc old": ("sm_{old}", "-rdc=true"),
    "rdc old with PTX": ("sm_{old} compute_{old}", "-rdc=true"),
    "rdc PTX alone": ("compute_{old}", "-rdc=true"),
    "debug": ("sm_{old} sm_{own}", "-G"),
}
OTHERS = sorted(Path(os.environ.get("TESTS_GPU_LIBRARIES", os.devnull)).glob("*.so"))


class Machine:
    def __init__(self):
        try:
            self.targets = parse_targets("native")[:1]
        except InputError as error:
            pytest.skip(error.message)
        query = ("--query-gpu=driver_version", "--format=csv,noheader")
        self.driver = int(run(need("nvidia-smi"), *query).stdout.split(".")[0])
        self.toolkit = Toolkit(Path(need("nvcc")))
        self.options = run(self.toolkit.nvcc, "--help").stdout
        known = sorted(set(map(int, re.findall(r"'sm_(\d+)'", self.options))))
        own = self.targets[0].number
        self.numbers = {
            "own": own,
            "old": next((n for n in known if n // 10 < own // 10), 0),
            "new": next((n for n in known if n // 10 > own // 10), 0),
        }

    def flags(self, codes, *more):
        wanted = codes.format(**self.numbers).split()
        names = [*(f"'{code}'" for code in wanted), *re.findall(r"--[\w-]+", " ".join(more))]
        if lacking := [name for name in names if name not in self.options]:
            pytest.skip(f"this nvcc has no {lacking[0]}")
        return [*gencodes(*wanted), *more]

    def judge(self, path):
        return judge_files({path.name: gpu_code(path)}, self.targets, self.driver)

    def predict(self, path):
        """The error codes that the findings name, or 0."""
        errors = [each for each in self.judge(path).findings if each.severity == "error"]
        named = re.findall(r"error (\d+)", " ".join(each.message for each in errors))
        return [*map(int, named)] or [NO_KERNEL_IMAGE if errors else 0]

    def launch(self, path, function="launch", **env):
        code = f"import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).{function}())"
        env = {"CUDA_CACHE_DISABLE": 1, **env}
        return int(run(sys.executable, "-c", code, path, env=env, timeout=120).stdout)

    def slimmed(self, path):
        copy = Path(shutil.copy(path, path.with_name(f"slim-{path.name}")))
        slim_file(copy, self.targets)
        return copy

    def check(self, path):
        """Without its compiler, the driver runs only what we call native."""
        verdict = self.judge(path).verdicts[self.targets[0].key]
        result = self.launch(path)
        print(f"{path.name}: {verdict}, gave {result}")
        assert result in self.predict(path)
        assert (self.launch(path, CUDA_DISABLE_PTX_JIT=1) == 0) == (
            verdict == "native" and not result
        )
        slimmed = self.slimmed(path)
        assert self.judge(slimmed).verdicts == self.judge(path).verdicts
        assert self.launch(slimmed) == result
        return result


@pytest.fixture(scope="module")
def machine():
    return Machine()


@pytest.mark.parametrize("build", BUILDS)
def test_the_verdict_is_what_the_gpu_does(machine, tmp_path, build):
    path = tmp_path / f"{build.replace(' ', '-')}.so"
    machine.check(machine.toolkit.library(path, *machine.flags(*BUILDS[build])))


if OTHERS:

    @pytest.mark.parametrize("path", OTHERS, ids=lambda path: path.stem)
    def test_libraries_of_other_toolkits(machine, tmp_path, path):
        machine.check(Path(shutil.copy(path, tmp_path)))


@pytest.mark.parametrize(
    ("codes", "expected"), [("compute_{old}", UNSUPPORTED_PTX), ("sm_{own} compute_{old}", 0)]
)
def test_ptx_from_a_later_toolkit_fails_only_where_it_is_used(machine, tmp_path, codes, expected):
    flags = machine.flags(codes, "-Xfatbin=-compress=false")
    path = machine.toolkit.library(tmp_path / "later-ptx.so", *flags)
    (entry,) = [e for c in gpu_code(path) if c.has_kernels for e in c.entries if e.isa[0]]
    data = bytearray(path.read_bytes())
    text = data.index(b".version %d.%d" % entry.isa, entry.offset)
    data[text : text + 12] = b".version 9.9"
    data[entry.offset + 24 : entry.offset + 28] = bytes([9, 0, 9, 0])
    path.write_bytes(data)
    assert machine.check(path) == expected


def _with_second_file(machine, folder, source, codes, *flags):
    other = machine.toolkit.compile(folder / "other.o", source, "-c", *machine.flags(codes))
    return machine.toolkit.library(folder / "two-files.so", other, *flags)


def test_a_file_without_kernels_does_not_count(machine, tmp_path):
    own = machine.flags("sm_{own}")
    assert machine.check(_with_second_file(machine, tmp_path, NO_KERNELS, "sm_{old}", *own)) == 0


@pytest.mark.parametrize("loading", ["LAZY", "EAGER"])
@pytest.mark.parametrize("main", [("sm_{own}",), ("sm_{old} compute_{old}", "-rdc=true")])
def test_partial_means_that_one_file_runs_and_another_fails(machine, tmp_path, main, loading):
    source = LAUNCHER.replace("NAME", "forgotten")
    path = _with_second_file(machine, tmp_path, source, "sm_{old}", *machine.flags(*main))
    for each in (path, machine.slimmed(path)):
        assert list(machine.judge(each).verdicts.values()) == ["partial"]
        assert machine.launch(each, CUDA_MODULE_LOADING=loading) == 0
        assert machine.launch(each, "forgotten", CUDA_MODULE_LOADING=loading) == NO_KERNEL_IMAGE
