"""What reaches CUDA: graphs, launches, and how large a batch is."""

import re

import numpy as np
import pytest

import xpnet
from numerics import sample
from xpnet import layers
from xpnet.backends import to_numpy
from xpnet.backends.gpu import CupyBackend
from xpnet.compiler.cuda import driver
from xpnet.compiler.cuda.plan import plan
from xpnet.compiler.cuda.program import CudaProgram
from xpnet.errors import CompileError, DeviceMemoryError
from xpnet.graph.program import Program
from xpnet.graph.tracing import Spec, trace

X = sample((600, 512))
ROWS = np.random.default_rng(0).integers(600, size=(21, 256))


def centring(rows):
    def centre(x):
        xp = xpnet.array_namespace(x)
        return xp.exp(x) - xp.mean(xp.exp(x), axis=0)

    return trace(centre, [Spec((rows, 512), np.dtype("float32"))]).graph


def sweep(backend):
    """Check 21 steps, and return how many launches each has."""
    program = CudaProgram(centring(256), backend)
    (centred,) = program.sweep([backend.asarray(X)], ROWS)
    expected = np.exp(X[ROWS]) - np.exp(X[ROWS]).mean(axis=1, keepdims=True)
    np.testing.assert_allclose(to_numpy(centred), expected, atol=1e-4)
    return len(program._gathering.plan.launches)


def test_steps_are_replayed_in_graphs_of_several_and_do_not_overlap(computer, gpu):
    computer.counts.clear()
    launches = sweep(gpu)
    assert launches > 1
    # Graphs of 16, 4 and 1 steps. The only other launches give each its addresses.
    assert [computer.counts[kind] for kind in ("replay", "launch")] == [3, 3]
    assert (computer.counts["node"], computer.counts["overlapped launch"]) == (21 * launches, 0)


def test_graphs_can_be_turned_off(computer, gpu, monkeypatch):
    monkeypatch.setenv("XPNET_CUDA_GRAPHS", "0")
    computer.counts.clear()
    launches = sweep(gpu)
    assert (computer.counts["replay"], computer.counts["launch"]) == (0, 21 * launches + 3)


def test_overlap_can_be_turned_on_where_the_card_has_it(computer, gpu, last_gpu, monkeypatch):
    monkeypatch.setenv("XPNET_CUDA_OVERLAP", "1")
    sweep(last_gpu)
    assert not computer.counts["overlapped launch"]
    launches = sweep(gpu)
    assert computer.counts["overlapped launch"] == 21 * launches - 3  # But for each graph's first.


def test_a_misspelt_switch_is_refused(gpu, monkeypatch):
    monkeypatch.setenv("XPNET_CUDA_GRAPHS", "maybe")
    with pytest.raises(ValueError, match=r"XPNET_CUDA_GRAPHS, 'maybe'. Choose from 0, 1"):
        xpnet.jit(lambda x: x + 1)(gpu.asarray(X))


def test_a_function_of_many_arrays(gpu):
    """Their addresses take several launches to write."""
    arrays = [np.full(3, n, "float32") for n in range(37)]
    results = xpnet.jit(lambda xs: [x * 2 for x in xs])(list(map(gpu.asarray, arrays)))
    np.testing.assert_array_equal(to_numpy(results), 2 * np.stack(arrays))


def test_a_refused_launch_raises(gpu, cupy):
    kernel = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle").kernel
    with pytest.raises(CompileError, match="CUDA error 1"):
        driver.launch(kernel.ptr, [], blocks=1, threads=2048, stream=0)


def test_a_step_too_large_for_memory_names_a_batch_size_that_fits(gpu, cupy, monkeypatch):
    free, rows = 2**30, 2**30
    monkeypatch.setattr(CupyBackend, "free_bytes", lambda self: free)
    program = CudaProgram(centring(rows), gpu)
    with pytest.raises(DeviceMemoryError, match=r"about [\d,]+ MiB.* 1,024 MiB is free") as caught:
        program(cupy.broadcast_to(cupy.float32(0) * cupy.ones(1, "float32"), (rows, 512)))
    size = int(re.search(r"batch_size=(\d+)", str(caught.value))[1])
    arena = plan(centring(size), program._device.target).arena.nbytes
    assert free / 8 < arena + 2 * size * 512 * 4 <= free


def batches_of(monkeypatch, work):
    """Return the batch sizes that programs run on."""
    sizes, guarded = set(), Program._guarded

    def spy(self, method, *arguments):
        if method.__name__ in ("_sweep", "_place_and_run"):
            sizes.add(self.graph.inputs[0].shape[0])
        return guarded(self, method, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Program, "_guarded", spy)
        work()
    return sizes


@pytest.mark.parametrize("jit", ["auto", False])
@pytest.mark.parametrize(
    ("shape", "rows", "batch"), [((224, 224, 3), 40, 32), ((8, 8, 1), 2100, 2048)]
)
def test_prediction_and_validation_take_batches_for_a_gpu(
    gpu, jit, shape, rows, batch, monkeypatch
):
    stack = [xpnet.Input(shape), layers.Cropping2D(shape[0] // 2 - 1), layers.Flatten()]
    model = xpnet.Sequential([*stack, layers.Dense(2)], backend=gpu)
    model.compile("sgd", "crossentropy", jit=jit)
    x, y = sample((rows, *shape)), np.arange(rows) % 2

    def work():
        model.predict(x)
        model.fit(x[:3], y[:3], batch_size=3, validation_data=(x, y), verbose=0)

    assert batches_of(monkeypatch, work) == {3, batch}


@pytest.mark.parametrize("jit", ["auto", False])
def test_a_batch_shrinks_to_the_memory_that_is_free(gpu, jit, monkeypatch):
    """A row is 4 numbers, and 2,000 inside the network."""
    monkeypatch.setattr(CupyBackend, "free_bytes", lambda self: 2**24)
    stack = [xpnet.Input((4,)), layers.Dense(2000, "tanh"), layers.Dense(8)]
    model = xpnet.Sequential(stack, backend=gpu)
    model.compile("sgd", "mse", jit=jit)
    x, (first, _, second, _) = sample((2048, 4)), model.get_weights()
    (size,) = batches_of(monkeypatch, lambda: model.predict(x))
    assert 64 <= size <= 2**22 // (2000 * 4)
    np.testing.assert_allclose(model.predict(x), np.tanh(x @ first) @ second, atol=1e-5)
