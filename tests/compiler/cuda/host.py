"""The CUDA engine on NumPy arrays: the same plans and source, compiled by g++ under shim.h.

Every global access is checked against its own buffer's bounds and alignment. The arena and shared
memory start as NaN, and steps alternate the order of blocks and threads, to expose races.
"""

import contextlib
import ctypes
import functools
import itertools
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from lacking import give_up
from xpnet.compiler.cuda import cublas
from xpnet.compiler.cuda.code import THREADS
from xpnet.compiler.cuda.exchange import Exchange
from xpnet.compiler.cuda.plan import Wave
from xpnet.compiler.cuda.program import CudaProgram
from xpnet.compiler.cuda.tasks import Target

HERE = Path(__file__).parent
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fno-strict-aliasing"]
_one_launch = threading.Lock()
_orders = itertools.cycle([False, True])


def build(source, *options):
    """Compile C++ and load it."""
    if sys.platform != "linux":
        pytest.skip("the host's stand-in for a GPU needs Linux's ucontext and dynamic linking")
    if not shutil.which("g++"):
        give_up("needs g++")
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/kernels.so"
        command = ["g++", *FLAGS, *options, f"-I{HERE}", "-xc++", "-", "-o", output]
        result = subprocess.run(command, input=source, text=True, capture_output=True)
        assert not result.returncode, result.stderr[:5000]
        return ctypes.CDLL(output, ctypes.RTLD_LOCAL if "shim.h" in source else ctypes.RTLD_GLOBAL)


@functools.cache
def _shim():
    shim = build('#include "shim.cpp"', "-O2", "-U_FORTIFY_SOURCE")
    shim.launch.restype = ctypes.c_char_p
    return shim


def compile_waves(waves):
    """Return each wave's entry point. Waves with equal preludes share one copy of it."""
    _shim()
    by_prelude, names = {}, {}
    for wave in waves:
        if wave.source not in names:
            names[wave.source] = name = f"wave{len(names)}"
            words = [
                "(u64*)w[0]",
                "w[1]",
                *(f"Word{{w[{i + 2}]}}" for i in range(len(wave.buffers))),
            ]
            by_prelude.setdefault(wave.prelude, []).append(
                wave.body.replace('extern "C"', "static").replace(" wave(", f" {name}_body(")
                + f'extern "C" void {name}(const u64* w) {{ {name}_body({", ".join(words)}); }}\n'
            )
    source = '#include "shim.h"\n'
    for number, (prelude, bodies) in enumerate(by_prelude.items()):
        source += f"namespace prelude{number} {{\n{prelude}{''.join(bodies)}}}\n"
    library = build(source, "-Og", "-fvisibility-inlines-hidden")
    return {source: getattr(library, name) for source, name in names.items()}


def launch(function, arguments, blocks, shared_bytes, backwards):
    assert THREADS == 256
    words = (ctypes.c_uint64 * len(arguments))(*arguments)
    with _one_launch:
        failure = _shim().launch(function, words, blocks, shared_bytes, backwards)
    assert not failure, failure.decode()


def _matrices(view, addresses):
    """Read a view as the library is told to: packed, and perhaps transposed."""
    *batch, rows, columns = view.shape
    memory = (ctypes.c_char * view.buffer.nbytes).from_address(addresses[view.buffer])
    if cublas.transposed(view):
        return np.ndarray((*batch, columns, rows), view.buffer.dtype, memory).mT
    return np.ndarray(view.shape, view.buffer.dtype, memory)


class HostDevice:
    """Stands in for `xpnet.compiler.cuda.device.Device`."""

    def __init__(self, target):
        self.target = target
        self._lock = threading.Lock()
        self._kernels, self._memory = {}, []

    @contextlib.contextmanager
    def turn(self, wait=False):
        with self._lock:
            yield

    def keep(self, arrays):
        arrays[0][...] = 0xFF
        self._memory += arrays

    def address(self, array):
        return array.ctypes.data if array.flags.c_contiguous and array.dtype.isnative else 0

    def new_frame(self, words):
        return np.zeros(words, np.uint64)

    def write_frame(self, frame, words):
        frame[:] = words

    def stream_batches(self, columns, rows):
        for first in range(0, len(rows), 3):
            chunk = rows[first : first + 3]
            native = (c[chunk.ravel()].astype(c.dtype.newbyteorder("="), "C") for c in columns)
            yield len(chunk), list(native)

    def load(self, launches):
        self._kernels |= compile_waves([each for each in launches if isinstance(each, Wave)])

    def capture(self, launches, addresses, frame, steps):
        def replay():
            for step in range(steps):
                backwards = next(_orders)
                for each in launches:
                    if isinstance(each, Wave):
                        words = [frame.ctypes.data, step, *(addresses[b] for b in each.buffers)]
                        kernel = self._kernels[each.source]
                        launch(kernel, words, each.blocks, each.shared_bytes, backwards)
                    elif isinstance(each, Exchange):
                        each.launch(None, addresses, 0)
                    else:
                        left, right, result = (
                            _matrices(view, addresses)
                            for view in (each.left, each.right, each.result)
                        )
                        np.matmul(left, right, out=result)

        return replay


class HostProgram(CudaProgram):
    def __init__(self, graph, backend, tf32=False):
        self._target = Target(processors=8, tf32=tf32)
        super().__init__(graph, backend)

    def _open_device(self):
        return HostDevice(self._target)
