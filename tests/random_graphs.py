"""Seeded random training steps, for comparing an engine with the interpreter.

`check(seed, prepare, backend)` runs one. To see a failing step, print `Step(seed).describe()`.

The reference is the interpreter in float64. The same interpreter in float32 shows how far rounding
alone moves each result, which sets the tolerance. So does nudging every value: a ReLU's input that
is within rounding of 0 may rightly fall on either side.
"""

import math
import random

import numpy as np

import xpnet
from xpnet import ops
from xpnet.backends import to_numpy
from xpnet.graph.tracing import Spec, trace

AWKWARD = [1, 1, 2, 3, 5, 7, 9, 13, 16, 17, 33, 65]
# Enough work to be split across threads and cache blocks.
LARGE = [(257, 523), (1031, 129), (67, 2053), (17, 29, 31, 9), (9, 17, 19, 65), (33, 131, 33)]


class Step:
    """Computes a loss from inputs and weights, and updates the weights by its gradient."""

    def __init__(self, seed, backend="numpy", dtype="float32", large=False, nudge=0):
        self.large, self.nudge = large, nudge
        self.seed, self.backend, self.dtype = seed, xpnet.get_backend(backend), dtype
        self.limit = 600_000 if large else 12_000
        self.rng = rng = random.Random(seed)
        shape = LARGE[seed % len(LARGE)] if large else (self.limit + 1,)
        while math.prod(shape) > self.limit:
            shape = tuple(rng.choice(AWKWARD) for _ in range(rng.choice([1, 2, 2, 3, 4, 4, 4, 5])))
        self.inputs = [self._values(shape), self._values(shape)]
        self.weights = []
        self.describe()  # The first trace makes the weights.

    def describe(self):
        graph = trace(self, [Spec.of(x) for x in self.inputs]).graph
        lines = [f"{node} = {node.operands} {node.param}" for node in graph.nodes()]
        return "\n".join([*lines, f"outputs {graph.outputs}", f"updates {graph.updates}"])

    def __call__(self, *inputs):
        self._forward(inputs)
        by_weights = xpnet.grad(self._forward, wrt=self.weights, has_aux=True)
        gradients, shown = by_weights(inputs)
        rng, xp = self.rng, xpnet.array_namespace()
        if rng.random() < 0.6:
            shown.append(xpnet.grad(self._forward, has_aux=True)(inputs)[0][0])
        for weight, gradient in zip(self.weights, gradients, strict=True):
            old, style = weight.value, rng.randrange(5)
            if style == 0:
                shown += [gradient, old]
            if style == 1:  # In place, this would overwrite elements that are still to be read.
                old = xp.flip(old) if rng.random() < 0.5 else xp.reshape(old.T, old.shape)
            weight.assign(old - 0.1 * (xp.tanh(gradient) if style == 2 else gradient))
        return shown

    def _forward(self, inputs):
        self.rng = rng = random.Random(f"layers {self.seed}")
        self.xp, self._used, self.made = xpnet.array_namespace(), 0, list(inputs)
        for turn in range(rng.randint(3, 5 if self.large else 9)):
            x = self.made[-1] if rng.random() < 0.85 else rng.choice(self.made)
            sizes = range(15_000 if self.large else max(1, x.size // 70), self.limit + 1)
            moves = PRODUCTS if rng.random() < 0.25 or (self.large and turn % 2 == 0) else MOVES
            while (y := rng.choice(moves)(self, x)) is None or int(y.size) not in sizes:
                moves = MOVES if rng.random() < 0.1 else moves
            self.made.append(y)
        ends = [self.made[-1], rng.choice(self.made)]
        loss = sum(self.xp.sum(y * self._values(y.shape)) / y.size**0.5 for y in ends)
        return loss, [loss, *rng.sample(self.made, rng.randint(0, 2))]

    def _values(self, shape, scale=1):
        rng = np.random.default_rng(self.rng.getrandbits(32))
        values = np.asarray(rng.normal(0, scale, shape), "float32").astype(self.dtype)
        return np.asarray(values * (1 + self.nudge * rng.normal(size=shape)), self.dtype)

    def weight(self, *shape, scale=1):
        values = self._values(shape, scale)
        if self._used == len(self.weights):
            self.weights.append(xpnet.Variable(values, backend=self.backend))
        self._used += 1
        return self.weights[self._used - 1].value

    def partner(self, x):
        """Return an earlier array of the same shape, or a weight that broadcasts to it."""
        rng = self.rng
        if rng.random() < 0.4:
            return rng.choice([y for y in [*self.made, x] if y.shape == x.shape])
        shape = [n if rng.random() < 0.7 else 1 for n in x.shape]
        return self.weight(*shape[rng.randint(0, x.ndim) :])

    def unary(self, x):
        xp = self.xp
        functions = [ops.relu, ops.relu, xp.tanh, ops.sigmoid, ops.softplus, ops.erf, xp.sin, abs]
        functions += [xp.negative, lambda x: xp.sqrt(1 + x * x), lambda x: xp.clip(x, -1, 0.5)]
        return self.rng.choice(functions)(x)

    def binary(self, x):
        xp, y = self.xp, self.partner(x)
        functions = [xp.add, xp.add, xp.subtract, xp.multiply, xp.maximum, xp.minimum]
        functions += [lambda a, b: a / (1 + b * b), lambda a, b: xp.where(a > 0.25, a, b)]
        return self.rng.choice(functions)(*self.rng.sample([x, y], 2))

    def mask(self, x):
        positions = self.xp.reshape(self.xp.arange(x.size), x.shape)
        return x * (positions * 7 % self.rng.randint(2, 9) != 1)

    def transpose(self, x):
        return self.xp.permute_dims(x, self.rng.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        shape, rest = [], x.size
        for _ in range(self.rng.randint(0, 3)):
            shape.append(self.rng.choice([n for n in range(1, 70) if rest % n == 0]))
            rest //= shape[-1]
        return self.xp.reshape(x, self.rng.sample([*shape, rest], len(shape) + 1))

    def slice(self, x):
        rng = self.rng
        parts = [slice(rng.randint(0, n // 3), n - rng.randint(0, n // 3)) for n in x.shape]
        steps = [slice(None, None, rng.choice([1, 1, 1, 2, -1, -3])) for _ in x.shape]
        return x[tuple(rng.choice(pair) for pair in zip(parts, steps, strict=True))]

    def broadcast(self, x):
        at = self.rng.randint(0, x.ndim)
        shape = (*x.shape[:at], self.rng.choice(AWKWARD), *x.shape[at:])
        return self.xp.broadcast_to(self.xp.expand_dims(x, at), shape) if x.ndim < 5 else None

    def pad(self, x):
        return (
            ops.pad(x, [self.rng.choices([0, 0, 1, 2], k=2) for _ in x.shape]) if x.ndim else None
        )

    def reduce(self, x):
        rng, xp = self.rng, self.xp
        axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.4)
        function = rng.choice([xp.mean, xp.mean, xp.max, xp.min, xp.var])
        if rng.random() < 0.5:
            return x - function(x, axis=axes, keepdims=True) / 2
        return function(x, axis=axes, keepdims=rng.random() < 0.5)

    def softmax(self, x):
        function = self.rng.choice([ops.softmax, ops.log_softmax, ops.logsumexp])
        return function(x, self.rng.randrange(x.ndim)) if x.ndim else None

    def concat(self, x):
        parts = [self.xp.broadcast_to(self.partner(x), x.shape), x, self.unary(x)]
        parts = self.rng.sample(parts, self.rng.randint(2, 3))
        return self.xp.concat(parts, axis=self.rng.randrange(x.ndim)) if x.ndim else None

    def take(self, x):
        if not x.ndim:
            return None
        axis = self.rng.randrange(x.ndim)
        rows = self.rng.choices(range(-x.shape[axis], x.shape[axis]), k=self.rng.choice(AWKWARD))
        return self.xp.take(x, rows, axis=axis)

    def finish(self, y):
        """Add what layers follow a product with, since compilers fuse it."""
        y = y + self.weight(y.shape[-1]) if self.rng.random() < 0.6 else y
        return self.unary(y) if self.rng.random() < 0.6 else y

    def units(self):
        return self.rng.choice([*AWKWARD, *[131, 259] * (4 if self.large else 0)])

    def dense(self, x):
        if not x.ndim:
            return None
        depth, units = x.shape[-1], self.units()
        if self.rng.random() < 0.7:
            return self.finish(x @ self.weight(depth, units, scale=depth**-0.5))
        return self.finish(x @ self.weight(units, depth, scale=depth**-0.5).T)

    def gram(self, x):
        if x.ndim < 2:
            return None
        y = self.xp.broadcast_to(self.partner(x), x.shape)
        return x @ y.mT / x.shape[-1] if self.rng.random() < 0.5 else x.mT @ y / x.shape[-2]

    def window(self, x, dilate):
        rng, space = self.rng, x.shape[1:-1]
        size = [rng.choice([1, 2, 2, 3, 3, 5 if len(space) < 3 else 2]) for _ in space]
        if len(space) == 2 and rng.random() < 0.5:
            size = [rng.choice([2, 3])] * 2
        dilation = [rng.choice([1, 1, 1, 2]) if dilate else 1 for _ in space]
        fits = all((k - 1) * d < n for k, d, n in zip(size, dilation, space, strict=True))
        strides = rng.choice([1, 1 if dilate else size, [rng.randint(1, 3) for _ in space]])
        return size, strides, rng.choice(["same", "valid"]) if fits else "same", dilation

    def conv(self, x):
        if not 3 <= x.ndim <= 5 or x.shape[-1] > 300:
            return None
        size, *options, dilation = self.window(x, dilate=True)
        scale = (math.prod(size) * x.shape[-1]) ** -0.5
        kernel = self.weight(*size, x.shape[-1], self.rng.choice(AWKWARD), scale=scale)
        y = self.finish(ops.conv(x, kernel, *options, dilation_rate=dilation))
        return self.pool(y) if self.rng.random() < 0.4 else y

    def pool(self, x):
        if not 3 <= x.ndim <= 5:
            return None
        function = self.rng.choice([ops.max_pool, ops.max_pool, ops.average_pool])
        return function(x, *self.window(x, dilate=False)[:3])


PRODUCTS = [Step.dense, *[Step.conv] * 4]
MOVES = [
    *(Step.mask, Step.transpose, Step.reshape, Step.slice, Step.broadcast, Step.pad),
    *(Step.softmax, Step.concat, Step.take, Step.gram, Step.pool),
    *(Step.unary, Step.binary, Step.reduce) * 2,
]


def results(step, prepare):
    """Return the outputs and weights of two runs, so the second meets used working memory."""
    function, start, found = prepare(step), [weight.numpy() for weight in step.weights], []
    for inputs in (step.inputs, step.inputs[::-1]):
        for weight, value in zip(step.weights, start, strict=True):
            weight.assign(value)
        found += [to_numpy(output) for output in function(*map(step.backend.asarray, inputs))]
        found += [weight.numpy() for weight in step.weights]
    return found


def interpret(step):
    return xpnet.jit(step, compile=False)


def check(seed, prepare, backend="numpy", *, large=False, dtype="float32"):
    """Require that `prepare(step)`, on `backend`, computes what the interpreter does."""
    exact = results(Step(seed, "numpy", "float64", large), interpret)
    rounded = results(Step(seed, "numpy", "float32", large), interpret)
    actual = results(Step(seed, backend, dtype, large), prepare)
    nudged = [results(Step(seed, "numpy", "float64", large, n), interpret) for n in (4e-6, -4e-6)]
    for number, (ours, truth, rough, *near) in enumerate(
        zip(actual, exact, rounded, *nudged, strict=True)
    ):
        assert (ours.shape, ours.dtype) == (truth.shape, dtype)
        allowed = 1e-5 * max(np.abs(truth).max(), 0.05) + 4 * np.abs(rough - truth).max()
        allowed += 2 * np.abs(near - truth).max(axis=0)
        excess = np.abs(ours - truth) / (allowed * (1 if dtype == "float32" else 1e-6))
        assert excess.max() <= 1, (
            f"seed {seed}, array {number} of shape {truth.shape}: {np.sum(~(excess <= 1))} "
            f"elements are off, by up to {excess.max():.3g} times the tolerance"
        )
