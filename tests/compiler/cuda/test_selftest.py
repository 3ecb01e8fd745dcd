"""The self-test: what it covers, how often it runs, and what happens when it fails."""

import json
import os
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest

import xpnet
from gpus import emulated
from numerics import require, sample
from xpnet import compiler, layers
from xpnet.backends import NUMPY
from xpnet.compiler import choose_engine
from xpnet.compiler.cuda import instructions, plan, selftest
from xpnet.compiler.cuda.exchange import Exchange
from xpnet.compiler.cuda.program import CudaProgram
from xpnet.compiler.cuda.tasks import GpuTarget, Task
from xpnet.compiler.simplify import gathering
from xpnet.errors import CompileError
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.primitives import Primitive


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("processors", [10, 14, 40, 82, 132, 170])
def test_it_has_every_kind_of_task(processors, tf32):
    step, product = selftest.SampleWorkload(NUMPY).graphs()
    graphs, target = (gathering(step), product), GpuTarget(processors, tf32)
    tasks = [t for graph in graphs for k in plan._kernels(graph) for t in plan._tasks(k, target)]
    launches = [each for graph in graphs for each in plan.plan(graph, target).launches]
    kinds = {kind for kind in descendants(Task) if not kind.__subclasses__()}
    # The last needs other ranks.
    assert kinds - set(map(type, tasks)) == {plan.Chain, Exchange}
    assert any("chain of" in launch.label for launch in launches)
    assert any(getattr(task, "splits", 1) > 1 for task in tasks)
    assert any("Tf32Sums<" in getattr(launch, "body", "") for launch in launches) == tf32


@pytest.mark.parametrize("tf32", [False, True])
def test_it_passes(gpu, last_gpu, tf32):
    for backend in {gpu, last_gpu}:
        assert selftest.find_fault(backend.with_tf32() if tf32 else backend) is None


@pytest.fixture
def selftest_cache(gpu, monkeypatch, tmp_path):
    """The module, in a process that has run no test, and whose children find no GPU."""
    module = require("xpnet.compiler.cuda.selftest_cache")
    monkeypatch.setenv("XPNET_CACHE", str(tmp_path))
    monkeypatch.setattr(module, "_known", {})
    monkeypatch.setattr(module, "_test_in_a_child", lambda backend: None)
    monkeypatch.setattr(compiler, "_warned", set())
    return module


@pytest.fixture
def runs(selftest_cache, monkeypatch):
    """The backends that get tested. All pass."""
    seen = []
    monkeypatch.setattr(selftest, "find_fault", seen.append)
    return seen


def test_it_runs_once_for_each_model_and_driver(
    computer, gpu, last_gpu, selftest_cache, runs, monkeypatch
):
    def in_a_new_process(backend):
        selftest_cache._known.clear()
        assert choose_engine(backend, "auto") is choose_engine(backend, True) is CudaProgram

    for backend in (gpu, gpu, last_gpu, gpu.with_tf32(), last_gpu):
        in_a_new_process(backend)
    assert runs == [gpu, last_gpu, gpu.with_tf32()]
    monkeypatch.setattr(computer, "driver_version", 13010)
    in_a_new_process(gpu)
    monkeypatch.setattr(selftest_cache.metadata, "version", lambda name: "99")
    in_a_new_process(gpu)
    monkeypatch.setenv("XPNET_CUDA_OVERLAP", "1")
    in_a_new_process(gpu)
    in_a_new_process(gpu)
    assert runs[3:] == [gpu] * 3


def test_interpreting_needs_no_test(gpu, runs):
    assert (choose_engine(gpu, False), runs) == (Interpreter, [])


@pytest.mark.parametrize("content", ["", '{"fault', "[]", "{}", '{"fault": null}'])
def test_a_damaged_result_is_made_again(gpu, selftest_cache, runs, content):
    path = selftest_cache._result_path(gpu)
    path.parent.mkdir()
    path.write_text(content)
    assert (choose_engine(gpu, "auto"), runs) == (CudaProgram, [gpu])
    assert json.loads(path.read_text()) == {"fault": ""}


@pytest.mark.parametrize(("fault", "hours", "repeated"), [("", 99, 0), ("x", 23, 0), ("x", 25, 1)])
def test_a_failure_is_kept_for_a_day(gpu, selftest_cache, runs, fault, hours, repeated):
    path = selftest_cache._result_path(gpu)
    path.parent.mkdir()
    path.write_text(json.dumps({"fault": fault}))
    os.utime(path, (0, time.time() - 3600 * hours))
    assert (bool(selftest_cache.selftest_failure(gpu)), len(runs)) == (
        bool(fault) and not repeated,
        repeated,
    )


def test_a_cache_that_cannot_be_written_does_no_harm(gpu, runs, tmp_path):
    (tmp_path / "self-tests").write_text("a file in the way")
    assert choose_engine(gpu, "auto") is CudaProgram


