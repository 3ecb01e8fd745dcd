"""He and others (2016), as timm and torchvision build it: a block's 3x3 kernel has the stride."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xpnet import layers
from xpnet._base.arguments import choose, flag, integer, label
from xpnet.applications import imagenet
from xpnet.backends import BackendLike, use_backend
from xpnet.data.images import ImagePreprocessing
from xpnet.models import Model

_POOLS = {"avg": layers.GlobalAveragePooling2D, "max": layers.GlobalMaxPooling2D}


@dataclass(frozen=True)
class ResNet:
    """One depth of ResNet. Calling it makes a model, with the arguments of `__call__`.

    Args:
        name: The default name of its models.
        repository: The Hugging Face repository that holds its ImageNet weights.
        depths: The number of blocks in each stage.
        block: The kernel size of each convolution in a block, and its filters in the first stage.
    """

    name: str
    repository: str
    depths: tuple[int, ...]
    block: tuple[tuple[int, int], ...]

    def __call__(
        self,
        include_top: bool = True,
        weights: str | os.PathLike[str] | None = "imagenet",
        *,
        input_shape: Sequence[int] = (224, 224, 3),
        pooling: str | None = None,
        classes: int = 1000,
        name: str | None = None,
        backend: BackendLike = None,
    ) -> Model:
        """Return a model that takes paths, or RGB pixels from 0 to 255, and gives logits.

        Args:
            include_top: Whether to end in the logits of the classes.
            weights: "imagenet", which downloads them the first time, `None` for random ones, or the
                path of timm's safetensors file.
            input_shape: The images' `(height, width, 3)`.
            pooling: Without the top, `None` gives feature maps, and "avg" or "max" pools each one.
            classes: The number of output units. Any but 1000 needs `weights=None` and the top.
            name: The model's name. By default it is the network's, such as "resnet18".
            backend: Where the model computes, such as "numpy" or "cupy". By default,
                `xpnet.get_backend()`.
        """
        if not isinstance(input_shape, Sequence) or tuple(input_shape[2:]) != (3,):
            raise ValueError(f"input_shape must be (height, width, 3), not {input_shape!r}.")
        preprocessing = ImagePreprocessing(input_shape[:2], crop=0.95)
        pool = None if pooling is None else choose(pooling, _POOLS, "pooling")
        if flag(include_top, "include_top") and pooling not in (None, "avg"):
            raise ValueError("The top averages. Pass include_top=False to choose the pooling.")
        if integer(classes, "classes") != 1000 and (weights is not None or not include_top):
            raise ValueError(
                f"classes={classes} needs weights=None and the top. To keep the trained weights, "
                "pass include_top=False and pooling='avg', and add a Dense layer."
            )
        path = imagenet.download_weights(self.repository) if weights == "imagenet" else weights

        with use_backend(backend):
            image = layers.Input(preprocessing.shape, name="image")
            x = self._features(imagenet.standardising_layer()(image))
            if include_top or pool:
                x = (pool or _POOLS["avg"])(name="pool")(x)
            if include_top:
                x = layers.Dense(classes, name="fc")(x)
            model = Model(image, x, name=self.name, backend=backend)
        if path is not None:
            imagenet.load_timm_weights(model, path)
            model.classes = imagenet.imagenet_classes() if include_top else None
        model.preprocessing = preprocessing
        model.name = model.name if name is None else label(name)
        return model

    def _features(self, x: Any) -> Any:
        x = layers.ReLU(name="act1")(_conv_and_norm(x, 64, 7, 2, "conv1", "bn1"))
        x = layers.MaxPooling2D(3, 2, padding=1, name="maxpool")(x)
        for stage, depth in enumerate(self.depths):
            for number in range(depth):
                stride = 2 if stage and not number else 1
                x = self._residual(x, 2**stage, stride, f"layer{stage + 1}.{number}")
        return x

    def _residual(self, x: Any, widening: int, stride: int, at: str) -> Any:
        y, strided = x, [size for size, _ in self.block].index(3) + 1
        for n, (size, filters) in enumerate(self.block, 1):
            step = stride if n == strided else 1
            y = _conv_and_norm(y, filters * widening, size, step, f"{at}.conv{n}", f"{at}.bn{n}")
            if n < len(self.block):
                y = layers.ReLU(name=f"{at}.act{n}")(y)
        if stride > 1 or y.shape != x.shape:
            x = _conv_and_norm(
                x, y.shape[-1], 1, stride, f"{at}.downsample.0", f"{at}.downsample.1"
            )
        return layers.ReLU(name=f"{at}.out")(layers.Add(name=f"{at}.add")([y, x]))


def _conv_and_norm(x: Any, filters: int, size: int, stride: int, conv: str, norm: str) -> Any:
    """Convolve and normalise as PyTorch does. With a stride, "same" would pad unevenly."""
    if stride > 1 and size > 1:
        x = layers.ZeroPadding2D(size // 2, name=f"{conv}.pad")(x)
    padding = "valid" if stride > 1 else "same"
    x = layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=conv
    )(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm)(x)


ResNet18 = ResNet("resnet18", "timm/resnet18.a1_in1k", (2, 2, 2, 2), ((3, 64), (3, 64)))
ResNet50 = ResNet("resnet50", "timm/resnet50.a1_in1k", (3, 4, 6, 3), ((1, 64), (3, 64), (1, 256)))
