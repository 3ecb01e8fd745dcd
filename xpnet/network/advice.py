"""Warnings about data and models that run, but are most likely not what was meant."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpnet import layers
from xpnet._base.tracebacks import warn
from xpnet.layers.core import Projection
from xpnet.layers.internals import all_layers
from xpnet.layers.noise import Stochastic
from xpnet.losses import Crossentropy
from xpnet.network.learned import PixelScale
from xpnet.network.network import Network, is_model, network_of
from xpnet.objectives.head import OutputHead

_SAMPLE = 16  # Rows.
_SMALLEST_IMAGE = 28 * 28
_KEEP_THE_SCALE = (layers.Flatten, layers.Reshape, layers.Permute, Stochastic)


def pixel_scale(x: Any) -> PixelScale:
    """Tell from its first rows whether a NumPy array holds 8-bit pixels, raw or divided by 255."""
    if not isinstance(x, np.ndarray) or not len(x) or math.prod(x.shape[1:]) < _SMALLEST_IMAGE:
        return None
    sample = x[:_SAMPLE].reshape(-1)[: 2**18].astype(np.float32)
    if not (sample.min() >= 0 and sample.max() <= 255):
        return None
    raw = sample.max() > 1
    levels = sample if raw else sample * 255
    if levels.max() < 128 or abs(levels - levels.round()).max() > 1e-3:
        return None
    if len(np.unique(levels.round())) < 16:  # Flags or counts.
        return None
    return "0 to 255" if raw else "0 to 1"


def check_first_layer(network: Network, scale: PixelScale) -> None:
    """Warn of pixels that are scaled twice, or never."""
    first, second, *_ = *_computing(network), None, None
    shrinks = isinstance(first, layers.Rescaling) and np.max(np.abs(first.scale)) < 0.01
    if scale == "0 to 1" and shrinks:
        warn(
            f"x runs from 0 to 1 already, and {first!r} scales it down again, so training will be "
            "slow. Remove that layer, or pass pixels from 0 to 255."
        )
    learns = isinstance(first, Projection) and first.trainable
    if scale == "0 to 255" and learns and not isinstance(second, layers.BatchNormalization):
        warn(
            f"x holds pixels from 0 to 255, and nothing scales them before {first!r}, so training "
            "will be poor. Put layers.Rescaling(1 / 255) first."
        )


def check_padding(network: Network) -> None:
    """Warn if a text's result depends on how long the others are."""
    readers = (layer for text in network.text_inputs().values() for layer in text.readers)
    for layer in (each for each in readers if isinstance(each, layers.TextVectorization)):
        tables = [x for x in all_layers(network.layer) if isinstance(x, layers.Embedding)]
        pads = layer.output_mode == "int" and layer.split and not layer.output_sequence_length
        if pads and not any(table.mask_zero for table in tables):
            warn(
                f"{layer!r} pads each text to the longest that comes with it, and nothing masks "
                "the padding, so a prediction depends on the other texts. Give the Embedding "
                "mask_zero=True, or this layer an output_sequence_length."
            )


def check_same_scale(trained_on: PixelScale, x: Any, what: str) -> None:
    """Warn of pixels on another scale than those of the last `fit`."""
    if trained_on and (scale := pixel_scale(x)) not in (None, trained_on):
        warn(
            f"{what} holds pixels from {scale}, but the model was trained on {trained_on}. Scale "
            "it as the training data was, or let layers.Rescaling(1 / 255) do so in the model."
        )


def check_last_layer(head: OutputHead) -> None:
    """Warn of logits that a ReLU cuts off."""
    if isinstance(head.loss, Crossentropy) and head.bounds == (0, math.inf):
        warn(
            f"The output {head.name!r} ends in relu, so a class whose unit falls to 0 stops "
            "being learned. Give the last layer activation='softmax' ('sigmoid' for one unit), "
            "or none."
        )


def _computing(network: Network) -> Iterator[layers.Layer]:
    """Yield the layers in the order that they run, but for those that only move values."""
    for call in network.wired().calls:
        inner = network_of(call.layer) if is_model(call.layer) else None
        if inner and inner.wiring and inner.wiring.calls:
            yield from _computing(inner)
        elif not isinstance(call.layer, _KEEP_THE_SCALE):
            yield call.layer
