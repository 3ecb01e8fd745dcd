"""The benchmarks' workloads train as PyTorch does, step for step, from equal weights."""

import functools
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import xpnet
from benchmarks import drawn, gans, transformers, with_xpnet, workloads
from numerics import require

STEPS = 20
BATCH_SIZE = 6
TOLERANCE = 1e-3
# Most changes agree within 0.3%, but a ReLU within rounding of zero can put one off by 1%.
CHANGE_TOLERANCE = 0.05
SEEDS = [2, 10, 17, 20, 23, 25, 40, 67, 74, 81, 83, 98]
# At the other optimizers' rate, these would take steps that float32 weights can hardly hold.
RATES = {"sgd": 1e-3, "momentum": 1e-3, "adagrad": 1e-2, "adadelta": 0.1}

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


class Run(NamedTuple):
    losses: list
    weights: list
    """For each layer, its trained weights after the last step, in Keras's layout."""


def xpnet_run(workload, backend="numpy", jit="auto"):
    model = seeded_model(workload, backend, jit)
    losses = [model.train_on_batch(x, y) for x, y in batches(workload)]
    return Run(losses, [layer.get_weights()[:2] for layer in with_xpnet.weighted_layers(model)])


def jax_run(workload):
    jax, with_jax = require("jax"), require("benchmarks.with_jax")
    step = jax.jit(functools.partial(with_jax.train_step, workload))
    state, losses = with_jax.initial_state(workload), []
    with jax.default_matmul_precision("highest"):
        for x, y in batches(workload):
            state, loss = step(state, x, y)
            losses.append(float(loss))
    return Run(losses, jax.tree.map(np.array, state.weights))


@functools.cache
def torch_run(workload):
    """Train in float64. A weight whose gradient is zero but for rounding is given as `None`."""
    torch = require("torch")
    network = require("benchmarks.with_torch").Network(workload, dtype=torch.float64)
    masks = dropout_masks(workload)  # Drawn only if a layer asks.
    network.pads_as_keras = True
    network.dropout = lambda x, rate: x * torch.tensor(next(masks)) / (1 - rate)
    losses, learning = [], set()
    for x, y in batches(workload):
        x = torch.tensor(x, dtype=torch.float64 if x.dtype.kind == "f" else None)
        x = require("benchmarks.with_torch").channels_first(x)
        losses.append(network.descend(network.loss(x, torch.tensor(y))).item())
        learning |= {w for layer in network.weights for w in layer[:2] if w.grad.norm() > 1e-10}
    layers = [layer for layer, _ in workloads.initial_weights(workload)]
    weights = [
        [keras_layout(layer, w.detach().numpy()) if w in learning else None for w in tensors[:2]]
        for layer, tensors in zip(layers, network.weights, strict=True)
    ]
    return Run(losses, weights)


def keras_layout(layer, weight):
    if weight.ndim < 4:
        return weight if isinstance(layer, workloads.Embedding) else weight.T
    return weight.transpose(
        (2, 3, 0, 1) if isinstance(layer, workloads.Depthwise) else (2, 3, 1, 0)
    )


def errors_in_changes(run, workload):
    """Return how far each weight's change is from PyTorch's, as a share of that change.

    Training moves weights so little that they, and the losses, stay close even without it.
    """
    errors = {}
    layers = workloads.initial_weights(workload), run.weights, torch_run(workload).weights
    for number, ((layer, initial), *trained) in enumerate(zip(*layers, strict=True)):
        for index, (start, end, wanted) in enumerate(zip(initial[:2], *trained, strict=True)):
            # Such as a bias before BatchNormalization, which Adam moves by float32's rounding.
            if wanted is not None:
                wanted = wanted.reshape(start.shape)
                error = np.abs(end - wanted).sum() / np.abs(wanted - start).sum()
                errors[f"weight {index} of layer {number}, {layer}"] = float(error)
    return errors


def assert_trains_as_pytorch(run, workload):
    errors = errors_in_changes(run, workload)
    wrong = {name: error for name, error in errors.items() if not error < CHANGE_TOLERANCE}
    assert not wrong, f"These weights changed differently: {wrong}"
    np.testing.assert_allclose(run.losses, torch_run(workload).losses, rtol=TOLERANCE)


def without_dropout(workload):
    """JAX draws masks of its own."""
    layers = [each for each in workload.layers if not isinstance(each, workloads.Dropout)]
    return replace(workload, layers=tuple(layers))


def drawn_workload(seed):
    workload = without_dropout(drawn.draw(seed))
    shape = tuple(min(n, 24) for n in workload.shape[:-1]) + workload.shape[-1:]
    rate = RATES.get(workload.optimizer, workload.learning_rate / 30)
    return replace(workload, shape=shape, learning_rate=rate)


@pytest.mark.parametrize("name", WORKLOADS)
def test_training_tracks_pytorch(backend, name):
    workload = WORKLOADS[name]
    assert_trains_as_pytorch(xpnet_run(workload, backend.backend, backend.jit), workload)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_jax_rival_does_the_same_work(name):
    workload = without_dropout(WORKLOADS[name])
    assert_trains_as_pytorch(jax_run(workload), workload)


# Between them these have every kind of layer and optimizer that is drawn.
@pytest.mark.parametrize("seed", SEEDS)
def test_a_drawn_network_trains_alike_in_all_three_libraries(seed):
    workload = drawn_workload(seed)
    assert_trains_as_pytorch(xpnet_run(workload), workload)
    assert_trains_as_pytorch(jax_run(workload), workload)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_comparison_fails_without_updates(seed):
    workload = drawn_workload(seed)
    idle = xpnet_run(replace(workload, learning_rate=0.0))
    with pytest.raises(AssertionError, match="changed differently"):
        assert_trains_as_pytorch(idle, workload)
    assert min(errors_in_changes(idle, workload).values()) == pytest.approx(1)


@pytest.mark.parametrize("name", ["small_mlp", "dcgan"])
def test_a_gan_trains_alike_in_all_three_libraries(name):
    for library in ("torch", "jax", "llvmlite"):
        require(library)
    gan = gans.GANS[name]._replace(batch_size=BATCH_SIZE)
    noise = np.random.default_rng(0).normal(size=(BATCH_SIZE, gan.noise)).astype("float32")
    epochs = (gans.ENGINES[e](gan, gans.images(gan, 5), noise) for e in ("torch", "xpnet", "jax"))
    expected, *others = ([epoch(), epoch()] for epoch in epochs)
    assert abs(expected[1] - expected[0]) > 0.01
    for found in others:
        assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("causal", [True, False])
def test_the_transformers_train_as_in_pytorch(causal):
    net = transformers.Transformer(causal, 11, 7, 2, 3, 5, 1, 9, "gelu", causal, 0)
    trainers = (transformers.ENGINES[engine](net) for engine in ("torch", "xpnet"))
    expected, found = ([train(net.steps), train(net.steps)] for train in trainers)
    assert expected[1] < expected[0] - 0.01
    assert found == pytest.approx(expected, rel=1e-4)
