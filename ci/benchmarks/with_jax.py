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


ACTIVATIONS = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    # At zero, `jax.nn.leaky_relu` has the slope 1, where xpnet and PyTorch have 0.2.
    "leaky_relu": lambda x: jnp.where(x > 0, x, 0.2 * x),
}


def _layout(x):
    return ("NHWC", "HWIO", "NHWC") if x.ndim == 4 else ("NWC", "WIO", "NWC")


def _convolve(x, kernel, stride, padding):
    strides, groups = (stride,) * (x.ndim - 2), x.shape[-1] // kernel.shape[-2]
    return lax.conv_general_dilated(x, kernel, strides, padding, None, None, _layout(x), groups)


def _standardised(x, axes):
    mean = x.mean(axes, keepdims=True)
    variance = jnp.maximum((x * x).mean(axes, keepdims=True) - mean * mean, 0)
    return (x - mean) * lax.rsqrt(variance + spec.NORM_EPSILON)


def _run(layers, x, *context):
    for layer in layers:
        x = _apply(layer, x, *context)
    return x


def _apply(layer, x, weights, statistics, key):
    """Consume the layer's entry in `weights`; append any batch statistics to `statistics`."""
    context, space = (weights, statistics, key), tuple(range(1, x.ndim - 1))
    pool = (1, *(2 for _ in space), 1)
    match layer:
        case spec.Dense():
            kernel, bias = weights.pop(0)
            return x @ kernel + bias
        case spec.Conv(padding=padding, stride=stride):
            kernel, bias = weights.pop(0)
            return _convolve(x, kernel, stride, padding.upper()) + bias
        case spec.Depthwise(stride=stride):
            kernel, bias = weights.pop(0)
            return _convolve(x, kernel.mT, stride, "SAME") + bias
        case spec.Transposed():
            kernel, bias = weights.pop(0)
            return lax.conv_transpose(x, kernel, (2, 2), "SAME", None, _layout(x), True) + bias
        case spec.Embedding():
            return weights.pop(0)[0].at[x].get(mode="promise_in_bounds")
        case spec.SideBySide(branches):
            return jnp.concatenate([_apply(conv, x, *context) for conv in branches], axis=-1)
        case spec.Residual(main, shortcut):
            return _run(main, x, *context) + _run(shortcut, x, *context)
        case spec.Activation(name):
            return (ACTIVATIONS.get(name) or getattr(jax.nn, name))(x)
        case spec.MaxPool():
            return lax.reduce_window(x, -jnp.inf, lax.max, pool, pool, "VALID")
        case spec.AveragePool():
            return lax.reduce_window(x, 0.0, lax.add, pool, pool, "VALID") / 2 ** len(space)
        case spec.GlobalAverage():
            return x.mean(space)
        case spec.BatchNorm():
            scale, shift = weights.pop(0)
            mean = x.mean((0, *space))
            variance = jnp.maximum((x * x).mean((0, *space)) - mean * mean, 0)
            statistics.append([mean, variance])
            return (x - mean) * (scale * lax.rsqrt(variance + spec.NORM_EPSILON)) + shift
        case spec.LayerNorm():
            scale, shift = weights.pop(0)
            return _standardised(x, -1) * scale + shift
        case spec.GroupNorm(groups):
            scale, shift = weights.pop(0)
            grouped = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
            return _standardised(grouped, (1, 3)).reshape(x.shape) * scale + shift
        case spec.Gate():
            slope, shift = weights.pop(0)
            return x * jax.nn.sigmoid(slope * x + shift)
        case spec.Dropout(rate):
            kept = jax.random.bernoulli(jax.random.fold_in(key, len(weights)), 1 - rate, x.shape)
            return jnp.where(kept, x / (1 - rate), 0)
        case spec.Flatten():
            return x.reshape(len(x), -1)
    raise TypeError(f"Unknown layer {layer!r}")


def _average(old, new, decay):
    return decay * old + (1 - decay) * new


def adam_trainer(loss, first, rate, x, y):
    """Return a function that trains for some of the batches, and returns their mean loss.

    `loss` takes weights that are nested as the `first` are, a batch of x and of y, and a key.
    """
    first, tree = jax.tree.flatten(first)

    @partial(jax.jit, donate_argnums=0)
    def step(state, x, y):
        weights, moments, count = *state[:2], state[2] + 1
        key = jax.random.fold_in(jax.random.key(0), count.astype(jnp.int32))
        value, gradients = jax.value_and_grad(lambda w: loss(tree.unflatten(w), x, y, key))(weights)
        changes = list(map(partial(_direction, "adam", count), weights, gradients, moments))
        weights = [w - rate * move for w, (move, _) in zip(weights, changes, strict=True)]
        return (weights, [tuple(new) for _, new in changes], count), value

    state = jax.tree.map(jnp.array, (first, [(0 * w, 0 * w) for w in first], np.float32(0)))

    def train(steps):
        nonlocal state
        losses = []
        for batch in zip(x[:steps], y[:steps], strict=True):
            state, value = step(state, *batch)
            losses.append(value)
        jax.block_until_ready(state)
        return float(np.mean(losses))

    return train


