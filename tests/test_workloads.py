"""The benchmarks' workloads train as PyTorch does, step for step, from equal weights."""

import functools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import xpnet
from benchmarks import drawn, with_xpnet, workloads
from numerics import require

STEPS = 20
BATCH_SIZE = 6
TOLERANCE = 1e-3
SEEDS = [2, 10, 17, 20, 23, 25, 40, 67, 74, 81, 83, 98]

# At vgg_bn's own rate, rounding grows until PyTorch's float32 and float64 losses differ by 10%.
# At this rate they stay within 1e-4, while training still moves the losses by 20%.
WORKLOADS = workloads.WORKLOADS | {
    "vgg_bn": replace(workloads.WORKLOADS["vgg_bn"], learning_rate=1e-5),
    # Near 1e-3, one ReLU within rounding of zero sends JAX or xpnet over 1e-3 away from float64.
    "wide_mlp": replace(workloads.WORKLOADS["wide_mlp"], learning_rate=1e-4),
}


def batches(workload):
    x, y = workloads.make_data(workload, STEPS * BATCH_SIZE)
    return zip(np.split(x, STEPS), np.split(y, STEPS), strict=True)


def seeded_model(workload, backend, jit):
    xpnet.seed(0)
    model = with_xpnet.build(workload, backend, jit)
    with_xpnet.set_initial_weights(model, workload)
    return model


def dropout_masks(workload):
    """Yield the masks that the seed stands for, as drawn by an eager model on NumPy."""
    model, masks = seeded_model(workload, "numpy", jit=False), []
    draw = xpnet.random.bernoulli

    def record(*args, **kwargs):
        masks.append(draw(*args, **kwargs))
        return masks[-1]

    for x, _ in batches(workload):
        with mock.patch.object(xpnet.random, "bernoulli", record):
            model(x, training=True)
        yield masks.pop()


@functools.cache
def torch_losses(workload):
    torch = require("torch")
    network = require("benchmarks.with_torch").Network(workload, dtype=torch.float64)
    masks = dropout_masks(workload)  # Drawn only if a layer asks.
    network.pads_as_keras = True
    network.dropout = lambda x, rate: x * torch.tensor(next(masks)) / (1 - rate)
    losses = []
    for x, y in batches(workload):
        x = torch.tensor(x, dtype=torch.float64 if x.dtype.kind == "f" else None)
        x = require("benchmarks.with_torch").channels_first(x)
        losses.append(network.descend(network.loss(x, torch.tensor(y))).item())
    return losses


@pytest.mark.parametrize("name", WORKLOADS)
def test_losses_track_pytorch(backend, name):
    workload = WORKLOADS[name]
    expected = torch_losses(workload)
    model = seeded_model(workload, backend.backend, backend.jit)
    losses = [model.train_on_batch(x, y, return_dict=True)["loss"] for x, y in batches(workload)]
    np.testing.assert_allclose(losses, expected, rtol=TOLERANCE)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_jax_rival_does_the_same_work(name):
    workload = without_dropout(WORKLOADS[name])
    np.testing.assert_allclose(jax_losses(workload), torch_losses(workload), rtol=TOLERANCE)


# Between them these have every kind of layer and optimizer that is drawn.
@pytest.mark.parametrize("seed", SEEDS)
def test_a_drawn_network_trains_alike_in_all_three_libraries(seed):
    workload = without_dropout(drawn.draw(seed))
    shape = tuple(min(n, 24) for n in workload.shape[:-1]) + workload.shape[-1:]
    workload = replace(workload, shape=shape, learning_rate=workload.learning_rate / 30)
    expected, model = torch_losses(workload), seeded_model(workload, "numpy", "auto")
    losses = [model.train_on_batch(x, y) for x, y in batches(workload)]
    np.testing.assert_allclose(losses, expected, rtol=TOLERANCE)
    np.testing.assert_allclose(jax_losses(workload), expected, rtol=TOLERANCE)


def without_dropout(workload):
    """JAX draws masks of its own."""
    layers = [each for each in workload.layers if not isinstance(each, workloads.Dropout)]
    return replace(workload, layers=tuple(layers))


def jax_losses(workload):
    jax, with_jax = require("jax"), require("benchmarks.with_jax")
    step = jax.jit(functools.partial(with_jax.train_step, workload))
    state, losses = with_jax.initial_state(workload), []
    with jax.default_matmul_precision("highest"):
        for x, y in batches(workload):
            state, loss = step(state, x, y)
            losses.append(float(loss))
    return losses
