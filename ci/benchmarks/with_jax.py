"""The workloads in JAX, tuned for speed."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from . import workloads as spec


class State(NamedTuple):
    weights: Any
    statistics: Any
    moments: Any
    steps: Any


def _apply(layer, x, weights, statistics, key):
    """Consume the layer's entry in `weights`; append any batch statistics to `statistics`."""
    match layer:
        case spec.Dense():
            kernel, bias = weights.pop(0)
            return x @ kernel + bias
        case spec.Conv(padding=padding):
            kernel, bias = weights.pop(0)
            layout = ("NHWC", "HWIO", "NHWC")
            y = lax.conv_general_dilated(x, kernel, (1, 1), padding.upper(), None, None, layout)
            return y + bias
        case spec.SideBySide(branches):
            outputs = [_apply(conv, x, weights, statistics, key) for conv in branches]
            return jnp.concatenate(outputs, axis=-1)
        case spec.Activation(name):
            return getattr(jax.nn, name)(x)
        case spec.MaxPool():
            return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        case spec.BatchNorm():
            scale, shift = weights.pop(0)
            mean = x.mean((0, 1, 2))
            variance = jnp.maximum((x * x).mean((0, 1, 2)) - mean * mean, 0)
            statistics.append([mean, variance])
            return (x - mean) * (scale * lax.rsqrt(variance + spec.NORM_EPSILON)) + shift
        case spec.Dropout(rate):
            return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)
        case spec.Flatten():
            return x.reshape(len(x), -1)
    raise TypeError(f"Unknown layer {layer!r}")


def _average(old, new, decay):
    return jax.tree.map(lambda a, b: decay * a + (1 - decay) * b, old, new)


def _adam(moments, grads, steps):
    beta_1, beta_2 = spec.ADAM_BETAS
    mean = _average(moments[0], grads, beta_1)
    square = _average(moments[1], jax.tree.map(jnp.square, grads), beta_2)

    def direction(m, v):
        return m / (1 - beta_1**steps) / (jnp.sqrt(v / (1 - beta_2**steps)) + spec.ADAM_EPSILON)

    return jax.tree.map(direction, mean, square), (mean, square)


def initial_state(workload):
    layers = spec.initial_weights(workload)
    weights = [layer[:2] for layer in layers]
    statistics = [layer[2:] for layer in layers if layer[2:]]
    moments = jax.tree.map(np.zeros_like, (weights,) * 2 if workload.optimizer == "adam" else ())
    return jax.tree.map(jnp.array, State(weights, statistics, moments, np.int32(0)))


def train_step(workload, state, x, y):
    def loss_and_statistics(weights):
        logits, weights, statistics = x, list(weights), []
        key = jax.random.fold_in(jax.random.key(0), state.steps)
        for layer in workload.layers:
            logits = _apply(layer, logits, weights, statistics, key)
        chosen = jax.nn.one_hot(y, logits.shape[1]) * jax.nn.log_softmax(logits)
        return -chosen.sum(1).mean(), statistics

    (loss, statistics), moves = jax.value_and_grad(loss_and_statistics, has_aux=True)(state.weights)
    moments, steps = state.moments, state.steps + 1
    if workload.optimizer == "adam":
        moves, moments = _adam(moments, moves, steps.astype(jnp.float32))
    rate = workload.learning_rate
    weights = jax.tree.map(lambda weight, move: weight - rate * move, state.weights, moves)
    statistics = _average(state.statistics, statistics, spec.NORM_MOMENTUM)
    return State(weights, statistics, moments, steps), loss


def _gather_and_step(workload, x, y, state, rows):
    x, y = (array.at[rows].get(mode="promise_in_bounds") for array in (x, y))
    return train_step(workload, state, x, y)


def _one_step(workload, state, x, y, batches):
    return _gather_and_step(workload, x, y, state, batches[state.steps % len(batches)])


def _whole_epoch(workload, state, x, y, batches):
    state, losses = lax.scan(partial(_gather_and_step, workload, x, y), state, batches)
    return state, losses[-1]


class Trainer:
    def __init__(self, workload, x, y, gpu, *, scan):
        jax.config.update("jax_platforms", "cuda" if gpu else "cpu")
        jax.config.update("jax_default_matmul_precision", "highest")
        self.x, self.y = jnp.asarray(x), jnp.asarray(y.astype(np.int32))
        self.state = initial_state(workload)
        self.rng = np.random.default_rng(0)
        self.batch_size = workload.batch_size
        self.calls_per_epoch = 1 if scan else len(x) // self.batch_size
        function = jax.jit(partial(_whole_epoch if scan else _one_step, workload), donate_argnums=0)
        self.run = function.lower(self.state, self.x, self.y, self._shuffle()).compile()

    def _shuffle(self):
        order = self.rng.permutation(len(self.x)).astype(np.int32)
        return jnp.asarray(order.reshape(-1, self.batch_size))

    def fit(self, epochs):
        for _ in range(epochs):
            batches = self._shuffle()
            for _ in range(self.calls_per_epoch):
                self.state, loss = self.run(self.state, self.x, self.y, batches)
        jax.block_until_ready(self.state)
        return float(loss)

    def device_bytes(self):
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
