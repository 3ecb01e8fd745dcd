"""The compiled training step, which one fit after another borrows.

Tracing and compiling take longer than a whole fit on a small table. So a step bakes in only its
`Design`. Weights, rates and even the batch size are Variables, which each fit fills.
"""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xpnet import random
from xpnet.backends import Array, Backend, to_numpy
from xpnet.compiled import FunctionCache
from xpnet.graph.program import Rows
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec
from xpnet.graph.variable import Variable
from xpnet.measures.tallies import Host
from xpnet.sklearn.network import ENDINGS, HIDDEN, logits
from xpnet.transforms import value_and_grad

_MOST_IDLE = 16
_MOST_IDLE_BYTES = 2**28
_SETTINGS = ("rate", "alpha", "momentum", "lookahead", "beta_1", "beta_2", "epsilon", "dropout")


class Design(NamedTuple):
    """What takes a program of its own. `capacity` is the most rows that a batch can have."""

    units: tuple[int, ...]
    hidden: str
    ending: str
    solver: str
    drops: bool
    capacity: int
    stored: np.dtype[np.floating]  # That of x, which is cast a batch at a time and never copied.
    dtype: np.dtype[np.floating]
    backend: Backend


class Step:
    """One update by scikit-learn's equations, from a batch of `x`, `y` and row weights."""

    def __init__(self, design: Design) -> None:
        self.design = design
        shapes = [s for pair in itertools.pairwise(design.units) for s in (pair, pair[1:])]
        self.weights = [self._zeros(shape) for shape in shapes]
        count = 2 if design.solver == "adam" else 1
        self._slots = [[self._zeros(shape) for _ in range(count)] for shape in shapes]
        self._settings = {name: self._zeros() for name in _SETTINGS}
        self._updates, self._rows, self._batch, self._done = (
            self._zeros(dtype="int32") for _ in range(4)
        )
        self.stream = random.Stream(0, design.backend)
        self.state = [self._updates, *itertools.chain(*self._slots)]
        self.nbytes = design.dtype.itemsize * sum(
            np.prod(v.shape, dtype=int) for v in self.weights + self.state
        )
        specs = [
            Spec((design.capacity, design.units[0]), design.stored),
            Spec((design.capacity, design.units[-1]), design.dtype),
            Spec((design.capacity,), design.dtype),
        ]
        self.program = FunctionCache().compile("step", self._step, specs, design.backend).program

    def set(self, **settings: float) -> None:
        """Change hyperparameters."""
        for name, value in settings.items():
            self._settings[name].assign(value)

    def begin(self, rows: int, batch: int) -> None:
        """Start on epochs of `rows` rows. The step ignores whatever pads a batch."""
        self._rows.assign(rows)
        self._batch.assign(batch)
        self._done.assign(0)

    def run(self, columns: Sequence[Array], batches: Rows) -> Host:
        """Take a step for each row of `batches`, and return its loss times its number of rows."""
        return to_numpy(self.program.sweep(columns, batches)[0])

    def _zeros(self, shape: tuple[int, ...] = (), dtype: str | None = None) -> Variable:
        return Variable(np.zeros(shape, dtype or self.design.dtype), backend=self.design.backend)

    def _step(self, x: Array, y: Array, shares: Array) -> Array:
        xp, design = array_namespace(x), self.design
        x = xp.astype(x, design.dtype)
        known = {name: variable.value for name, variable in self._settings.items()}
        rows = xp.minimum(self._batch.value, self._rows.value - self._done.value)
        done = self._done.value + rows
        self._done.assign(xp.where(done < self._rows.value, done, 0))
        shares = xp.where(xp.arange(design.capacity, dtype=xp.int32) < rows, shares, 0)
        total = xp.sum(shares)
        scale = xp.where(total > 0, 1 / total, 0)

        def hidden(z: Array) -> Array:
            z = HIDDEN[design.hidden](z)
            if not design.drops:
                return z
            with self.stream.active():
                kept = xp.astype(random.uniform(z.shape), z.dtype) >= known["dropout"]
            return xp.where(kept, z * (1 / (1 - known["dropout"])), 0)

        def data_loss(weights: Sequence[Array]) -> Array:
            losses = ENDINGS[design.ending].loss(y, logits(x, weights, hidden))
            return xp.sum(losses * (shares * scale)[:, None])

        weights = [variable.value for variable in self.weights]
        loss, gradients = value_and_grad(data_loss)(weights)
        if design.ending == "identity":  # scikit-learn reports the outputs' mean, but sums them.
            loss = loss / design.units[-1]
        decay = known["alpha"] * scale
        for i in range(0, len(weights), 2):
            loss = loss + 0.5 * decay * xp.sum(weights[i] * weights[i])
            gradients[i] = gradients[i] + decay * weights[i]
        self._updates.assign(self._updates.value + 1)
        known["step"] = xp.astype(self._updates.value, design.dtype)
        update = _adam if design.solver == "adam" else _sgd
        for weight, gradient, slots in zip(self.weights, gradients, self._slots, strict=True):
            weight.assign(weight.value + update(gradient, slots, known))
        return loss * xp.astype(rows, design.dtype)


def _sgd(gradient: Array, slots: Sequence[Variable], known: Mapping[str, Array]) -> Array:
    """Unlike in `optimizers.SGD`, the rate is inside the velocity. `lookahead` is 1 or 0."""
    (velocity,), push = slots, known["rate"] * gradient
    velocity.assign(known["momentum"] * velocity.value - push)
    ahead = known["momentum"] * velocity.value - push
    return array_namespace(push).where(known["lookahead"] > 0, ahead, velocity.value)


def _adam(gradient: Array, slots: Sequence[Variable], known: Mapping[str, Array]) -> Array:
    """Unlike in `optimizers.Adam`, epsilon is added before bias correction."""
    xp, (mean, square) = array_namespace(gradient), slots
    beta_1, beta_2, step = known["beta_1"], known["beta_2"], known["step"]
    mean.assign(beta_1 * mean.value + (1 - beta_1) * gradient)
    square.assign(beta_2 * square.value + (1 - beta_2) * gradient * gradient)
    rate = known["rate"] * xp.sqrt(1 - beta_2**step) / (1 - beta_1**step)
    return -rate * mean.value / (xp.sqrt(square.value) + known["epsilon"])


_idle: list[Step] = []
_lock = threading.Lock()


@contextlib.contextmanager
def borrowed(design: Design) -> Iterator[Step]:
    """Lend a step that no other thread is using. The most recently used ones are kept."""
    with _lock:
        step = next((step for step in _idle if step.design == design), None)
        if step:
            _idle.remove(step)
    step = step or Step(design)
    try:
        yield step
    finally:
        with _lock:
            _idle.append(step)
            while len(_idle) > _MOST_IDLE or sum(s.nbytes for s in _idle) > _MOST_IDLE_BYTES:
                del _idle[0]
