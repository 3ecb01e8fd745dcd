import numpy as np
import pytest

import xpnet
from xpnet.backends import NUMPY, to_numpy
from xpnet.compiler.cuda.program import CudaProgram
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import Spec, trace


class Engine:
    """The CUDA compiler on one GPU."""

    def __init__(self, backend):
        self.backend = backend

    def build(self, graph, tf32=False):
        return CudaProgram(graph, self.backend.with_tf32() if tf32 else self.backend)

    def check(self, function, *arrays, tolerance=1e-5, tf32=False):
        """Require `function(xp, *arrays)` to give what the interpreter does, twice over.

        The emulator runs each kernel's blocks and threads in the opposite order the second time.
        """
        specs = [Spec.of(array) for array in arrays]
        graph = trace(lambda *xs: function(xpnet.array_namespace(), *xs), specs).graph
        program = self.build(graph, tf32)
        first, second = ([to_numpy(y) for y in program(*arrays)] for _ in range(2))
        for number, expected in enumerate(Interpreter(graph, NUMPY)(*arrays)):
            label = f"output {number}: {graph.outputs[number]}"
            np.testing.assert_array_equal(first[number], second[number], label, strict=True)
            if expected.dtype.kind == "f":
                scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
                error = tolerance if expected.dtype == np.float32 else 1e-13
                np.testing.assert_allclose(
                    first[number], expected, 0, error * scale, err_msg=label, strict=True
                )
            else:
                np.testing.assert_array_equal(first[number], expected, label, strict=True)
        return program


@pytest.fixture
def checked_accesses(gpu, monkeypatch):
    """Make a kernel fail if it reaches past a buffer into its neighbour in the arena."""
    from xpnet.compiler.cuda import device

    monkeypatch.setattr(device, "OPTIONS", (*device.OPTIONS, "-DCHECK_ACCESSES"))


@pytest.fixture
def engine(gpu, checked_accesses):
    return Engine(gpu)


@pytest.fixture
def last_engine(last_gpu, checked_accesses):
    return Engine(last_gpu)
