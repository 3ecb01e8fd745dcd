"""The compiled training step, which one fit after another borrows.

Tracing and compiling take longer than a whole fit on a small table. So a step bakes in only its
`StepConfig`. Weights, rates and even the batch size are Variables, which each fit fills.
"""

import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xpnet import random
from xpnet.backends import Array, Backend
from xpnet.compiled import FunctionCache
from xpnet.graph import masking
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec
from xpnet.graph.variable import Variable
from xpnet.optimizers.algorithms import adam_update, momentum_update
from xpnet.sklearn.network import HIDDEN_ACTIVATIONS, OUTPUTS, logits
from xpnet.transforms import value_and_grad

_MOST_IDLE = 16
_MOST_IDLE_BYTES = 2**28


class StepConfig(NamedTuple):
    """All that is compiled into a step. Fits with equal configs can use the same one."""

    units: tuple[int, ...]  # Of every layer, from the input to the output.
    activation: str
    output_activation: str
    solver: str
    nesterov: bool
    has_dropout: bool
    capacity: int  # The most rows that a batch can have.
    x_dtype: np.dtype[np.floating]  # x is cast to `dtype` a batch at a time, and never copied.
    dtype: np.dtype[np.floating]
    backend: Backend


class Hyperparameters(NamedTuple):
    """The numbers that a step reads from Variables, so that changing them compiles nothing."""

    rate: Array
    alpha: Array
    momentum: Array
    beta_1: Array
    beta_2: Array
    epsilon: Array
    dropout: Array


class Step:
    """One update by scikit-learn's equations.

    `program` takes a batch of `x`, `y` and row weights, and returns its loss times its number of
    rows. `state` is the solver's: the number of updates, and then each weight's slots.
    """

    def __init__(self, config: StepConfig) -> None:
        self.config = config
        shapes = [s for pair in itertools.pairwise(config.units) for s in (pair, pair[1:])]
        self.weights = [self._zeros(shape) for shape in shapes]
        count = 2 if config.solver == "adam" else 1
        self._slots = [[self._zeros(shape) for _ in range(count)] for shape in shapes]
        self._settings = {name: self._zeros() for name in Hyperparameters._fields}
        self._updates, self._rows, self._batch_size, self._done = (
            self._zeros(dtype="int32") for _ in range(4)
        )
        self.stream = random.Stream(0, config.backend)
        self.state = [self._updates, *itertools.chain(*self._slots)]
        self.nbytes = config.dtype.itemsize * sum(
            np.prod(v.shape, dtype=int) for v in self.weights + self.state
        )
        specs = [
            Spec((config.capacity, config.units[0]), config.x_dtype),
            Spec((config.capacity, config.units[-1]), config.dtype),
            Spec((config.capacity,), config.dtype),
        ]
        self.program = FunctionCache().compile("step", self._step, specs, config.backend).program

    def set(self, **settings: float) -> None:
        """Change hyperparameters."""
        for name, value in settings.items():
            self._settings[name].assign(value)

    def begin(self, rows: int, batch_size: int) -> None:
        """Start on epochs of `rows` rows. The step ignores whatever pads a batch."""
        self._rows.assign(rows)
        self._batch_size.assign(batch_size)
        self._done.assign(0)

    def _zeros(self, shape: tuple[int, ...] = (), dtype: str | None = None) -> Variable:
        return Variable(np.zeros(shape, dtype or self.config.dtype), backend=self.config.backend)

    def _step(self, x: Array, y: Array, row_weights: Array) -> Array:
        """Trace one step: the loss, its gradient with the L2 penalty, and the update."""
        xp, config = array_namespace(x), self.config
        x = xp.astype(x, config.dtype)
        settings = Hyperparameters(*(variable.value for variable in self._settings.values()))
        # The step counts its way through the epoch, to know how many of its rows are padding.
        rows = xp.minimum(self._batch_size.value, self._rows.value - self._done.value)
        done = self._done.value + rows
        self._done.assign(xp.where(done < self._rows.value, done, 0))
        row_weights = xp.where(xp.arange(config.capacity, dtype=xp.int32) < rows, row_weights, 0)
        total = xp.sum(row_weights)
        scale = xp.where(total > 0, 1 / total, 0)

        def activation(z: Array) -> Array:
            z = HIDDEN_ACTIVATIONS[config.activation](z)
            return self._dropout(z, settings.dropout) if config.has_dropout else z

        def data_loss(weights: Sequence[Array]) -> Array:
            losses = OUTPUTS[config.output_activation].loss(y, logits(x, weights, activation))
            return xp.sum(masking.weighted((row_weights * scale)[:, None], losses))

        weights = [variable.value for variable in self.weights]
        loss, gradients = value_and_grad(data_loss)(weights)
        if config.output_activation == "identity":
            # scikit-learn reports the mean over the outputs, but descends on their sum.
            loss = loss / config.units[-1]
        decay = settings.alpha * scale
        for i in range(0, len(weights), 2):  # The biases have no penalty.
            loss = loss + 0.5 * decay * xp.sum(weights[i] * weights[i])
            gradients[i] = gradients[i] + decay * weights[i]
        self._updates.assign(self._updates.value + 1)
        update = self._adam if config.solver == "adam" else self._sgd
        for weight, gradient, slots in zip(self.weights, gradients, self._slots, strict=True):
            new, state = update(weight.value, gradient, [slot.value for slot in slots], settings)
            for variable, value in zip([weight, *slots], [new, *state], strict=True):
                variable.assign(value)
        return loss * xp.astype(rows, config.dtype)

    def _dropout(self, x: Array, rate: Array) -> Array:
        """Drop out at a rate that is a Variable, where `layers.Dropout` compiles its rate in."""
        xp = array_namespace(x)
        with self.stream.active():
            kept = xp.astype(random.uniform(x.shape), x.dtype) >= rate
        return xp.where(kept, x * (1 / (1 - rate)), 0)

    def _sgd(
        self, weight: Array, gradient: Array, state: Sequence[Array], settings: Hyperparameters
    ) -> tuple[Array, Sequence[Array]]:
        """scikit-learn's velocity gathers `-rate * gradient`, and is added to the weight as is."""
        change = -settings.rate * gradient
        return momentum_update(weight, change, state, -1, settings.momentum, self.config.nesterov)

    def _adam(
        self, weight: Array, gradient: Array, state: Sequence[Array], settings: Hyperparameters
    ) -> tuple[Array, Sequence[Array]]:
        """scikit-learn corrects the rate for the averages' bias, but not epsilon."""
        xp, beta_1, beta_2 = array_namespace(weight), settings.beta_1, settings.beta_2
        step = xp.astype(self._updates.value, self.config.dtype)
        rate = settings.rate * xp.sqrt(1 - beta_2**step) / (1 - beta_1**step)
        return adam_update(weight, gradient, state, (rate, settings.epsilon), beta_1, beta_2)


_idle: list[Step] = []
_lock = threading.Lock()


@contextlib.contextmanager
def borrow_step(config: StepConfig) -> Iterator[Step]:
    """Lend a step that no other thread is using. The most recently used ones are kept."""
    with _lock:
        step = next((step for step in _idle if step.config == config), None)
        if step:
            _idle.remove(step)
    step = step or Step(config)
    try:
        yield step
    finally:
        with _lock:
            _idle.append(step)
            while len(_idle) > _MOST_IDLE or sum(s.nbytes for s in _idle) > _MOST_IDLE_BYTES:
                del _idle[0]
