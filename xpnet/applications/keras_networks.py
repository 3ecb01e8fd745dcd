"""What the networks with Keras's layer names, inputs and published weights share."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xpnet import activations, layers
from xpnet._base.arguments import choose, flag, integer
from xpnet._base.tracebacks import entry_point
from xpnet.applications import imagenet
from xpnet.backends import BackendLike, use_backend
from xpnet.interop.keras.load import load_weights_in_order
from xpnet.layers.symbols import Symbol, calls_between
from xpnet.models import Model
from xpnet.utils import get_file

WEIGHTS_URL = "https://storage.googleapis.com/tensorflow/keras-applications"

Weights = str | os.PathLike[str] | None


@dataclass(frozen=True)
class PublishedFile:
    """A file of weights: its path below `WEIGHTS_URL`, and its MD5 where Keras gives one."""

    path: str
    md5: str | None = None

    def download(self) -> str:
        url = f"{WEIGHTS_URL}/{self.path}"
        return get_file(origin=url, file_hash=self.md5, cache_subdir="models")


def published(stem: str, with_top: str, without_top: str) -> tuple[PublishedFile, PublishedFile]:
    """Name a network's two files as most are named, given the MD5 of each."""
    stem += "_weights_tf_dim_ordering_tf_kernels"
    return PublishedFile(f"{stem}.h5", with_top), PublishedFile(f"{stem}_notop.h5", without_top)


def _averaged(x: Any) -> Any:
    return layers.GlobalAveragePooling2D(name="avg_pool")(x)


def _largest(x: Any) -> Any:
    return layers.GlobalMaxPooling2D(name="max_pool")(x)


@dataclass(frozen=True)
class KerasNetwork:
    """A network as Keras defines it. Calling it makes a model, with the arguments of `__call__`.

    Args:
        name: The default name of its models.
        features: Wires the layers from images to feature maps. Those with weights come in the
            order of Keras's `model.layers`, which is that of the files.
        files: The ImageNet weights, with the top and without it.
        size: The height and width that it was trained on.
        neck: Wires what comes between the feature maps and the last layer.
    """

    name: str
    features: Callable[[Any], Any]
    files: tuple[PublishedFile, PublishedFile]
    size: int = 224
    neck: Callable[[Any], Any] = _averaged

    @entry_point
    def __call__(
        self,
        include_top: bool = True,
        weights: Weights = "imagenet",
        input_tensor: Symbol | None = None,
        input_shape: Sequence[int | None] | None = None,
        pooling: str | None = None,
        classes: int = 1000,
        classifier_activation: activations.ActivationLike = "softmax",
        name: str | None = None,
        *,
        backend: BackendLike = None,
    ) -> Model:
        """Return a model that takes what its module's `preprocess_input` gives.

        Args:
            include_top: Whether to end in the classes.
            weights: "imagenet", which downloads them the first time, `None` for random ones, or the
                path of an `.h5` file like those that Keras publishes.
            input_tensor: A symbol to wire the network to, in place of a new `Input`.
            input_shape: The images' `(height, width, channels)`. By default, the size that it was
                trained on with the top, and any size without.
            pooling: Without the top, `None` gives feature maps, and "avg" or "max" pools each one.
            classes: The number of output units of the top. Any but 1000 needs other weights.
            classifier_activation: The top's activation. `None` gives logits.
            name: The model's name. By default it is the network's, such as "vgg16".
            backend: Where the model computes, such as "numpy" or "cupy". By default,
                `xpnet.get_backend()`.
        """
        pretrained = weights == "imagenet"
        pool = choose(pooling, {"avg": _averaged, "max": _largest}, "pooling") if pooling else None
        if flag(include_top, "include_top") and pretrained and integer(classes, "classes") != 1000:
            raise ValueError(
                f"classes={classes} needs weights=None. To keep the trained weights, pass "
                "include_top=False and pooling='avg', and add a Dense layer."
            )
        with use_backend(backend):
            image = self._image(input_tensor, input_shape, include_top, pretrained)
            x = self.features(image)
            if include_top:
                x = layers.Dense(classes, classifier_activation, name="predictions")(self.neck(x))
            elif pool:
                x = pool(x)
            inputs = _inputs_behind(image)
            model = Model(
                inputs if len(inputs) > 1 else inputs[0], x, name=name or self.name, backend=backend
            )
        if weights is not None:
            path = self.files[not include_top].download() if pretrained else weights
            own = [call.layer for call in calls_between([image], [x])]
            load_weights_in_order(own, path)
        if pretrained and include_top:
            model.classes = imagenet.imagenet_classes()
        return model

    def _image(self, given: Any, shape: Any, include_top: bool, pretrained: bool) -> Symbol:
        trained = (self.size, self.size, 3)
        if given is None:
            default = trained if include_top else (None, None, 3)
            given = layers.Input(default if shape is None else shape)
        elif not isinstance(given, Symbol):
            raise TypeError(
                "input_tensor must come from xpnet.Input or from layers called on it, not be a "
                f"{type(given).__name__}."
            )
        shape = given.shape[1:]
        if len(shape) != 3 or (pretrained and shape[2] != 3):
            raise ValueError(
                f"{self.name} takes images of shape (height, width, 3), not {shape}. Other numbers "
                "of channels need weights=None."
            )
        if pretrained and include_top and not {*shape[:2]} <= {self.size, None}:
            raise ValueError(
                f"The top of {self.name} was trained on images of shape {trained}, not {shape}. "
                "Resize them, or pass include_top=False."
            )
        return given  # type: ignore[no-any-return]


def _inputs_behind(symbol: Symbol) -> list[Symbol]:
    found, pending = set(), [symbol]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += each.call.sources
    return sorted((s for s in found if not s.call.sources), key=lambda s: s.call.site.serial)


def normalized(x: Any, at: str) -> Any:
    """Normalize and rectify, with layers named `<at>bn` and `<at>relu`."""
    x = layers.BatchNormalization(epsilon=1.001e-5, name=f"{at}bn")(x)
    return layers.Activation("relu", name=f"{at}relu")(x)
