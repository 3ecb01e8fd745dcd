"""Workloads, described once for every library: layers, weights, data and arithmetic."""

import math
from dataclasses import dataclass

import numpy as np

from xpnet import datasets

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-7
WEIGHT_DECAY = 0.004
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
    stride: int = 1


@dataclass(frozen=True)
class Depthwise:
    """With same padding."""

    size: int
    stride: int = 1


@dataclass(frozen=True)
class Transposed:
    """Doubles the height and the width. `size` is even."""

    filters: int
    size: int


@dataclass(frozen=True)
class Embedding:
    ids: int
    width: int


@dataclass(frozen=True)
class Residual:
    """The sum of two runs of layers on one input."""

    layers: tuple
    shortcut: tuple = ()


@dataclass(frozen=True)
class GroupNorm:
    groups: int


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


@dataclass(frozen=True)
class MaxPool:
    """Size 2, stride 2."""


@dataclass(frozen=True)
class AveragePool:
    """Size 2, stride 2."""


@dataclass(frozen=True)
class GlobalAverage:
    pass


@dataclass(frozen=True)
class BatchNorm:
    pass


@dataclass(frozen=True)
class LayerNorm:
    pass


@dataclass(frozen=True)
class Gate:
    """A layer that no library has: `x * sigmoid(slope * x + shift)`, by channel."""


@dataclass(frozen=True)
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
    own_loss: bool = False
    """Add one minus the right class's probability, in a loss that no library has."""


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


def shape_after(layers, shape):
    """Return one row's shape after `layers`."""
    for layer in layers:
        *space, channels = shape
        match layer:
            case Dense(units):
                shape = (*space, units)
            case Conv(filters, size, padding, stride):
                lost = size - 1 if padding == "valid" else 0
                shape = (*(math.ceil((n - lost) / stride) for n in space), filters)
            case Depthwise(_, stride):
                shape = (*(math.ceil(n / stride) for n in space), channels)
            case Transposed(filters):
                shape = (*(2 * n for n in space), filters)
            case Embedding(_, width):
                shape = (*shape, width)
            case Residual(main):
                shape = shape_after(main, shape)
            case SideBySide(branches):
                shape = (*space, sum(branch.filters for branch in branches))
            case MaxPool() | AveragePool():
                shape = (*(n // 2 for n in space), channels)
            case GlobalAverage():
                shape = (channels,)
            case Flatten():
                shape = (math.prod(shape),)
    return shape


def _simple_layers(layers, shape):
    """Yield `(layer, input shape, output shape)` in order, going inside branches."""
    for layer in layers:
        before, shape = shape, shape_after([layer], shape)
        match layer:
            case Residual(main, shortcut):
                yield from _simple_layers(main, before)
                yield from _simple_layers(shortcut, before)
            case SideBySide(branches):
                for branch in branches:
                    yield from _simple_layers([branch], before)
            case _:
                yield layer, before, shape


def _kernel_shape(layer, before, after):
    window = (getattr(layer, "size", 1),) * (len(before) - 1)
    match layer:
        case Dense():
            return before[-1], after[-1]
        case Conv():
            return *window, before[-1], after[-1]
        case Depthwise():
            return *window, before[-1], 1
        case Transposed():
            return *window, after[-1], before[-1]
    return None


def initial_weights(workload):
    """`(layer, arrays)` for each layer with weights, in Keras's layout and order."""
    rng = np.random.default_rng(0)
    weights = []
    for layer, before, after in _simple_layers(workload.layers, workload.shape):
        if shape := _kernel_shape(layer, before, after):
            limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
            arrays = [rng.uniform(-limit, limit, shape), np.zeros(after[-1])]
        elif isinstance(layer, Embedding):
            arrays = [rng.uniform(-0.5, 0.5, (layer.ids, layer.width))]
        elif isinstance(layer, BatchNorm | LayerNorm | GroupNorm | Gate):
            values = (1, 0, 0, 1) if isinstance(layer, BatchNorm) else (1, 0)
            arrays = [np.full(after[-1], value) for value in values]
        else:
            continue
        weights.append((layer, [array.astype(np.float32) for array in arrays]))
    return weights


def matrix_flops(workload):
    """Operations in one step's direct convolutions and matrix products."""
    total = 0
    for layer, before, after in _simple_layers(workload.layers, workload.shape):
        if shape := _kernel_shape(layer, before, after):
            # Forward, the kernel's gradient, and the input's gradient unless that is the data.
            passes = 2 if before is workload.shape else 3
            positions = before if isinstance(layer, Transposed) else after
            total += 2 * passes * math.prod(shape) * math.prod(positions[:-1])
    return total * workload.batch_size


def make_data(workload, rows):
    """Real pixels in [0, 1] with their labels: `fashion-sample`, repeated up to `rows`."""
    sample = datasets.load("fashion-sample")
    images, labels = sample.x_train[:rows], np.resize(sample.y_train, rows)
    if isinstance(first := workload.layers[0], Embedding):  # Some words are far commoner.
        words = np.random.default_rng(0).zipf(1.2, (rows, *workload.shape))
        return (words % first.ids).astype(np.int32), labels
    if workload.shape == (32, 32, 3):
        grey = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)])
        images = np.concatenate([grey, grey[:, ::-1], grey[:, :, ::-1]], axis=-1)
    x = np.empty((rows, *workload.shape), np.float32)
    for start in range(0, x.size, images.size):  # No second copy, which would be the peak memory.
        part = x.reshape(-1)[start : start + images.size]
        part[:] = images.reshape(-1)[: len(part)]
    x /= 255
    return x, labels
