"""ci/gpu's stages, and what keeps one bad test from taking others with it."""

import argparse
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpus import emulated

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ci/gpu needs Linux")

ROOT = Path(__file__).parents[1]
SUITE = """
import time

def test_wrong_address(cupy):
    cupy.RawKernel('extern "C" __global__ void stray() { *(int*)8 = 0; }', "stray")((1,), (1,), ())

def test_after_the_fault(cupy):
    assert cupy.ones(2).get().tolist() == [1, 1]

def test_hanging(cupy):
    time.sleep(600)

def test_after_the_hang(cupy):
    assert cupy.ones(2).get().tolist() == [1, 1]
"""


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "ci" / "gpu"))


@pytest.mark.parametrize("throughout", [True, False], ids=["emulated", "by the fixture"])
def test_a_cuda_error_or_a_hang_fails_one_test_alone(computer, script, tmp_path, throughout):
    environment = emulated() | ({} if throughout else {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"})
    (tmp_path / "test_suite.py").write_text(SUITE)
    options = ["-p", "gpus", "-n", "1", "--max-worker-restart=9"]
    command = script["pytest_command"](["test_suite.py"], "", 40, options)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    for outcome, test in [
        ("ERROR", "wrong_address"),
        ("PASSED", "after_the_fault"),
        ("FAILED", "hanging"),
        ("PASSED", "after_the_hang"),
    ]:
        assert f"{outcome} test_suite.py::test_{test}" in done.stdout, done.stdout
    assert "outside every allocation" in done.stdout and "in test_hanging" in done.stderr


def test_each_result_is_written_as_it_comes_and_a_stage_is_stopped_in_time(script, tmp_path):
    def python(code):
        return [sys.executable, "-uc", code], {}

    stubborn = (
        "import signal, time; signal.signal(2, signal.SIG_IGN); print('so far'); time.sleep(99)"
    )
    stages = {
        "good": python("print('fine')"),
        "bad": python("raise SystemExit('wrong')"),
        "slow": python(stubborn),
        "curious": python(f"print(open({str(tmp_path / 'summary.txt')!r}).read())"),
    }
    script["run"].__globals__["GRACE_SECONDS"], start = 0.1, time.monotonic()
    assert not script["run_all"](stages, {}, argparse.Namespace(report=tmp_path, seconds=3))
    assert time.monotonic() - start < 60
    good, bad, slow, curious = (tmp_path / "curious.log").read_text().strip().splitlines()
    assert good.startswith("good: passed") and good.endswith("fine")
    assert bad.startswith("bad: FAILED") and bad.endswith("wrong")
    assert slow.startswith("slow: FAILED, out of time") and slow.endswith("so far")
    assert curious == "curious: started, and has not ended"


def test_without_a_gpu_it_stops_at_once_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, ROOT / "ci" / "gpu", tmp_path, "train"]
    assert subprocess.run(command, capture_output=True).returncode == 1
    device, *others = (tmp_path / "summary.txt").read_text().splitlines()
    assert device.startswith("device: FAILED") and "CuPy" in device
    assert others == ["train-compiled: not run", "train-interpreted: not run"]


def test_the_stages_name_real_tests_and_every_workload(script):
    from benchmarks.workloads import WORKLOADS

    assert all((ROOT / path).exists() for paths, _ in script["TESTS"].values() for path in paths)
    assert {*script["WORKLOADS"]} == {*WORKLOADS}
