"""Huang and others (2017), "Densely connected convolutional networks"."""

from functools import partial
from typing import Any

from xpnet import layers
from xpnet.applications.keras_inputs import decode_predictions
from xpnet.applications.keras_inputs import to_standard_scores as preprocess_input
from xpnet.applications.keras_networks import KerasNetwork, normalized, published

__all__ = ["DenseNet121", "DenseNet169", "DenseNet201", "decode_predictions", "preprocess_input"]

_GROWTH = 32
_Conv = partial(layers.Conv2D, use_bias=False)


def _features(depths: tuple[int, ...], x: Any) -> Any:
    x = _Conv(64, 7, 2, name="conv1_conv")(layers.ZeroPadding2D(3, name="conv1_pad")(x))
    x = layers.ZeroPadding2D(1, name="pool1_pad")(normalized(x, "conv1_"))
    x = layers.MaxPooling2D(3, 2, name="pool1")(x)
    for stage, depth in enumerate(depths, 2):
        for block in range(1, depth + 1):
            at = f"conv{stage}_block{block}"
            new = _Conv(4 * _GROWTH, 1, name=f"{at}_1_conv")(normalized(x, f"{at}_0_"))
            new = _Conv(_GROWTH, 3, 1, "same", name=f"{at}_2_conv")(normalized(new, f"{at}_1_"))
            x = layers.Concatenate(name=f"{at}_concat")([x, new])
        if stage <= len(depths):
            at = f"pool{stage}_"
            x = _Conv(x.shape[-1] // 2, 1, name=f"{at}conv")(normalized(x, at))
            x = layers.AveragePooling2D(2, name=f"{at}pool")(x)
    return normalized(x, "")


def _densenet(name: str, depths: tuple[int, int], *checksums: str) -> KerasNetwork:
    files = published(f"densenet/{name}", *checksums)
    return KerasNetwork(name, partial(_features, (6, 12, *depths)), files)


DenseNet121 = _densenet(
    "densenet121", (24, 16), "9d60b8095a5708f2dcce2bca79d332c7", "30ee3e1110167f948a6b9946edeeb738"
)
DenseNet169 = _densenet(
    "densenet169", (32, 32), "d699b8f76981ab1b30698df4c175e90b", "b8c4d4c20dd625c148057b9ff1c1176b"
)
DenseNet201 = _densenet(
    "densenet201", (48, 32), "1ceb130c1ea1b78c3bf6114dbdfd8807", "c13680b51ded0fb44dff2d8f86ac8bb1"
)
