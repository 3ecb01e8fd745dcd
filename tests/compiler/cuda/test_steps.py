"""Whole training steps: of the six workloads, and of a model with the less common layers."""

import functools

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads
from benchmarks.workloads import WORKLOADS
from numerics import require, sample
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


def gradients_and_activations(workload, backend, x, y):
    """Return the loss's gradient by each weight, and each ReLU's output, from one program."""
    model = with_xpnet.build(workload, backend)
    with_xpnet.set_initial_weights(model, workload)
    relus = [layer.output for layer in model.layers if isinstance(layer, layers.Activation)]
    tapped = xpnet.Model(model.input, [model.output, *relus], backend=backend)

    def loss(x, y):
        logits, *seen = tapped(x, training=True)
        return xpnet.losses.get("crossentropy")(y, logits), seen

    return xpnet.jit(xpnet.grad(loss, wrt=model.trainable_weights, has_aux=True))(x, y)


def float64_gradients(workload, x, y, activations=None):
    """Return PyTorch's. With `activations`, each ReLU and pool picks what it did to give those."""
    torch, with_torch = require("torch"), require("benchmarks.with_torch")
    network, supply = with_torch.Network(workload, dtype=torch.float64), iter(activations or ())
    z, weights = with_torch.channels_first(torch.tensor(x).double()), list(network.weights)
    for layer in workload.layers:
        if activations and layer == workloads.RELU:
            seen = with_torch.channels_first(torch.tensor(next(supply)))
            z = z * (seen > 0)
        elif activations and isinstance(layer, workloads.MaxPool):
            _, winners = torch.nn.functional.max_pool2d(seen, 2, return_indices=True)
            z = z.flatten(2).gather(2, winners.flatten(2)).view(winners.shape)
        else:
            z = network._apply(layer, z, weights)
    torch.nn.functional.cross_entropy(z, torch.tensor(y).long()).backward()
    found = [weight.grad for layer in network.weights for weight in layer[:2]]
    return [g.permute(2, 3, 1, 0) if g.ndim == 4 else g.t() for g in found]


def distance(ours, expected):
    ours, expected = (np.concatenate([np.ravel(g) for g in each]) for each in (ours, expected))
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("rows", [8, pytest.param(128, marks=pytest.mark.large)])
def test_vgg_bn_is_exact_but_for_relus_and_pools_that_rounding_tips(engine, rows):
    """Among a full batch's 15 million ReLUs, a few lie within rounding of zero."""
    workload = WORKLOADS["vgg_bn"]
    x, y = workloads.make_data(workload, rows)
    gradients, activations = gradients_and_activations(workload, engine.backend, x, y)
    assert distance(gradients, float64_gradients(workload, x, y, activations)) < 1e-5