def test_a_wrong_kernel_makes_xpnet_interpret_and_say_why(
    gpu, selftest_cache, monkeypatch, tmp_path
):
    monkeypatch.setitem(instructions._ELEMENTWISE, Primitive.TANH, "tanh({0}) * 1.01f")
    x, results = sample((8, 4)), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for backend in (gpu, gpu, NUMPY):
            xpnet.seed(0)
            model = xpnet.Sequential([layers.Dense(2, "tanh")], backend=backend)
            model.compile("sgd", "mse")
            model.fit(x, x[:, :2] / 9, verbose=0)
            results.append(model.predict(x))
    np.testing.assert_allclose(results[0], results[2], atol=1e-6)
    (warning,) = caught
    assert warning.filename == __file__
    for words in ("interprets", "came out wrong", gpu.model, str(selftest_cache._result_path(gpu))):
        assert words in str(warning.message)
    with pytest.raises(CompileError, match="failed its self-test"):
        model.to(gpu).compile("sgd", "mse", jit=True)


def test_a_replay_that_does_nothing_is_noticed(gpu, selftest_cache, monkeypatch):
    device = require("xpnet.compiler.cuda.device")
    with monkeypatch.context() as patch:
        patch.setattr(device.Device, "capture", lambda self, launch: lambda: None)
        assert "came out wrong" in selftest_cache.selftest_failure(gpu)
    selftest_cache._known.clear()
    assert "came out wrong" in selftest_cache.selftest_failure(gpu)  # From the file.
    monkeypatch.setenv("XPNET_CUDA_GRAPHS", "0")
    assert not selftest_cache.selftest_failure(gpu)


def test_lack_of_memory_is_not_held_against_the_next_process(gpu, cupy, selftest_cache):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 2**20)
    try:
        assert "too little free memory" in selftest_cache.selftest_failure(gpu)
    finally:
        pool.set_limit(0)
    selftest_cache._known.clear()
    assert not selftest_cache.selftest_failure(gpu)


def test_nor_is_it_when_cuda_itself_has_run_out(gpu, cupy, selftest_cache, monkeypatch):
    def capture(self, launch):
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    monkeypatch.setattr(require("xpnet.compiler.cuda.device").Device, "capture", capture)
    assert "too little free memory" in selftest_cache.selftest_failure(gpu)
    assert not selftest_cache._result_path(gpu).exists()


TRAIN = """
import emulator, numpy as np, xpnet
model = xpnet.Sequential([xpnet.layers.Dense(1, kernel_initializer="zeros")], backend="cupy")
model.compile(xpnet.optimizers.SGD(0.25), "mse")
print(model.train_on_batch(np.float32([[1]]), np.float32([4])), model.predict([[1.0]]).item())
print(model.backend.name, emulator.computer.counts["replay"])
"""
# Every Python that starts imports this, so the child has the fault too.
BREAK = """
import emulator
emulator.install()
emulator.computer.switched_on = True
from xpnet.compiler.cuda import plan
whole = plan.Wave.source.fget
plan.Wave.source = property(lambda wave: whole(wave).replace("  await_previous_kernel();", {!r}))
"""


def train(tmp_path, startup=None):
    environment = emulated() | {"XPNET_CACHE": str(tmp_path / "cache")}
    if startup:
        (tmp_path / "sitecustomize.py").write_text(startup)
        environment["PYTHONPATH"] = f"{tmp_path}:{environment['PYTHONPATH']}"
    done = subprocess.run([sys.executable, "-c", TRAIN], env=environment, capture_output=True)
    # The loss is 4 squared, and each of the two weights then moves by 0.25 * 2 * 4.
    assert done.stdout.split()[:3] == [b"16.0", b"4.0", b"cupy"], done.stderr.decode()
    return int(done.stdout.split()[3]), done.stderr.decode()


def test_the_default_compiles_after_a_child_has_run_the_test(computer, tmp_path):
    assert train(tmp_path) == (2, "")
    assert [path.read_text() for path in tmp_path.glob("cache/*/*.json")] == ['{"fault": ""}']


def test_an_illegal_address_spoils_only_the_child(computer, tmp_path):
    replays, said = train(tmp_path, BREAK.format("*(volatile int*)8 = 0;"))
    assert not replays
    assert "xpnet interprets" in said and "outside every allocation" in said


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("print('The GPU is open.', flush=True); os.abort()", "ended with status -6"),
        ("print('The GPU is open.'); sys.exit('Last words')", "status 1 ('Last words')"),
        ("print('The GPU is open.', flush=True); time.sleep(99)", "did not end within 1 seconds"),
        ("sys.exit('The GPU is taken.')", None),
    ],
)
def test_a_child_that_crashes_or_hangs_or_cannot_start(
    computer, gpu, code, fault, monkeypatch, tmp_path
):
    selftest_cache, python = require("xpnet.compiler.cuda.selftest_cache"), tmp_path / "python"
    python.write_text(f"#!{sys.executable} -S\nimport os, sys, time\n{code}")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(selftest_cache, "_SECONDS", 1 if "sleep" in code else 60)
    found = selftest_cache._test_in_a_child(gpu)
    assert found is None if fault is None else fault in found
