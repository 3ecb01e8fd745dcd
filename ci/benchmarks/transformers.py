"""Time the training step of small transformers, drawn at random, beside PyTorch and JAX.

Half are language models with a causal mask, and half classify padded sentences. All engines start
from the same weights, and their first epochs must give the same loss.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from . import race
from .drawn import _Draw
from .workloads import ADAM_EPSILON

RATE, NORM_EPSILON, GOAL = 1e-3, 1e-5, 1.5
MOST_FLOPS, EPOCH_FLOPS = 2e10, 6e10


class Transformer(NamedTuple):
    causal: bool
    words: int
    length: int
    heads: int
    head_size: int
    hidden: int
    blocks: int
    batch_size: int
    activation: str
    norm_first: bool
    dropout: float

    @property
    def width(self):
        return self.heads * self.head_size

    @property
    def classes(self):
        return self.words if self.causal else 4

    @property
    def steps(self):
        return min(max(int(EPOCH_FLOPS / self.matrix_flops()), 4), 100)

    def matrix_flops(self):
        block = self.width * (4 * self.width + 2 * self.hidden + 2 * self.length)
        each = self.blocks * block + self.causal * self.width * self.words
        return 6 * self.batch_size * self.length * each

    def __str__(self):
        kind = ("causal" if self.causal else "padded") + (", dropout" if self.dropout else "")
        sizes = f"{self.blocks} x ({self.heads} x {self.head_size}, {self.hidden})"
        return f"{self.batch_size} x {self.length}, {sizes}, {kind}"

    def data(self):
        """Return ids that follow a rule, and the targets. Id 0 is padding."""
        rng, rows = np.random.default_rng(0), self.steps * self.batch_size
        ids = 1 + np.cumsum(rng.integers(1, 4, (rows, self.length + 1)), 1) % (self.words - 1)
        x, y = ids[:, :-1], ids[:, 1:]
        if not self.causal:
            lengths = rng.integers(self.length // 4, self.length + 1, (rows, 1))
            x, y = x * (np.arange(self.length) < lengths), ids[:, 1] % self.classes
        return x.astype("int32"), y.astype("int32")

    def weights(self):
        """Return the embeddings, each block's kernels and biases, and those of the last layer."""
        rng, width = np.random.default_rng(0), self.width

        def dense(inputs, outputs):
            return rng.normal(0, inputs**-0.5, (inputs, outputs)), np.zeros(outputs)

        found = [rng.normal(0, 0.5, (n, width)) for n in (self.words, self.length)]
        for _ in range(self.blocks):
            found += [w for _ in range(4) for w in dense(width, width)]
            found += [*dense(width, self.hidden), *dense(self.hidden, width)]
            found += [np.ones(width), np.zeros(width)] * 2
        return [w.astype("float32") for w in (*found, *dense(width, self.classes))]


