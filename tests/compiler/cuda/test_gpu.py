"""Streams, memory, precision and other libraries' arrays, mostly at a real GPU's sizes."""

import contextlib
import functools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads
from benchmarks.workloads import WORKLOADS
from numerics import sample
from xpnet import layers, ops
from xpnet.errors import DeviceMemoryError

compiled = functools.partial(xpnet.jit, compile=True)
build = functools.partial(with_xpnet.build, jit=True)


@contextlib.contextmanager
def room_for(cupy, megabytes):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + megabytes * 2**20)
    try:
        yield
    finally:
        pool.set_limit(0)


def trained(name, backend, x, y):
    xpnet.seed(0)
    model = build(WORKLOADS[name], backend)
    model.fit(x, y, epochs=2, batch_size=WORKLOADS[name].batch_size, verbose=0)
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.large
def test_training_repeats_bit_for_bit(gpu, name):
    x, y = workloads.make_data(WORKLOADS[name], 20 * WORKLOADS[name].batch_size)
    np.testing.assert_array_equal(trained(name, gpu, x, y), trained(name, gpu, x, y))


@pytest.mark.large
def test_data_that_does_not_fit_streams_to_the_same_weights(gpu, cupy):
    x, y = workloads.make_data(WORKLOADS["fashion_mlp"], 60_000)
    expected = trained("fashion_mlp", gpu, x, y)
    with room_for(cupy, 100):
        assert gpu.resident(x) is x
        np.testing.assert_array_equal(trained("fashion_mlp", gpu, x, y), expected)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.large
def test_running_out_of_memory_names_a_batch_size_that_fits(gpu, cupy, jit):
    stack = [xpnet.Input((32, 32, 1)), layers.Conv2D(64, 3), layers.GlobalAveragePooling2D()]
    model = xpnet.Sequential([*stack, layers.Dense(3)], backend=gpu)
    model.compile("sgd", "crossentropy", jit=jit)
    x, y, before = sample((4096, 32, 32, 1)), np.arange(4096) % 3, model.get_weights()
    with room_for(cupy, 200):
        with pytest.raises(DeviceMemoryError, match=r"about [\d,]+ MiB") as caught:
            model.fit(x, y, epochs=1, batch_size=4096, verbose=0)
        for old, new in zip(before, model.get_weights(), strict=True):
            np.testing.assert_array_equal(old, new)
        size = int(re.search(r"batch_size=(\d+)", str(caught.value))[1])
        assert np.isfinite(model.fit(x, y, epochs=1, batch_size=size, verbose=0).history["loss"][0])


@pytest.mark.parametrize("size", [8, 512, 2048])
def test_float32_is_exact_unless_tf32_is_asked_for(gpu, size):
    def product(backend):
        identity = xpnet.Variable(np.eye(size, dtype="float32"), backend=backend)
        return compiled(lambda x: x @ identity.value)(np.full((size, size), 2049, "float32"))

    assert (product(gpu) == 2049).all()
    assert np.unique(abs(product(gpu.with_tf32()) - 2049)).tolist() == [0 if size == 8 else 1]


def test_tf32_convolutions_are_close(gpu):
    x, kernel = sample((32, 16, 16, 32)), sample((3, 3, 32, 64))
    weights, expected = xpnet.Variable(kernel, backend=gpu.with_tf32()), ops.conv(x, kernel)
    error = compiled(lambda x: ops.conv(x, weights.value))(x) - expected
    assert 1e-5 < np.linalg.norm(error) / np.linalg.norm(expected) < 1e-3


@pytest.mark.large
def test_work_follows_the_callers_stream(gpu, cupy):
    double = compiled(lambda x: x * 2)
    x, busy = cupy.zeros(1000, "float32"), cupy.ones((4096, 4096), "float32")
    double(x).get()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(10):
            product = busy @ busy
        x[...] = product[0, :1000]
        assert (double(x).get() == 8192).all()


@pytest.mark.large
def test_threads_with_streams_of_their_own_share_a_program(gpu, cupy):
    centre = compiled(lambda x: x - xpnet.array_namespace(x).max(x * 2))

    def work(value):
        with cupy.cuda.Stream(non_blocking=True):
            results = [centre(cupy.full(2**22, value, "float32")) for _ in range(20)]
            return all(bool((y == -value).all()) for y in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))


def test_calls_on_two_streams_take_effect_in_order(gpu, cupy):
    count = xpnet.Variable(0.0, backend=gpu)

    @compiled
    def step():
        count.assign(count + 1)
        return count.value

    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    assert step().get() == 1
    with first:
        earlier = step()
    with second:
        assert step().get() == 3
    with first:
        assert earlier.get() == 2


class Foreign:
    """An array of some other library, known only through DLPack."""

    def __init__(self, array):
        self.shape, self.dtype = array.shape, array.dtype
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_are_not_copied(gpu, cupy):
    x = cupy.ones((5, 3), "float32")
    assert gpu.resident(Foreign(x)).data.ptr == x.data.ptr


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.large
def test_fit_reads_device_arrays_in_place(gpu, cupy, library):
    x, y = cupy.ones((400_000, 784), "float32"), np.arange(400_000) % 10
    if library == "torch":
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
        x = torch.from_dlpack(x)
    model = build(WORKLOADS["tiny_mlp"], gpu)
    with room_for(cupy, 600):  # Half the size of x.
        assert np.isfinite(model.fit(x, y, epochs=1, verbose=0).history["loss"][0])


@pytest.mark.large
def test_arrays_of_more_than_two_billion_elements(gpu, cupy):
    x = cupy.zeros((2**21 + 1, 1024), "uint8")
    x[-1, -1] = 7
    last = compiled(lambda x: xpnet.array_namespace(x).max(x + 1, axis=0))(x)
    assert last.get().tolist() == [1] * 1023 + [8]


def test_closing_a_model_frees_its_arena(gpu, cupy):
    model = build(WORKLOADS["convnet"], gpu)
    x, y = workloads.make_data(WORKLOADS["convnet"], 128)
    model.fit(x, y, epochs=1, batch_size=128, verbose=0)
    used = cupy.get_default_memory_pool().used_bytes()
    model.close()
    assert cupy.get_default_memory_pool().used_bytes() < used - 10 * 2**20


def test_the_last_gpu_can_be_chosen(gpu, cupy):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    model = build(WORKLOADS["tiny_mlp"], xpnet.get_backend(f"cupy:{last}", fallback=False))
    x, y = workloads.make_data(WORKLOADS["tiny_mlp"], 640)
    losses = model.fit(x, y, epochs=2, verbose=0).history["loss"]
    assert losses[1] < 0.98 * losses[0]
    assert {weight.storage.device.id for weight in model.weights} == {last}
    assert cupy.cuda.runtime.getDevice() == gpu.device.id
