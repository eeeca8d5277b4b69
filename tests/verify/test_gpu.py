"""GPU code as `verify` and `show` report it."""

import json
import re

import pytest

from tests.support.cli import findings, problems, verify, wheelfix
from tests.support.cuda import cuda12, embed
from tests.support.wheels import make_wheel

CODES = "sm_61 sm_70 sm_80 sm_86 compute_86"
PLAIN = ["-compress=false"]


def gpu_wheel(folder, *flags, extra=()):
    code = cuda12().fatbin(CODES, *flags, kernel="_Z4normPf", steps=1500)
    library = embed(folder / "libkernels.so", code)
    return make_wheel(folder, "demo", {"demo/libkernels.so": library, **dict(extra)})


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return gpu_wheel(tmp_path_factory.mktemp("gpu"), *PLAIN)


def test_verdicts_findings_and_drivers(wheel):
    report = verify(wheel, "--sm", "5.2;GTX 1060;8.9;H100", "--driver", "535")
    (result,) = report["results"]
    assert result["gpu"] == {"52": "none", "61": "native", "89": "native", "90": "jit"}
    assert result["least_driver"] == {"61": 525, "89": 525, "90": 575}
    assert problems(report) == [("gpu-driver", "error"), ("gpu-missing", "error")]
    assert "_Z4normPf (norm(float*))" in findings(report, "gpu-missing")[0]["message"]


def test_without_sm_the_recorded_targets_are_checked(wheel, tmp_path):
    assert verify(wheel)["results"][0]["gpu"] == {}
    record = {"demo-1.0.dist-info/wheelfix.json": json.dumps({"format": 1, "sm": ["52", "86+PTX"]})}
    recorded = gpu_wheel(tmp_path, extra=record)
    assert verify(recorded)["results"][0]["gpu"] == {"52": "none", "86": "native"}
    assert verify(recorded, "--sm", "70")["ok"]


def test_a_wheel_without_kernels_passes_beside_one_with(wheel, tmp_path):
    report = verify(wheel, make_wheel(tmp_path, "plain", {"plain.py": ""}), "--sm", "61")
    assert [result["gpu"] for result in report["results"]] == [{"61": "native"}, {}]
    assert report["ok"]


def test_a_corrupt_fatbin_is_malformed(tmp_path):
    library = embed(tmp_path / "lib.so", cuda12().fatbin("sm_61")[:-64])
    report = verify(make_wheel(tmp_path, "demo", {"demo/lib.so": library}), "--sm", "61")
    assert problems(report) == [("malformed-binary", "error")]


def test_the_advice_for_a_wheel_over_budget_works(wheel, tmp_path):
    budget = int(0.7 * wheel.stat().st_size)
    (finding,) = findings(verify(wheel, "--max-size", budget), "size-limit")
    sm = re.search(r"`wheelfix slim --sm (\S+)` makes it fit", finding["fix"])[1]
    assert "sm_61 (GTX 10 series, P4, P40)" in finding["fix"]
    wheelfix("slim", wheel, "--sm", sm, "-w", tmp_path)
    assert 0.6 * budget < (tmp_path / wheel.name).stat().st_size <= budget

    promised = float(re.search(r"keeps every GPU at about ([\d.]+) kB", finding["fix"])[1])
    rebuilt = gpu_wheel(tmp_path / "zstd", "-compress-all", "--compress-mode=size")
    assert rebuilt.stat().st_size == pytest.approx(promised * 1000, rel=0.2)


def test_show_draws_coverage_and_cost(wheel):
    text = wheelfix("show", wheel, env={"PYTHONIOENCODING": "ascii", "COLUMNS": 80}).stdout
    assert re.search(r"Pascal +sm_61 +GTX 10 series, P4, P40 +525\+ +native", text)
    assert re.search(r"Hopper +sm_90 .* 575\+ +jit", text)
    assert re.search(r"sm_70 +Volta +[\d.]+ kB +#{5}", text)

    gpu = json.loads(wheelfix("show", "--json", wheel).stdout)["results"][0]["gpu_code"]
    assert gpu["libraries"][0]["gpu"]["52"] == "none"
    assert list(gpu["compressed_bytes"]) == gpu["libraries"][0]["holds"] == CODES.split()
    assert sum(gpu["compressed_bytes"].values()) == pytest.approx(wheel.stat().st_size, rel=0.15)