def draw(seed):
    """Return the transformer that a seed stands for."""
    random, causal = _Draw(seed), seed % 2 == 0
    while True:
        heads, width = random.choice([2, 4, 4, 8]), random.size(32, 256)
        net = Transformer(
            causal,
            words=random.size(50, 2000) if causal else random.size(500, 20_000),
            length=random.size(16, 256),
            heads=heads,
            head_size=max(width // heads, 8),
            hidden=width * random.choice([1, 2, 4, 4]),
            blocks=random.randint(1, 3),
            batch_size=random.size(8, 128),
            activation=random.choice(["relu", "gelu"]),
            norm_first=random.random() < 0.5,
            dropout=random.choice([0, 0, 0.1]),
        )
        if net.matrix_flops() <= MOST_FLOPS:
            return net


def residual(net, x, norm, branch):
    return x + branch(norm(x)) if net.norm_first else norm(x + branch(x))


def xpnet_model(net):
    import xpnet
    from xpnet import layers, ops

    class Block(xpnet.Layer):
        def __init__(self):
            super().__init__()
            self.attention = layers.MultiHeadAttention(
                net.heads, net.head_size, dropout=net.dropout
            )
            self.dense = [layers.Dense(net.hidden, net.activation), layers.Dense(net.width)]
            self.norms = [layers.LayerNormalization(epsilon=NORM_EPSILON) for _ in range(2)]
            self.drop = layers.Dropout(net.dropout)

        def call(self, x, real):
            masks = {"use_causal_mask": True} if net.causal else {"value_mask": real}
            (up, down), drop = self.dense, self.drop
            x = residual(net, x, self.norms[0], lambda h: drop(self.attention(h, h, **masks)))
            return residual(net, x, self.norms[1], lambda h: drop(down(up(h))))

    class Network(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.tables = [layers.Embedding(n, net.width) for n in (net.words, net.length)]
            self.blocks = [Block() for _ in range(net.blocks)]
            self.last = layers.Dense(net.classes)

        def call(self, ids):
            x, real = self.tables[0](ids) + self.tables[1](ops.arange(net.length)), ids != 0
            for block in self.blocks:
                x = block(x, real)
            share = ops.cast(real, "float32")[..., None]
            return self.last(x if net.causal else ops.sum(x * share, 1) / ops.sum(share, 1))

    model = Network()
    model(np.ones((1, net.length), "int32"))
    pairs = zip(net.weights(), model.weights, strict=True)
    model.set_weights([new.reshape(old.shape) for new, old in pairs])
    adam = xpnet.optimizers.Adam(RATE, epsilon=ADAM_EPSILON)
    model.compile(adam, "sparse_categorical_crossentropy", jit=True)
    return model


def with_xpnet(net):
    return race.fitting(xpnet_model(net), net)


def with_torch(net, compiled=False):
    import torch
    from torch.nn import functional as f

    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    words, places, *rest = map(torch.from_numpy, net.weights())
    blocks = []
    for start in range(0, 16 * net.blocks, 16):  # One product gives the queries, keys and values.
        w = rest[start : start + 16]
        blocks.append([torch.cat(w[0:6:2], 1), torch.cat(w[1:6:2]), *w[6:]])
    weights = [words, places, *(w for block in blocks for w in block), *rest[-2:]]
    adam = torch.optim.Adam(
        [w.requires_grad_() for w in weights], RATE, eps=ADAM_EPSILON, fused=True
    )
    x, y = (torch.from_numpy(each).long().split(net.batch_size) for each in net.data())

    def dense(x, kernel, bias):
        return f.linear(x, kernel.T, bias)

    def attention(w, real, x):
        heads = dense(x, *w[:2]).unflatten(-1, (3, net.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if net.causal else real[:, None, None]
        y = f.scaled_dot_product_attention(*heads, mask, net.dropout, net.causal)
        return f.dropout(dense(y.transpose(1, 2).flatten(2), *w[2:4]), net.dropout)

    def mlp(w, x):
        return f.dropout(dense(getattr(f, net.activation)(dense(x, *w[4:6])), *w[6:8]), net.dropout)

    def norm(w, x):
        return f.layer_norm(x, (net.width,), *w, NORM_EPSILON)

    def loss(ids, targets):
        x, real = f.embedding(ids, words) + places, ids != 0
        for w in blocks:
            x = residual(net, x, partial(norm, w[8:10]), partial(attention, w, real))
            x = residual(net, x, partial(norm, w[10:]), partial(mlp, w))
        share = real[..., None].float()
        logits = dense(x if net.causal else (x * share).sum(1) / share.sum(1), *rest[-2:])
        return f.cross_entropy(logits.flatten(0, -2), targets.flatten())

    loss = torch.compile(loss, fullgraph=True, dynamic=False) if compiled else loss

    def train(steps):
        total = 0
        for batch in zip(x[:steps], y[:steps], strict=True):
            adam.zero_grad(set_to_none=True)
            (value := loss(*batch)).backward()
            adam.step()
            total += value.detach()
        return float(total) / steps

    return train


def with_jax(net):
    import jax
    import jax.numpy as jnp

    from .with_jax import adam_trainer

    activation = {"relu": jax.nn.relu, "gelu": partial(jax.nn.gelu, approximate=False)}

    def dropped(keys, x):
        if not net.dropout:
            return x
        kept = jax.random.bernoulli(next(keys), 1 - net.dropout, x.shape)
        return jnp.where(kept, x / (1 - net.dropout), 0)

    def attention(w, seen, keys, x):
        shape = (*x.shape[:2], net.heads, -1)
        q, k, v = ((x @ w[n] + w[n + 1]).reshape(shape).swapaxes(1, 2) for n in (0, 2, 4))
        weights = jax.nn.softmax(jnp.where(seen, q * net.head_size**-0.5 @ k.mT, -1e30))
        y = (dropped(keys, weights) @ v).swapaxes(1, 2).reshape(x.shape)
        return dropped(keys, y @ w[6] + w[7])

    def mlp(w, keys, x):
        return dropped(keys, activation[net.activation](x @ w[8] + w[9]) @ w[10] + w[11])

    def norm(w, x):
        x = x - x.mean(-1, keepdims=True)
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + NORM_EPSILON) * w[0] + w[1]

    def loss(weights, ids, targets, key):
        x, real = weights[0].at[ids].get(mode="promise_in_bounds") + weights[1], ids != 0
        seen = np.tri(net.length, dtype=bool) if net.causal else real[:, None, None]
        keys = iter(jax.random.split(key, 3 * net.blocks))
        for start in range(2, 16 * net.blocks, 16):
            w = weights[start : start + 16]
            x = residual(net, x, partial(norm, w[12:14]), partial(attention, w, seen, keys))
            x = residual(net, x, partial(norm, w[14:]), partial(mlp, w, keys))
        share = real[..., None].astype("float32")
        x = x if net.causal else (x * share).sum(1) / share.sum(1)
        logs = jax.nn.log_softmax(x @ weights[-2] + weights[-1])
        return -jnp.take_along_axis(logs, targets[..., None], -1).mean()

    x, y = (list(map(jnp.asarray, np.split(each, net.steps))) for each in net.data())
    return adam_trainer(loss, net.weights(), RATE, x, y)


ENGINES = {
    "xpnet": with_xpnet,
    "torch": with_torch,
    "torch-compile": partial(with_torch, compiled=True),
    "jax": with_jax,
}


if __name__ == "__main__":
    SHAPE = "batch x length, blocks x (heads x size, hidden)"
    race.main(__spec__.name, __doc__, draw, ENGINES, SHAPE, GOAL, seeds=range(6))
