"""Every buffer is put against a page that cannot be touched, so any overrun ends the process."""

import ctypes
import functools
import math
import mmap
import os
import subprocess
import sys

import numpy as np
import pytest

import random_graphs
import xpnet
from benchmarks import with_xpnet, workloads

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")


def guarded(shape, dtype, *, at_end):
    size, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    memory[:] = 0xFF  # NaN, so that reading what was never written shows too.
    for start in (0, page + inner):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    return np.ndarray(shape, dtype, memory, page + (inner - size if at_end else 0))


def guard_everything(at_end):
    from xpnet.backends import base
    from xpnet.compiler.cpu import blocks, executable, workspace
    from xpnet.compiler.kernels import Storage
    from xpnet.compiler.memory import Arena

    allocate = functools.partial(guarded, at_end=at_end)
    base.aligned_empty = workspace.aligned_empty = blocks.aligned_empty = allocate
    run, sweep = executable.Executable.run, executable.Executable.sweep

    def copy(array):
        result = allocate(array.shape, array.dtype)
        result[...] = array
        return result

    def plan_apart(steps, alignment):
        """Leave the arena empty, and reach each buffer by its distance from address 0."""
        buffers = {b for step in steps for b in step if b.storage is Storage.ARENA}
        kept.extend(arrays := [allocate((b.size,), b.dtype) for b in buffers])
        return Arena({b: a.ctypes.data for b, a in zip(buffers, arrays, strict=True)}, 0)

    kept, address = [], workspace.address
    workspace.plan_memory = plan_apart
    # The block is then the scratch memory alone, and of its exact size.
    workspace.Lane.divide, workspace._OWN_BYTES = lambda lane, start: (0, start), math.inf
    workspace.address = lambda array: address(array) if array.size else 0
    executable.Executable.run = lambda self, *inputs: run(self, *map(copy, inputs))
    executable.Executable.sweep = lambda self, inputs, steps: sweep(
        self, [*map(copy, inputs)], steps
    )


def convolution_and_gradients(x, kernel):
    def total(both):
        return xpnet.array_namespace(x).sum(
            xpnet.ops.conv(*both, padding="same", groups=x.shape[-1] // kernel.shape[-2]) ** 2
        )

    return xpnet.grad(total)((x, kernel))


def exercise(at_end):
    guard_everything(at_end)
    compiled = functools.partial(xpnet.jit, compile=True)
    for seed in range(200, 212):
        random_graphs.check(seed, compiled, xpnet.get_backend("numpy"), large=seed % 6 == 0)
    for x, kernel in [
        ((9, 9, 10, 37), (3, 3, 37, 70)),
        ((2, 7, 9, 19), (3, 3, 1, 19)),
        ((1, 21, 43, 17), (3, 3, 17, 35)),
        ((1, 3, 37, 3), (3, 3, 3, 19)),
    ]:
        x, kernel = np.ones(x, np.float32), np.ones(kernel, np.float32)
        assert all(
            np.isfinite(each).all() for each in compiled(convolution_and_gradients)(x, kernel)
        )
    for rows, depth, columns in [(5, 3, 2), (21, 37, 35), (131, 17, 49)]:
        a, b = np.ones((rows, depth), np.float32), np.ones((depth, columns), np.float32)
        products = compiled(lambda a, b, a_t, b_t: (a @ b, a_t.T @ b_t.T + b[0] - 1))
        assert all((each == depth).all() for each in products(a, b, a.T.copy(), b.T.copy()))
    tall, stack = np.ones((1103, 37), np.float32), np.ones((19, 2, 5, 3), np.float32)
    assert (compiled(lambda x: x.T @ x)(tall) == 1103).all()
    assert (compiled(lambda x: x @ x.mT @ x)(stack) == 15).all()
    for name in ("tiny_mlp", "simple_cnn"):
        model = with_xpnet.build(workloads.WORKLOADS[name], "numpy", jit=True)
        model.fit(*workloads.make_data(workloads.WORKLOADS[name], 14), batch_size=7, verbose=0)


@pytest.mark.parametrize("at_end", [True, False], ids=["past-the-end", "before-the-start"])
def test_generated_code_stays_inside_its_buffers(instruction_set, monkeypatch, request, at_end):
    monkeypatch.syspath_prepend(request.path.parent)
    script = f"import test_bounds; test_bounds.exercise({at_end})"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
