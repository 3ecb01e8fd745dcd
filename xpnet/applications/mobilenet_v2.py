"""Sandler and others (2018), "MobileNetV2: inverted residuals and linear bottlenecks"."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from xpnet import layers
from xpnet._base.tracebacks import entry_point
from xpnet.activations import ActivationLike
from xpnet.applications.keras_inputs import decode_predictions
from xpnet.applications.keras_inputs import to_unit_range as preprocess_input
from xpnet.applications.keras_networks import KerasNetwork, PublishedFile, Weights
from xpnet.backends import BackendLike
from xpnet.layers.symbols import Symbol
from xpnet.models import Model

__all__ = ["MobileNetV2", "decode_predictions", "preprocess_input"]

# The paper's table 2: channels, number of blocks, and the first block's stride.
_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_TRAINED_ALPHAS, _TRAINED_SIZES = (0.35, 0.5, 0.75, 1.0, 1.3, 1.4), (96, 128, 160, 192, 224)
_Conv = partial(layers.Conv2D, padding="same", use_bias=False)
_Norm = partial(layers.BatchNormalization, momentum=0.999)


@entry_point
def MobileNetV2(
    input_shape: Sequence[int | None] | None = None,
    alpha: float = 1.0,
    include_top: bool = True,
    weights: Weights = "imagenet",
    input_tensor: Symbol | None = None,
    pooling: str | None = None,
    classes: int = 1000,
    classifier_activation: ActivationLike = "softmax",
    name: str | None = None,
    *,
    backend: BackendLike = None,
) -> Model:
    """Return a small, fast network. It takes what `preprocess_input` gives.

    Args:
        input_shape: The images' `(height, width, channels)`. Squares of 96, 128, 160 and 192 have
            weights of their own. Other sizes take those trained on 224.
        alpha: What the numbers of channels are multiplied by.
        include_top: Whether to end in the classes.
        weights: "imagenet", `None` for random ones, or the path of an `.h5` file.
        input_tensor: A symbol to wire the network to, in place of a new `Input`.
        pooling: Without the top, `None` gives feature maps, and "avg" or "max" pools each one.
        classes: The number of output units of the top. Any but 1000 needs other weights.
        classifier_activation: The top's activation. `None` gives logits.
        name: The model's name. By default it holds `alpha` and the size.
        backend: Where the model computes. By default, `xpnet.get_backend()`.
    """
    if not alpha > 0:
        raise ValueError(f"alpha must be above 0, not {alpha!r}.")
    if weights == "imagenet" and alpha not in _TRAINED_ALPHAS:
        raise ValueError(f"alpha={alpha} needs weights=None. Those trained are {_TRAINED_ALPHAS}.")
    sides = tuple(input_shape or getattr(input_tensor, "shape", ())[1:])[:2]
    size = next((n for n in _TRAINED_SIZES if sides == (n, n)), 224)
    stem = f"mobilenet_v2/mobilenet_v2_weights_tf_dim_ordering_tf_kernels_{float(alpha)}_{size}"
    files = PublishedFile(f"{stem}.h5"), PublishedFile(f"{stem}_no_top.h5")
    height = sides[0] if sides else size if include_top else None
    usual = f"mobilenetv2_{alpha:.2f}_{size if weights == 'imagenet' else height}"
    network = KerasNetwork(usual, partial(_features, alpha), files, size)
    top = pooling, classes, classifier_activation, name
    return network(include_top, weights, input_tensor, input_shape, *top, backend=backend)


def _features(alpha: float, x: Any) -> Any:
    x = _Conv(_rounded(32 * alpha), 3, 2, name="Conv1")(x)
    x = layers.ReLU(6.0, name="Conv1_relu")(_Norm(name="bn_Conv1")(x))
    blocks = [(width, 1 if n else step) for width, depth, step in _STAGES for n in range(depth)]
    for number, (width, stride) in enumerate(blocks):
        x = _bottleneck(x, _rounded(int(width * alpha)), stride, number)
    x = _Conv(_rounded(1280 * max(alpha, 1)), 1, name="Conv_1")(x)
    return layers.ReLU(6.0, name="out_relu")(_Norm(name="Conv_1_bn")(x))


def _bottleneck(x: Any, width: int, stride: int, number: int) -> Any:
    at = f"block_{number}" if number else "expanded_conv"
    y = _activated(_Conv(6 * x.shape[-1], 1, name=f"{at}_expand"), x) if number else x
    if stride > 1:  # As "same" would pad. Keras takes an unknown size to be even.
        before = [(size or 0) % 2 for size in y.shape[1:3]]
        y = layers.ZeroPadding2D(((before[0], 1), (before[1], 1)), name=f"{at}_pad")(y)
    padding = "valid" if stride > 1 else "same"
    depthwise = layers.DepthwiseConv2D(3, stride, padding, use_bias=False, name=f"{at}_depthwise")
    y = _Conv(width, 1, name=f"{at}_project")(_activated(depthwise, y))
    y = _Norm(name=f"{at}_project_BN")(y)
    return layers.Add(name=f"{at}_add")([x, y]) if (stride, width) == (1, x.shape[-1]) else y


def _activated(layer: layers.Layer, x: Any) -> Any:
    return layers.ReLU(6.0, name=f"{layer.name}_relu")(_Norm(name=f"{layer.name}_BN")(layer(x)))


def _rounded(channels: float) -> int:
    """Round to a multiple of 8, but never down by more than a tenth."""
    nearest = int(channels / 8 + 0.5) * 8
    return max(8, nearest if nearest >= 0.9 * channels else nearest + 8)
