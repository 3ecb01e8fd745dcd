"""Time the training step of LSTMs and GRUs, drawn at random, beside PyTorch and JAX.

Even seeds are LSTMs, and odd ones GRUs. PyTorch uses its fused layers. JAX multiplies all inputs
before its scan. All engines start from the same weights, and must give the same loss.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from . import race
from .drawn import _Draw
from .workloads import ADAM_EPSILON

RATE, CLASSES, GOAL = 1e-3, 10, 2
MOST_FLOPS, EPOCH_FLOPS = 2e10, 4e10


class Recurrent(NamedTuple):
    cell: str
    batch_size: int
    length: int
    features: int
    units: int
    depth: int
    directions: int
    dropout: float = 0

    @property
    def gates(self):
        return {"LSTM": 4, "GRU": 3}[self.cell] * self.units

    @property
    def widths(self):
        """What each layer takes, the last Dense included."""
        return [self.features, *[self.directions * self.units] * self.depth]

    @property
    def steps(self):
        return min(max(int(EPOCH_FLOPS / self.matrix_flops()), 4), 100)

    def matrix_flops(self):
        factors = 3 * sum(n + self.units for n in self.widths[:-1]) - self.features
        return 2 * self.batch_size * self.length * self.directions * self.gates * factors

    def __str__(self):
        layers = f"{self.depth} x {'bidirectional ' * (self.directions - 1)}{self.cell}"
        return f"{self.batch_size} x {self.length} x {self.features}, {layers}({self.units})"

    def data(self):
        """Return noise, whose class shows in the mean of the first feature."""
        rng, rows = np.random.default_rng(0), self.steps * self.batch_size
        x = rng.standard_normal((rows, self.length, self.features), np.float32)
        y = rng.integers(CLASSES, size=rows, dtype=np.int32)
        x[:, :, 0] += y[:, None] / 2 - 2
        return x, y

    def weights(self):
        """Return two kernels and two biases for each direction of each layer, and the Dense's."""
        rng = np.random.default_rng(0)

        def kernel(inputs, outputs):
            return rng.normal(0, inputs**-0.5, (inputs, outputs)).astype("float32")

        cells = [
            [kernel(n, self.gates), kernel(self.units, self.gates), *np.zeros((2, self.gates), "f")]
            for n in self.widths[:-1]
            for _ in range(self.directions)
        ]
        return cells, [kernel(self.widths[-1], CLASSES), np.zeros(CLASSES, "float32")]


def draw(seed):
    """Return the network that a seed stands for."""
    random = _Draw(seed)
    while True:
        net = Recurrent(
            ("LSTM", "GRU")[seed % 2],
            batch_size=random.size(16, 128),
            length=random.size(16, 200),
            features=random.size(4, 128),
            units=random.size(32, 256),
            depth=random.choice([1, 1, 2]),
            directions=random.choice([1, 1, 2]),
        )
        if net.matrix_flops() <= MOST_FLOPS:
            return net


def xpnet_model(net):
    import xpnet
    from xpnet import layers

    wrap = layers.Bidirectional if net.directions == 2 else lambda layer: layer
    make = partial(getattr(layers, net.cell), net.units)
    stack = [wrap(make(return_sequences=n < net.depth - 1)) for n in range(net.depth)]
    model = xpnet.Sequential(
        [xpnet.Input((net.length, net.features)), *stack, layers.Dense(CLASSES)]
    )
    cells, last = net.weights()
    own = ([w, u, b if net.cell == "LSTM" else np.stack([b, c])] for w, u, b, c in cells)
    model.set_weights([*(w for cell in own for w in cell), *last])
    adam = xpnet.optimizers.Adam(RATE, epsilon=ADAM_EPSILON)
    model.compile(adam, "sparse_categorical_crossentropy", jit=True)
    return model


def with_xpnet(net):
    return race.fitting(xpnet_model(net), net)


