"""The six workloads, described once for every library: layers, weights, data and arithmetic."""

import math
from dataclasses import dataclass

import numpy as np

from xpnet import datasets

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-7
NORM_MOMENTUM = 0.99
NORM_EPSILON = 1e-3


@dataclass(frozen=True)
class Dense:
    units: int


@dataclass(frozen=True)
class Conv:
    filters: int
    size: int
    padding: str


@dataclass(frozen=True)
class SideBySide:
    """Convolutions of one input, concatenated along the channels."""

    branches: tuple[Conv, ...]


@dataclass(frozen=True)
class Activation:
    name: str


@dataclass(frozen=True)
class Dropout:
    rate: float


class MaxPool:
    """2x2, stride 2."""


class BatchNorm:
    pass


class Flatten:
    pass


@dataclass(frozen=True)
class Workload:
    """A float32 classifier, trained with softmax cross-entropy on its logits."""

    shape: tuple[int, ...]
    layers: tuple
    batch_size: int
    optimizer: str
    rows: int
    """The size of the data set that such a model is trained on."""
    short_rows: int
    """Few enough for a slow engine to finish an epoch in seconds."""
    learning_rate: float = 0.001


RELU, TANH = Activation("relu"), Activation("tanh")


def _vgg_block(filters):
    return (*(Conv(filters, 3, "same"), BatchNorm(), RELU) * 2, MaxPool())


# fmt: off
WORKLOADS = {
    "tiny_mlp": Workload(
        (784,), (Dense(10), RELU, Dense(10)),
        batch_size=32, optimizer="sgd", rows=60_000, short_rows=60_000, learning_rate=0.01,
    ),
    "fashion_mlp": Workload(
        (784,), (Dense(300), RELU, Dense(100), RELU, Dense(10)),
        batch_size=100, optimizer="adam", rows=60_000, short_rows=60_000,
    ),
    "wide_mlp": Workload(
        (784,), (*(Dense(1024), RELU) * 3, Dense(10)),
        batch_size=256, optimizer="adam", rows=60_000, short_rows=25_600,
    ),
    "simple_cnn": Workload(
        (28, 28, 1),
        (
            SideBySide((Conv(8, 3, "same"), Conv(8, 5, "same"))), RELU, MaxPool(), Flatten(),
            Dense(512), TANH, Dense(128), TANH, Dense(10), RELU, Dense(10),
        ),
        batch_size=64, optimizer="adam", rows=60_000, short_rows=6_400,
    ),
    "convnet": Workload(
        (28, 28, 1),
        (
            Conv(32, 3, "valid"), RELU, MaxPool(), Conv(64, 3, "valid"), RELU, MaxPool(),
            Flatten(), Dropout(0.5), Dense(10),
        ),
        batch_size=128, optimizer="adam", rows=60_000, short_rows=7_680,
    ),
    "vgg_bn": Workload(
        (32, 32, 3), (*_vgg_block(32), *_vgg_block(64), *_vgg_block(128), Flatten(), Dense(10)),
        batch_size=128, optimizer="adam", rows=50_000, short_rows=2_048,
    ),
}
# fmt: on


def _weighted_layers(layers, shape):
    """Yield `(layer, input shape, output shape)` for the layers with weights, in order."""
    for layer in layers:
        before = shape
        match layer:
            case Dense(units):
                shape = (units,)
            case Conv(filters, size, padding):
                lost = size - 1 if padding == "valid" else 0
                shape = (shape[0] - lost, shape[1] - lost, filters)
            case SideBySide(branches):
                for branch in branches:
                    yield from _weighted_layers([branch], shape)
                shape = (*shape[:2], sum(branch.filters for branch in branches))
            case MaxPool():
                shape = (shape[0] // 2, shape[1] // 2, shape[2])
            case Flatten():
                shape = (math.prod(shape),)
        if isinstance(layer, Dense | Conv | BatchNorm):
            yield layer, before, shape


def _window(layer):
    return (layer.size, layer.size) if isinstance(layer, Conv) else ()


def initial_weights(workload):
    """One list of arrays per layer with weights, in Keras's layout and order."""
    rng = np.random.default_rng(0)
    weights = []
    for layer, (*_, inputs), (*_, outputs) in _weighted_layers(workload.layers, workload.shape):
        if isinstance(layer, BatchNorm):
            weights.append([np.full(outputs, value, np.float32) for value in (1, 0, 0, 1)])
        else:
            limit = math.sqrt(6 / (math.prod(_window(layer)) * (inputs + outputs)))
            kernel = rng.uniform(-limit, limit, (*_window(layer), inputs, outputs))
            weights.append([kernel.astype(np.float32), np.zeros(outputs, np.float32)])
    return weights


def matrix_flops(workload):
    """Operations in one step's direct convolutions and matrix products."""
    total = 0
    for layer, before, after in _weighted_layers(workload.layers, workload.shape):
        if not isinstance(layer, BatchNorm):
            # Forward, the kernel's gradient, and the input's gradient unless that is the data.
            passes = 2 if before is workload.shape else 3
            total += 2 * passes * math.prod(_window(layer)) * before[-1] * math.prod(after)
    return total * workload.batch_size


def make_data(workload, rows):
    """Real images in [0, 1] with their labels: `fashion-sample`, repeated up to `rows`."""
    sample = datasets.load("fashion-sample")
    images = sample.x_train[:rows]
    if workload.shape == (32, 32, 3):
        grey = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])
        images = np.concatenate([grey, grey[:, ::-1], grey[:, :, ::-1]], axis=-1)
    picks = np.arange(rows) % len(images)
    x = images.reshape(-1, *workload.shape)[picks].astype(np.float32)
    x /= 255
    return x, sample.y_train[picks]
