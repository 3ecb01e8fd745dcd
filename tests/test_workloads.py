"""The benchmarks' six workloads train as PyTorch does, step for step, from equal weights."""

import functools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import xpnet
from benchmarks import with_xpnet, workloads
from numerics import require

STEPS = 20
BATCH_SIZE = 6
TOLERANCE = 1e-3

# At vgg_bn's own rate, rounding grows until PyTorch's float32 and float64 losses differ by 10%.
# At this rate they stay within 1e-4, while training still moves the losses by 20%.
WORKLOADS = workloads.WORKLOADS | {
    "vgg_bn": replace(workloads.WORKLOADS["vgg_bn"], learning_rate=1e-5)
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
    masks = dropout_masks(workload)
    network.dropout = lambda x, rate: x * torch.tensor(next(masks)) / (1 - rate)
    losses = []
    for x, y in batches(workload):
        x = torch.tensor(x, dtype=torch.float64)
        x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x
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
    jax, with_jax = require("jax"), require("benchmarks.with_jax")
    # JAX draws dropout masks of its own.
    layers = [each for each in WORKLOADS[name].layers if not isinstance(each, workloads.Dropout)]
    workload = replace(WORKLOADS[name], layers=tuple(layers))
    step = jax.jit(functools.partial(with_jax.train_step, workload))
    state, losses = with_jax.initial_state(workload), []
    with jax.default_matmul_precision("highest"):
        for x, y in batches(workload):
            state, loss = step(state, x, y)
            losses.append(float(loss))
    np.testing.assert_allclose(losses, torch_losses(workload), rtol=TOLERANCE)