def with_torch(net, compiled=False):
    import torch
    from torch.nn import functional as f

    torch.set_flush_denormal(True)
    both = net.directions == 2
    layers = getattr(torch.nn, net.cell)(net.features, net.units, net.depth, bidirectional=both)
    cells, last = net.weights()
    with torch.no_grad():
        for own, given in zip(layers.all_weights, cells, strict=True):
            for weight, values in zip(own, given, strict=True):
                gates = torch.from_numpy(values.T).split(net.units)
                # Its GRU has the reset gate first.
                weight.copy_(torch.cat(gates if net.cell == "LSTM" else (*gates[1::-1], gates[2])))
    # Its LSTM has two biases where Keras has one, so only one of them learns.
    weights = [w for cell in layers.all_weights for w in cell[: 3 if net.cell == "LSTM" else 4]]
    kernel, bias = (torch.from_numpy(w).requires_grad_() for w in last)
    adam = torch.optim.Adam([*weights, kernel, bias], RATE, eps=ADAM_EPSILON, fused=True)
    x, y = (torch.from_numpy(each).split(net.batch_size) for each in net.data())
    x, y = [batch.transpose(0, 1).contiguous() for batch in x], [batch.long() for batch in y]

    def loss(x, y):
        states = layers(x)[1]
        ends = (states[0] if net.cell == "LSTM" else states)[-net.directions :]
        return f.cross_entropy(torch.cat(ends.unbind(), 1) @ kernel + bias, y)

    loss = torch.compile(loss, dynamic=False) if compiled else loss

    def train(steps):
        total = 0
        for batch in zip(x[:steps], y[:steps], strict=True):
            layers.zero_grad(set_to_none=True)
            adam.zero_grad(set_to_none=True)
            (value := loss(*batch)).backward()
            adam.step()
            total += value.detach()
        return float(total) / steps

    return train


def with_jax(net):
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    from .with_jax import adam_trainer

    def lstm(u, _, state, given):
        i, f, g, o = jnp.split(given + state[0] @ u, 4, axis=1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        return (h := sigmoid(o) * jnp.tanh(c), c), h

    def gru(u, bias, state, given):
        (xz, xr, xh), (hz, hr, hh) = (jnp.split(z, 3, axis=1) for z in (given, state[0] @ u + bias))
        z = sigmoid(xz + hz)
        return (h := z * state[0] + (1 - z) * jnp.tanh(xh + sigmoid(xr + hr) * hh),), h

    def layer(x, weights, reverse):
        w, u, b, c = weights
        cell, count = (lstm, 2) if net.cell == "LSTM" else (gru, 1)
        zeros = (jnp.zeros((net.batch_size, net.units)),) * count
        state, ys = jax.lax.scan(partial(cell, u, c), zeros, x @ w + b, reverse=reverse)
        return state[0], ys

    def loss(weights, x, y):
        cells, (kernel, bias) = iter(weights[0]), weights[1]
        for _ in range(net.depth):
            both = [layer(x, next(cells), n == 1) for n in range(net.directions)]
            ends, x = (jnp.concatenate(each, -1) for each in zip(*both, strict=True))
        logs = jax.nn.log_softmax(ends @ kernel + bias)
        return -jnp.take_along_axis(logs, y[:, None], -1).mean()

    x, y = (np.split(each, net.steps) for each in net.data())
    x, y = [jnp.asarray(batch.swapaxes(0, 1)) for batch in x], list(map(jnp.asarray, y))
    return adam_trainer(lambda weights, x, y, _: loss(weights, x, y), net.weights(), RATE, x, y)


ENGINES = {
    "xpnet": with_xpnet,
    "torch": with_torch,
    "torch-compile": partial(with_torch, compiled=True),
    "jax": with_jax,
}

if __name__ == "__main__":
    SHAPE = "batch x length x features, layers"
    race.main(__spec__.name, __doc__, draw, ENGINES, SHAPE, GOAL, seeds=range(12))
