"""`--log` joined to the files that a log names, and GPU code."""

import pytest

from tests.support import registry
from tests.support.cli import findings, problems, wheelfix
from tests.support.cuda import cuda12, embed
from tests.support.doctor import doctor, the_fault
from tests.support.linux import python
from wheelfix.cuda.device import local_gpus
from wheelfix.errors import InputError


def test_the_files_of_a_log_are_examined(tmp_path):
    runtime, plugin = registry.runtime(tmp_path / "runtime"), registry.plugin(tmp_path / "plugin")
    text = python(f"import ctypes; ctypes.CDLL({str(plugin)!r})", check=False).stderr
    log, file = doctor("--log", "-", "--lib-path", runtime.parent, input=text)["results"]
    assert (log["path"], file["path"]) == ("-", str(plugin))
    assert [each["code"] for each in log["findings"] + file["findings"]] == ["underlinked"] * 2
    assert str(runtime) in file["findings"][0]["message"]

    plugin.unlink()
    (tmp_path / "error.log").write_text(text, encoding="utf-16")
    report = doctor("--log", tmp_path / "error.log")
    the_fault(report, "underlinked")
    assert str(plugin) in report["results"][0]["unchecked"][0]


def test_a_log_that_shows_nothing_known():
    text = 'Using host libthread_db library "/lib/x86_64-linux-gnu/libthread_db.so.1".\nKeyError: 1'
    done = wheelfix("doctor", "--log", "-", input=text)
    assert "Nothing in this log is a failure that wheelfix recognises" in done.stdout


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return embed(tmp_path_factory.mktemp("gpu") / "libkernels.so", cuda12().fatbin("compute_70"))


def test_gpu_code_against_sm(kernels):
    report = doctor(kernels, "--sm", "61,86")
    assert report["results"][0]["gpu"] == {"61": "none", "86": "jit"}
    assert "sm_61" in the_fault(report, "gpu-missing")["message"]


def test_gpu_code_against_this_machine(kernels):
    (result,) = doctor(kernels)["results"]
    try:
        assert list(result["gpu"]) == list(map(str, local_gpus()))
    except InputError:
        assert "pass --sm" in result["unchecked"][0]


def test_a_log_names_the_gpu(kernels):
    text = "GeForce GTX 1060\nCUDA error: no kernel image is available for execution on the device"
    report = doctor(kernels, "--log", "-", input=text)
    assert problems(report) == [("gpu-missing", "error")] * 2
    assert findings(report)[1]["file"] == str(kernels)
