"""The network, augmentation and schedule for a set of labelled images."""

import math
from typing import Any, NamedTuple

import numpy as np

from xpnet import applications, layers, losses, optimizers, regularizers, schedules
from xpnet.applications.resnet import ResNet
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.models import Model, Sequential

PRETRAINED = {net.name: net for net in (applications.ResNet18, applications.ResNet50)}

_PROBED = 5000  # The most images that a new top is first fitted to.


class ImagePlan(NamedTuple):
    """A compiled model, and how long to train it."""

    model: Model
    epochs: int
    batch_size: int


def from_scratch(data: Labelled, mirror: bool, epochs: int | None) -> ImagePlan:
    """Plan a small residual network. Each stage halves the image, down to about 4 pixels."""
    count, *size, channels = data.x.shape
    stages = min(5, max(1, round(math.log2(min(size) / 4))))
    widest = 64 if channels == 1 and max(size) <= 32 else 128
    epochs = epochs or min(60, max(5, round(2200 / math.sqrt(count))))
    batch_size = _batch_size(count, 128 if count > 10_000 else 32)
    # The statistics should come from the end of the cycle, however few its steps.
    momentum = min(0.9, max(0.5, 1 - 10 * batch_size / (epochs * count)))

    def convolved(x: Any, filters: int) -> Any:
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=momentum)(x))

    image = layers.Input((*size, channels), name="image")
    x = _augmented(image, mirror, 1 / 16 if count > 10_000 else 1 / 8)
    x = layers.Rescaling(1 / 64, offset=-2)(x)
    for stage in reversed(range(stages)):
        filters = max(16, widest >> stage)
        x = layers.MaxPooling2D(2, padding="same")(convolved(x, filters))
        x = layers.Add()([x, convolved(convolved(x, filters), filters)])
    logits = layers.Dense(len(data.classes or ()))(layers.GlobalAveragePooling2D()(x))
    model = Model(image, logits, name="images", classes=data.classes)
    _compile(model, rate=0.006, decay=0.1)
    return ImagePlan(model, epochs, batch_size)


def fine_tuned(data: Labelled, mirror: bool, epochs: int | None, network: ResNet) -> ImagePlan:
    """Plan to fit a new top to fixed features, and then the later stages too: Kumar et al. (2022).

    The gradients of a random top would undo what those stages know.
    """
    count, *shape = data.x.shape
    base = network(include_top=False, pooling="avg", input_shape=shape)
    for layer in base.layers:
        late = layer.name.startswith(("layer3", "layer4"))
        layer.trainable = late and not isinstance(layer, layers.BatchNormalization)
    image, top = layers.Input(shape, name="image"), layers.Dense(len(data.classes or ()))
    logits = top(base(_augmented(image, mirror, 1 / 16)))
    model = Model(image, logits, name="images", classes=data.classes)

    rows = balanced_sample(data.y, _PROBED)
    parts = np.array_split(rows, math.ceil(len(rows) / 256))
    features = np.concatenate([base.predict(pixels(data.x, part)) for part in parts])
    top.set_weights(_linear_probe(features, data.y[rows], top.units))
    _compile(model, rate=0.002, decay=0.01)
    return ImagePlan(
        model, epochs or min(8, max(2, round(180 / math.sqrt(count)))), _batch_size(count, 32)
    )


def can_mirror(data: Labelled) -> bool:
    """Tell whether no class leans to one side, as digits, letters and arrows do.

    An image minus its mirror image averages to nothing over a class that faces either way.
    """
    rows, step = balanced_sample(data.y, 2000), math.ceil(max(data.x.shape[1:3]) / 32)
    images = pixels(data.x, rows)[:, ::step]
    grey, mirrored = (images[:, :, ::way].mean(-1, np.float32) for way in (step, -step))
    asymmetry = (grey - mirrored).reshape(len(rows), -1)
    asymmetry /= np.linalg.norm(asymmetry, axis=1, keepdims=True) + 1e-6
    for label in np.unique(data.y[rows]):
        own = asymmetry[data.y[rows] == label]
        if (n := len(own)) > 1:
            agreement = (np.sum(own.sum(axis=0) ** 2) - np.sum(own**2)) / (n * (n - 1))
            if agreement > max(0.05, 2 / n):  # The mean cosine of two images; chance is below 1/n.
                return False
    return True


def balanced_sample(labels: Any, most: int) -> Any:
    """Return up to `most` sorted row numbers, taking from each class by turns."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    turns = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return np.sort(order[np.argsort(turns, kind="stable")[:most]])


def pixels(x: Any, rows: Any) -> Any:
    """Return some rows of an array, or of images that are yet to be read."""
    return x.take(rows) if isinstance(x, LazyRows) else x[rows]


def _batch_size(count: int, most: int) -> int:
    """Return a batch size that leaves no small last batch, whose noise would spoil every epoch."""
    sizes = range(min(count, most), 0, -1)
    return next(size for size in sizes if not 0 < count % size < size / 2)


def _augmented(x: Any, mirror: bool, shift: float) -> Any:
    x = layers.RandomFlip("horizontal")(x) if mirror else x
    return layers.RandomTranslation(shift, shift, interpolation="nearest")(x)


def _compile(model: Model, rate: float, decay: float) -> None:
    optimizer = optimizers.AdamW(schedules.OneCycle(rate, pct_start=0.25), weight_decay=decay)
    model.compile(optimizer, losses.CategoricalCrossentropy(label_smoothing=0.1), ["accuracy"])


def _linear_probe(features: Any, labels: Any, classes: int) -> list[Any]:
    """Return the kernel and bias of a logistic regression."""
    mean = features.mean(axis=0)
    scale = float((features - mean).std()) or 1.0
    dense = layers.Dense(
        classes, kernel_initializer="zeros", kernel_regularizer=regularizers.L2(10 / len(labels))
    )
    probe = Sequential([dense], classes=range(classes))
    _compile(probe, rate=0.003, decay=0)
    epochs = max(20, 20_000 // len(labels))
    probe.fit(
        (features - mean) / scale,
        labels,
        epochs=epochs,
        batch_size=64,
        distributed=False,
        verbose=0,
    )
    kernel, bias = dense.get_weights()
    return [kernel / scale, bias - mean @ kernel / scale]
