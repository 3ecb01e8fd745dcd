"""Whole training steps: of the six workloads, and of a model with the less common layers."""

import functools

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads
from benchmarks.workloads import WORKLOADS
from numerics import sample
from xpnet import layers
from xpnet.backends import NUMPY


def train(name, backend, jit):
    workload = WORKLOADS[name]
    xpnet.seed(0)
    model = with_xpnet.build(workload, backend, jit)
    # Adam would blow up the rounding noise in gradients that should be zero.
    model.compile(xpnet.optimizers.Adam(0.001, epsilon=0.01), "crossentropy", ["accuracy"], jit=jit)
    return fit(model, *workloads.make_data(workload, 6))


def train_assorted(backend, jit):
    xpnet.seed(0)
    image, words = xpnet.Input((9, 10, 4)), xpnet.Input((5,), dtype="int32")
    seen = image
    for layer in (
        layers.RandomFlip(),
        layers.RandomCrop(7, 9),
        layers.Conv2D(8, 3, padding="same", groups=2, activation="gelu"),
        layers.MaxPooling2D(2, ceil_mode=True),
        layers.GroupNormalization(2),
        layers.Conv2DTranspose(4, 3, strides=2, kernel_regularizer="l2"),
        layers.DepthwiseConv2D(2, strides=2),
        layers.Flatten(),
    ):
        seen = layer(seen)
    read = layers.Flatten()(layers.LayerNormalization()(layers.Embedding(7, 4)(words)))
    scores = layers.Dense(3)(layers.concatenate([seen, read]))
    model = xpnet.Model([image, words], scores, backend=backend)
    rate = xpnet.schedules.CosineDecay(0.01, 4)
    optimizer = xpnet.optimizers.Nadam(rate, epsilon=0.01, global_clipnorm=0.5)
    model.compile(optimizer, "focal", ["f1", "auc"], jit=jit)
    x = [sample((6, 9, 10, 4)), np.arange(30).reshape(6, 5) % 7]
    return fit(model, x, np.array([0, 1, 2, 0, 0, 1]), class_weight="balanced")


def fit(model, x, y, **options):
    before = model.get_weights()
    history = model.fit(x, y, batch_size=3, epochs=1, verbose=0, **options).history
    return history, [new - old for new, old in zip(model.get_weights(), before, strict=True)]


TRAINERS = {name: functools.partial(train, name) for name in WORKLOADS}
TRAINERS["assorted"] = train_assorted


@pytest.mark.parametrize("name", TRAINERS)
def test_training_matches_the_interpreter(engine, name):
    expected_history, expected = TRAINERS[name](NUMPY, False)
    history, moves = TRAINERS[name](engine.backend, True)
    assert history == {k: pytest.approx(v, rel=1e-4) for k, v in expected_history.items()}
    for move, wanted in zip(moves, expected, strict=True):
        # A bias before a BatchNormalization moves by rounding alone.
        noise = 1e-6 * np.sqrt(move.size)
        assert np.linalg.norm(move - wanted) <= 0.01 * np.linalg.norm(wanted) + noise
