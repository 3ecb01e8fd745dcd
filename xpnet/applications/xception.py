"""Chollet (2017), "Xception: deep learning with depthwise separable convolutions"."""

from typing import Any

from xpnet import layers
from xpnet.applications.keras_inputs import decode_predictions
from xpnet.applications.keras_inputs import to_unit_range as preprocess_input
from xpnet.applications.keras_networks import KerasNetwork, published

__all__ = ["Xception", "decode_predictions", "preprocess_input"]

_BLOCKS = ((128, 128), (256, 256), (728, 728), *[(728, 728, 728)] * 8, (728, 1024))


def _features(x: Any) -> Any:
    for at, filters, stride in (("block1_conv1", 32, 2), ("block1_conv2", 64, 1)):
        x = layers.Conv2D(filters, 3, stride, use_bias=False, name=at)(x)
        x = _rectified(layers.BatchNormalization(name=f"{at}_bn")(x), at)
    for block, widths in enumerate(_BLOCKS, 2):
        x = _residual(x, widths, f"block{block}")
    for at, filters in (("block14_sepconv1", 1536), ("block14_sepconv2", 2048)):
        x = _rectified(_separable(x, filters, at), at)
    return x


def _residual(x: Any, widths: tuple[int, ...], block: str) -> Any:
    y = x
    for n, filters in enumerate(widths, 1):
        at = f"{block}_sepconv{n}"
        y = _separable(y if at == "block2_sepconv1" else _rectified(y, at), filters, at)
    if y.shape[-1] != x.shape[-1]:
        x = layers.Conv2D(widths[-1], 1, 2, "same", use_bias=False, name=f"{block}_shortcut")(x)
        y = layers.MaxPooling2D(3, 2, "same", name=f"{block}_pool")(y)
        x = layers.BatchNormalization(name=f"{block}_shortcut_bn")(x)
    return layers.Add(name=f"{block}_add")([y, x])


def _separable(x: Any, filters: int, at: str) -> Any:
    x = layers.SeparableConv2D(filters, 3, padding="same", use_bias=False, name=at)(x)
    return layers.BatchNormalization(name=f"{at}_bn")(x)


def _rectified(x: Any, at: str) -> Any:
    return layers.Activation("relu", name=f"{at}_act")(x)


Xception = KerasNetwork(
    "xception",
    _features,
    published(
        "xception/xception", "0a58e3b7378bc2990ea3b43d5981f1f6", "b0042744bf5b25fce3cb969f33bebb97"
    ),
    size=299,
)