def _direction(name, steps, weight, grad, moments):
    """Return what the learning rate multiplies, and the new moments."""
    (beta_1, beta_2), epsilon = spec.ADAM_BETAS, spec.ADAM_EPSILON
    first, second, third, *_ = *moments, 0, 0, 0
    mean, square = _average(first, grad, beta_1), _average(second, grad * grad, beta_2)
    scale = jnp.sqrt(square / (1 - beta_2**steps)) + epsilon
    match name:
        case "sgd":
            return grad, ()
        case "momentum":
            return (velocity := 0.9 * first + grad), (velocity,)
        case "adam":
            return mean / (1 - beta_1**steps) / scale, (mean, square)
        case "adamw":
            return mean / (1 - beta_1**steps) / scale + spec.WEIGHT_DECAY * weight, (mean, square)
        case "adamax":
            peak = jnp.maximum(beta_2 * second, abs(grad))
            return mean / (1 - beta_1**steps) / (peak + epsilon), (mean, peak)
        case "nadam":
            now, then = (beta_1 * (1 - 0.96 ** (t / 250) / 2) for t in (steps, steps + 1))
            product = jnp.where(steps == 1, now, third * now)
            blend = (1 - now) / (1 - product) * grad + then / (1 - product * then) * mean
            return blend / scale, (mean, square, product)
        case "rmsprop":
            square = _average(first, grad * grad, 0.9)
            return grad / (jnp.sqrt(square) + epsilon), (square,)
        case "adagrad":
            return grad * lax.rsqrt(0.1 + (total := first + grad * grad)), (total,)
        case "adadelta":
            square = _average(first, grad * grad, 0.95)
            change = grad * jnp.sqrt((second + epsilon) / (square + epsilon))
            return change, (square, _average(second, change * change, 0.95))
        case "lion":
            return jnp.sign(mean), (_average(first, grad, 0.99),)
    raise ValueError(f"Unknown optimizer {name!r}")


def initial_state(workload):
    layers = [arrays for _, arrays in spec.initial_weights(workload)]
    weights = [layer[:2] for layer in layers]
    statistics = [layer[2:] for layer in layers if layer[2:]]

    def zeros(weight):
        shapes = jax.eval_shape(partial(_direction, workload.optimizer), 1.0, weight, weight, ())[1]
        return tuple(np.zeros(each.shape, np.float32) for each in shapes)

    moments = [zeros(weight) for weight in jax.tree.leaves(weights)]
    return jax.tree.map(jnp.array, State(weights, statistics, moments, np.int32(0)))


def train_step(workload, state, x, y):
    def loss_and_statistics(weights):
        key, statistics = jax.random.fold_in(jax.random.key(0), state.steps), []
        logits = _run(workload.layers, x, list(weights), statistics, key)
        surprise = -(jax.nn.one_hot(y, logits.shape[1]) * jax.nn.log_softmax(logits)).sum(1)
        losses = 1 - jnp.exp(-surprise) + surprise if workload.own_loss else surprise
        return losses.mean(), statistics

    (loss, statistics), grads = jax.value_and_grad(loss_and_statistics, has_aux=True)(state.weights)
    (weights, tree), steps = jax.tree.flatten(state.weights), state.steps + 1
    direction = partial(_direction, workload.optimizer, steps.astype(jnp.float32))
    moves, moments = zip(
        *map(direction, weights, jax.tree.leaves(grads), state.moments), strict=True
    )
    weights = [w - workload.learning_rate * move for w, move in zip(weights, moves, strict=True)]
    average = partial(_average, decay=spec.NORM_MOMENTUM)
    statistics = jax.tree.map(average, state.statistics, statistics)
    return State(tree.unflatten(weights), statistics, list(moments), steps), loss


def _gather_and_step(workload, x, y, state, rows):
    x, y = (array.at[rows].get(mode="promise_in_bounds") for array in (x, y))
    return train_step(workload, state, x, y)


def _one_step(workload, state, x, y, batches):
    return _gather_and_step(workload, x, y, state, batches[state.steps % len(batches)])


def _whole_epoch(workload, state, x, y, batches):
    state, losses = lax.scan(partial(_gather_and_step, workload, x, y), state, batches)
    return state, losses[-1]


class Trainer:
    def __init__(self, workload, x, y, gpu, *, scan, tf32=False):
        jax.config.update("jax_platforms", "cuda" if gpu else "cpu")
        if not tf32:  # Otherwise its default stands.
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
