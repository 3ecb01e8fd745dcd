"""A short computation that uses each kind of kernel, on a GPU and with NumPy, to compare them."""

import numpy as np

from xpnet.backends import NUMPY, Array, Backend, to_numpy
from xpnet.backends.gpu import CupyBackend
from xpnet.compiler.cuda.program import CudaProgram
from xpnet.graph import recording
from xpnet.graph.gradients import backpropagate
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph
from xpnet.graph.primitives import Primitive, Window
from xpnet.graph.program import Program
from xpnet.graph.scanning import traced_scan
from xpnet.graph.tracer import array_namespace, emit
from xpnet.graph.tracing import Spec, trace_once
from xpnet.graph.variable import Variable

_ROWS, _BATCH, _SIDE, _CHANNELS, _FILTERS, _IDS = 24, 8, 16, 16, 64, 9
_STEPS = 5  # One graph of four steps, and one of a single step.
_TIMES = 4  # The steps of a loop.
_LARGE = 1024  # The side of a product that goes to cuBLASLt.
_WEIGHTS = {
    "a scale": (_CHANNELS,),
    "a convolution": (2, 2, _CHANNELS, _FILTERS),
    "an embedding": (_IDS, _FILTERS),
    "a dense layer": (_FILTERS, 10),
}
_OUT_OF_MEMORY = 2  # The status of both the runtime and the driver.
_TOLERANCE, _TF32_TOLERANCE = 1e-4, 1e-2  # As shares of a result's largest element.


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _halve(op: Primitive, x: Array, *weights: Array) -> Array:
    """Convolve or pool with a window of 2 by 2 and a stride of 2."""
    batch, height, width, _ = x.shape
    shape = (batch, height // 2, width // 2, [x, *weights][-1].shape[-1])
    return emit(op, [x, *weights], shape, x.dtype, (Window(2, 2),) * 2)


class SampleWorkload:
    """Five steps of training a small network, and then two large products."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._weights = [Variable(_normal(*s) / 4, backend=backend) for s in _WEIGHTS.values()]
        ids = np.random.default_rng(0).geometric(0.5, (_ROWS, 40)) % _IDS
        self._columns = [_normal(_ROWS, 2 * _SIDE, 2 * _SIDE, _CHANNELS), ids]
        self._matrix = _normal(_LARGE, _LARGE)

    def graphs(self) -> tuple[Graph, Graph]:
        batch = [Spec.of(column[:_BATCH]) for column in self._columns]
        step = trace_once(self._step, batch, self._backend)
        return step.graph, trace_once(self._products, [Spec.of(self._matrix)], self._backend).graph

    def results(self, engine: type[Program]) -> dict[str, Array]:
        step, products = (engine(graph, self._backend) for graph in self.graphs())
        rows = np.random.default_rng(0).integers(_ROWS, size=(_STEPS, _BATCH))
        before = [weight.numpy() for weight in self._weights]
        (losses,) = step.sweep(list(map(self._backend.asarray, self._columns)), rows)
        found = {"the losses of a few steps": to_numpy(losses)}
        for name, weight, old in zip(_WEIGHTS, self._weights, before, strict=True):
            found[f"the gradient of {name}"] = weight.numpy() - old
        square, long = map(to_numpy, products(self._matrix))
        return found | {"cuBLASLt's product": square, "a product of many terms": long}

    def _step(self, images: Array, ids: Array) -> Array:
        xp = array_namespace(images)
        scale, kernel, table, dense = weights = [weight.value for weight in self._weights]
        # The maximum comes first, since a product's rounding could change which value wins.
        pooled = _halve(Primitive.MAX_POOL, images * scale)
        seen = _halve(Primitive.SUM_POOL, xp.tanh(_halve(Primitive.CONV, pooled, kernel) / 4))
        words = xp.reshape(xp.take(table, xp.reshape(ids, (-1,)), axis=0), (*ids.shape, -1))
        words = xp.mean(xp.reshape(words, (_BATCH, _TIMES, -1, _FILTERS)), axis=2)
        (state,), _ = traced_scan(
            words.state,
            lambda carries, xs: ([xp.tanh(carries[0] + xs[0])], []),
            [xp.mean(seen, axis=(1, 2))],
            [xp.permute_dims(words, (1, 0, 2))],
            (_TIMES, False, False),
        )
        logits = state @ dense
        shifted = logits - xp.max(logits, axis=1, keepdims=True)
        loss = xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - shifted[:, 0])
        for weight, gradient in zip(self._weights, backpropagate(loss, weights), strict=True):
            weight.assign(weight.value - gradient / 8)
        return loss

    def _products(self, matrix: Array) -> tuple[Array, Array]:
        xp = array_namespace(matrix)
        long = xp.reshape(matrix, (32, -1)) @ xp.reshape(matrix, (-1, 32))
        return xp.sum(xp.abs(matrix @ matrix), axis=0), long


def find_fault(backend: CupyBackend) -> str | None:
    """Say what compiled code gets wrong on this GPU, if anything. Lack of memory raises."""
    with recording.recording(None):
        expected = SampleWorkload(NUMPY).results(Interpreter)
        try:
            found = SampleWorkload(backend).results(CudaProgram)
        except Exception as error:  # CuPy's compiler and CUDA have classes of their own.
            if isinstance(error, MemoryError) or getattr(error, "status", 0) == _OUT_OF_MEMORY:
                raise MemoryError from error
            return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    tolerance = _TF32_TOLERANCE if backend.tf32 else _TOLERANCE
    for name, wanted in expected.items():
        share = np.abs(found[name] - wanted).max() / np.abs(wanted).max()
        if not share <= tolerance:
            return f"{name} came out wrong, by {share:.2g} of NumPy's result"
    return None
