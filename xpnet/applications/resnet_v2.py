"""He and others (2016), "Identity mappings in deep residual networks"."""

from functools import partial
from typing import Any

from xpnet import layers
from xpnet.applications.keras_inputs import decode_predictions
from xpnet.applications.keras_inputs import to_unit_range as preprocess_input
from xpnet.applications.keras_networks import KerasNetwork, normalized, published

__all__ = ["ResNet50V2", "ResNet101V2", "ResNet152V2", "decode_predictions", "preprocess_input"]


def _features(depths: tuple[int, ...], x: Any) -> Any:
    x = layers.Conv2D(64, 7, 2, name="conv1_conv")(layers.ZeroPadding2D(3, name="conv1_pad")(x))
    x = layers.MaxPooling2D(3, 2, name="pool1_pool")(layers.ZeroPadding2D(1, name="pool1_pad")(x))
    for stage, depth in enumerate(depths):
        for block in range(1, depth + 1):
            stride = 2 if block == depth and stage < len(depths) - 1 else 1
            x = _residual(x, 64 * 2**stage, stride, f"conv{stage + 2}_block{block}")
    return normalized(x, "post_")


def _residual(x: Any, width: int, stride: int, at: str) -> Any:
    active = normalized(x, f"{at}_preact_")
    y = normalized(layers.Conv2D(width, 1, use_bias=False, name=f"{at}_1_conv")(active), f"{at}_1_")
    y = layers.ZeroPadding2D(1, name=f"{at}_2_pad")(y)
    y = layers.Conv2D(width, 3, stride, use_bias=False, name=f"{at}_2_conv")(y)
    y = normalized(y, f"{at}_2_")
    if x.shape[-1] != 4 * width:
        x = layers.Conv2D(4 * width, 1, name=f"{at}_0_conv")(active)
    elif stride > 1:
        x = layers.MaxPooling2D(1, stride, name=f"{at}_0_pool")(x)
    return layers.Add(name=f"{at}_out")([x, layers.Conv2D(4 * width, 1, name=f"{at}_3_conv")(y)])


def _resnet(name: str, depths: tuple[int, int], *checksums: str) -> KerasNetwork:
    files = published(f"resnet/{name}", *checksums)
    return KerasNetwork(name, partial(_features, (3, *depths, 3)), files)


ResNet50V2 = _resnet(
    "resnet50v2", (4, 6), "3ef43a0b657b3be2300d5770ece849e0", "fac2f116257151a9d068a22e544a4917"
)
ResNet101V2 = _resnet(
    "resnet101v2", (4, 23), "6343647c601c52e1368623803854d971", "c0ed64b8031c3730f411d2eb4eea35b5"
)
ResNet152V2 = _resnet(
    "resnet152v2", (8, 36), "a49b44d1979771252814e80f8ec446f9", "ed17cf2e0169df9d443503ef94b23b33"
)
