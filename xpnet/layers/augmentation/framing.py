"""Flipping, cropping and resizing images."""

from collections.abc import Sequence
from typing import Any, ClassVar, Unpack

from xpnet import ops, random
from xpnet._base.arguments import flag, integer
from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.layers.augmentation.base import Geometric, Move, arange, draw_integers, take_per_image
from xpnet.layers.base import LayerOptions
from xpnet.storage.checked import Checks, finite, one_of

_FLIPS = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}
_INTERPOLATIONS = ("bilinear", "nearest", "bicubic", "lanczos3", "lanczos5")


class RandomFlip(Geometric):
    """In training, mirror each image with probability 1/2.

    Args:
        mode: "horizontal" swaps left and right, "vertical" swaps top and bottom, and
            "horizontal_and_vertical" draws for each of the two.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    checks: ClassVar[Checks] = {"mode": one_of(_FLIPS)}
    __xpnet_any_size__ = True

    def __init__(
        self,
        mode: str = "horizontal_and_vertical",
        seed: int | None = None,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(seed, **options)
        self.mode = mode

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return _FLIPS[self.mode]

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        xp, shape = array_namespace(images), (images.shape[0], 1, 1, 1)

        def flip(axis: int, chosen: Array) -> Move:
            return lambda x, is_mask: xp.where(chosen, xp.flip(x, axis=axis), x)

        axes = _FLIPS[self.mode] if training else ()
        return [flip(axis, random.bernoulli(shape, like=images)) for axis in axes]


class _Framing(Geometric):
    """A layer whose images come out at one size."""

    checks: ClassVar[Checks] = {"height": integer, "width": integer}

    def __init__(
        self, height: int, width: int, seed: int | None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(seed, **options)
        self.height, self.width = height, width

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return [axis for axis, n in enumerate((self.height, self.width), 1) if n != size[axis - 1]]

    def __xpnet_resizing__(self, images: Array, **options: Any) -> list[Move]:
        """Return the move that `ops.image.resize` makes with these options."""

        def move(x: Array, is_mask: bool) -> Array:
            k = _times_larger(x, images)
            own = options | {"interpolation": "nearest", "antialias": False, "fill_value": 0}
            size = k * self.height, k * self.width
            y = ops.image.resize(x, size, **(own if is_mask else options))
            if (dtype := dtype_of(x)).kind not in "iu" or dtype_of(y) == dtype:
                return y
            return ops.saturate_cast(ops.round(y), dtype)

        return [move] if self.__xpnet_axes__(images.shape[1:3]) else []

    def __xpnet_cropping__(self, images: Array, anywhere: bool) -> list[Move]:
        """Return the moves that cut from `anywhere`, or else from the centre."""
        if self.height > images.shape[1] or self.width > images.shape[2]:
            return self.__xpnet_resizing__(images, crop_to_aspect_ratio=True)

        def crop(axis: int, length: int, spare: int) -> Move:
            start = draw_integers(images, 0, spare) if anywhere else spare // 2

            def move(x: Array, is_mask: bool) -> Array:
                k = _times_larger(x, images, axis)
                if anywhere:
                    return take_per_image(x, axis, k * start + arange(x, k * length))
                return x[*[slice(None)] * axis, k * start : k * (start + length), ...]

            return move

        sizes = enumerate((self.height, self.width), 1)
        return [crop(axis, n, spare) for axis, n in sizes if (spare := images.shape[axis] - n)]


def _times_larger(x: Array, images: Array, axis: int = 1) -> int:
    if not (k := int(x.shape[axis] // images.shape[axis])):
        raise ShapeError("it cannot crop or resize an array that is smaller than the images.")
    return k


class RandomCrop(_Framing):
    """Cut `height` by `width` pixels from anywhere in training, and from the centre otherwise.

    An image that is too small for that is enlarged, as by `CenterCrop`.

    Args:
        height: The output's height.
        width: The output's width.
        seed: Fixes this layer's draws. With `None` they follow `xpnet.seed`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    def __init__(
        self, height: int, width: int, seed: int | None = None, **options: Unpack[LayerOptions]
    ) -> None:
        super().__init__(height, width, seed, **options)

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        return self.__xpnet_cropping__(images, training)


class CenterCrop(_Framing):
    """Cut `height` by `width` pixels from the centre, in training and in prediction.

    From an image that is too small, it enlarges the biggest centred part of those proportions.

    Args:
        height: The output's height.
        width: The output's width.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.
    """

    __xpnet_at_random__ = False

    def __init__(self, height: int, width: int, **options: Unpack[LayerOptions]) -> None:
        super().__init__(height, width, None, **options)

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        return self.__xpnet_cropping__(images, False)


class Resizing(_Framing):
    """Resize images to `height` by `width`, in training and in prediction. Integers stay integers.

    Args:
        height: The output's height.
        width: The output's width.
        interpolation: "bilinear", "nearest", "bicubic", "lanczos3" or "lanczos5".
        crop_to_aspect_ratio: Whether to cut off the sides, in place of stretching the image.
        pad_to_aspect_ratio: Whether to add borders, in place of stretching it.
        fill_mode: What the borders hold. There is only "constant".
        fill_value: The value of the borders.
        antialias: Whether a shrinking image is smoothed, so that all of its pixels count.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> xpnet.layers.Resizing(4, 6)(np.ones((2, 30, 50, 3))).shape
        (2, 4, 6, 3)
    """

    checks: ClassVar[Checks] = {
        "interpolation": one_of(_INTERPOLATIONS),
        "crop_to_aspect_ratio": flag,
        "pad_to_aspect_ratio": flag,
        "fill_mode": one_of(["constant"]),
        "fill_value": finite,
        "antialias": flag,
    }
    __xpnet_at_random__ = False
    __xpnet_keeps_integers__ = True

    def __init__(
        self,
        height: int,
        width: int,
        interpolation: str = "bilinear",
        crop_to_aspect_ratio: bool = False,
        pad_to_aspect_ratio: bool = False,
        fill_mode: str = "constant",
        fill_value: float = 0.0,
        antialias: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(height, width, None, **options)
        self.interpolation, self.antialias = interpolation, antialias
        self.crop_to_aspect_ratio = crop_to_aspect_ratio
        self.pad_to_aspect_ratio = pad_to_aspect_ratio
        self.fill_mode, self.fill_value = fill_mode, fill_value

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        return self.__xpnet_resizing__(images, **{k: getattr(self, k) for k in Resizing.checks})
