"""Warnings about data and models that run, but are most likely not what was meant."""

import math
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np

from xpnet import layers
from xpnet._base.tracebacks import warn
from xpnet.layers.core import Projection
from xpnet.layers.noise import Stochastic
from xpnet.losses import Crossentropy
from xpnet.models.network import Network
from xpnet.training.objective import Goal
from xpnet.training.outputs import Output

Scale: TypeAlias = Literal["0 to 1", "0 to 255"] | None

_SAMPLE = 16  # Rows.
_SMALLEST_IMAGE = 28 * 28
_KEEP_THE_SCALE = (layers.Flatten, layers.Reshape, layers.Permute, Stochastic)


def pixel_scale(x: Any) -> Scale:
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


def check_first_layer(model: Network, scale: Scale) -> None:
    """Warn of pixels that are scaled twice, or never."""
    first, second, *_ = *_computing(model), None, None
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


def check_same_scale(trained_on: Scale, x: Any, what: str) -> None:
    """Warn of pixels on another scale than those of the last `fit`."""
    if trained_on and (scale := pixel_scale(x)) not in (None, trained_on):
        warn(
            f"{what} holds pixels from {scale}, but the model was trained on {trained_on}. Scale "
            "it as the training data was, or let layers.Rescaling(1 / 255) do so in the model."
        )


def check_last_layer(output: Output, goal: Goal) -> None:
    """Warn of logits that a ReLU cuts off."""
    if isinstance(goal.loss, Crossentropy) and output.reach == (0, math.inf):
        warn(
            f"The output {output.name!r} ends in relu, so a class whose unit falls to 0 stops "
            "being learned. Give the last layer activation='softmax' ('sigmoid' for one unit), "
            "or none."
        )


def _computing(model: Network) -> Iterator[layers.Layer]:
    """Yield the layers in the order that they run, but for those that only move values."""
    for call in model._wiring:
        if isinstance(call.layer, Network) and call.layer._wiring:
            yield from _computing(call.layer)
        elif not isinstance(call.layer, _KEEP_THE_SCALE):
            yield call.layer
