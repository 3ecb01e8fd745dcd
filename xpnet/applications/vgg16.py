"""Simonyan and Zisserman (2015), "Very deep convolutional networks"."""

from functools import partial
from typing import Any

from xpnet import layers
from xpnet.applications.keras_inputs import decode_predictions
from xpnet.applications.keras_inputs import to_centred_bgr as preprocess_input
from xpnet.applications.keras_networks import KerasNetwork, published

__all__ = ["VGG16", "decode_predictions", "preprocess_input"]


def vgg(name: str, depth: int, *checksums: str) -> KerasNetwork:
    """Describe the network that has `depth` convolutions in each of its last three blocks."""
    files = published(f"{name}/{name}", *checksums)
    return KerasNetwork(name, partial(_features, depth), files, neck=_neck)


def _features(depth: int, x: Any) -> Any:
    for block, filters in enumerate((64, 128, 256, 512, 512), 1):
        for n in range(2 if block <= 2 else depth):
            name = f"block{block}_conv{n + 1}"
            x = layers.Conv2D(filters, 3, padding="same", activation="relu", name=name)(x)
        x = layers.MaxPooling2D(name=f"block{block}_pool")(x)
    return x


def _neck(x: Any) -> Any:
    x = layers.Dense(4096, "relu", name="fc1")(layers.Flatten(name="flatten")(x))
    return layers.Dense(4096, "relu", name="fc2")(x)


VGG16 = vgg("vgg16", 3, "64373286793e3c8b2b4e3219cbf3544b", "6d6bbae143d832006294945121d1f1fc")
