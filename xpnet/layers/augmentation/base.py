"""What image layers share. Each takes a batch or one image, with the channels last.

Given a dict, a layer moves its "images" and its "segmentation_masks" by the same draw. A mask takes
the nearest pixel's value and keeps its dtype, so labels stay labels.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, ClassVar, TypeAlias

import array_api_compat as compat

from xpnet import random
from xpnet._base.arguments import number
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.base import as_float
from xpnet.layers.checks import check_images, one_array
from xpnet.layers.noise import Stochastic
from xpnet.storage.checked import finite

Move: TypeAlias = Callable[[Array, bool], Array]
"""Applies one draw to a batch, given whether that holds masks."""

IMAGES, MASKS = "images", "segmentation_masks"
Moved: TypeAlias = list[tuple["Geometric", Sequence[int], Array]]
_moved: contextvars.ContextVar[Moved] = contextvars.ContextVar("moved")
_MOST_CHANNELS = 4  # With more, three axes are taken for grey images that lack their channel.


def as_range(factor: Any, what: str, whole: str = "the image") -> tuple[float, float]:
    """Read a factor as the least and the most share."""
    pair = factor if isinstance(factor, tuple | list) else (-number(factor, what), factor)
    shares = [finite(share, what) for share in pair]
    if len(shares) != 2 or not -1 <= shares[0] <= shares[1] <= 1:
        raise ValueError(
            f"{what} is a share of {whole} up to 1, or a pair (least, most) between -1 and 1, "
            f"not {factor!r}."
        )
    return shares[0], shares[1]


@contextlib.contextmanager
def moved_alone() -> Iterator[Moved]:
    """List each layer that moves images and no masks in the block, with its axes and its result."""
    token = _moved.set([])
    try:
        yield _moved.get()
    finally:
        _moved.reset(token)


class ImageLayer(Stochastic):
    """A layer that takes images, or a dict of images and their masks."""

    __xpnet_keeps_integers__: ClassVar[bool] = False

    def call(self, x: Any, training: bool = True) -> Any:
        data = _checked_dict(x) if isinstance(x, dict) else {IMAGES: one_array(x)}
        pictures = {key: data[key] for key in (IMAGES, MASKS) if key in data}
        if alone := _is_one_image(one_array(leaves(data[IMAGES])[0])):
            pictures = map_leaves(lambda each: one_array(each)[None, ...], pictures)
        for each in leaves(pictures[IMAGES]):
            check_images(one_array(each).shape)
        if not self.__xpnet_keeps_integers__:
            pictures[IMAGES] = map_leaves(as_float, pictures[IMAGES])
        pictures = self.__xpnet_changed__(pictures, training)
        result = data | (map_leaves(lambda each: each[0, ...], pictures) if alone else pictures)
        return result if isinstance(x, dict) else result[IMAGES]

    def __xpnet_changed__(self, pictures: dict[str, Any], training: bool) -> dict[str, Any]:
        """Return what becomes of batches of images, and of any masks."""
        raise NotImplementedError

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        """Return the axes along which the pixels move in images of this height and width."""
        return ()


class Geometric(ImageLayer):
    """A layer that moves pixels."""

    __xpnet_at_random__: ClassVar[bool] = True
    """Whether it moves them otherwise in training than in prediction."""
    __xpnet_any_size__: ClassVar[bool] = False
    """Whether a mask's size may be unrelated to that of the images."""

    def __xpnet_changed__(self, pictures: dict[str, Any], training: bool) -> dict[str, Any]:
        first = leaves(pictures[IMAGES])[0]
        with self.__xpnet_drawing__():
            moves = self.__xpnet_draw__(first, training)

        def apply(batch: Array, is_mask: bool) -> Array:
            flat = is_mask and one_array(batch).ndim == 3
            batch = batch[..., None] if flat else batch
            if batch is not first:
                _check_same_view(first, batch, self.__xpnet_any_size__)
            for move in moves:
                batch = move(batch, is_mask)
            return batch[..., 0] if flat else batch

        result = {IMAGES: map_leaves(lambda each: apply(each, False), pictures[IMAGES])}
        if MASKS in pictures:
            result[MASKS] = map_leaves(lambda each: apply(each, True), pictures[MASKS])
        elif training and moves and self.__xpnet_at_random__:
            axes = self.__xpnet_axes__(first.shape[1:3])
            _moved.get([]).extend((self, axes, each) for each in leaves(result[IMAGES]))
        return result

    def __xpnet_draw__(self, images: Array, training: bool) -> list[Move]:
        """Draw how each of these images is to move."""
        raise NotImplementedError

    def __xpnet_axes__(self, size: Sequence[int]) -> Sequence[int]:
        return 1, 2


def _is_one_image(x: Array) -> bool:
    """Tell whether `x` lacks a batch axis. What a model traces always has one."""
    return x.ndim == 3 and x.shape[2] <= _MOST_CHANNELS and recording.current() is None


def _checked_dict(data: dict[str, Any]) -> dict[str, Any]:
    if not leaves(data.get(IMAGES, [])) or not data.keys() <= {IMAGES, MASKS, "labels"}:
        raise ShapeError(
            f"a dict needs {IMAGES!r}, and may also have {MASKS!r} and 'labels', which stay as "
            f"they are. This one has the keys {list(data)}."
        )
    return data


def _check_same_view(images: Array, other: Array, any_size: bool) -> None:
    """Refuse an array that cannot show what the images do, at their size or at another."""
    if other.ndim == 4 and other.shape[0] == images.shape[0]:
        tall, wide = (Fraction(other.shape[axis], images.shape[axis]) for axis in (1, 2))
        if any_size or (tall == wide and 1 in (tall.numerator, tall.denominator)):
            return
    raise ShapeError(
        f"an array of shape {tuple(other.shape)} cannot move with images of shape "
        f"{tuple(images.shape)}. It needs their rows, and their height and width, or both times "
        "or divided by one whole number."
    )


def draw_integers(x: Array, low: int, high: int) -> Array:
    """Draw a column with an integer from `low` to `high` for each image."""
    xp = array_namespace(x)
    drawn = xp.astype(random.uniform((x.shape[0], 1), 0, high - low + 1, like=x), xp.int32) + low
    return xp.clip(drawn, low, high)  # This shows MPI's ranks that they need only their own images.


def arange(x: Array, count: int) -> Array:
    """Return 0, 1, 2 and so on, on the device of `x`."""
    xp = array_namespace(x)
    return xp.arange(count, dtype=xp.int32, device=compat.device(x))


def take_per_image(x: Array, axis: int, positions: Array) -> Array:
    """Take each image's own row of `positions` along `axis`."""
    xp, before, after = array_namespace(x), x.shape[:axis], x.shape[axis + 1 :]
    starts = xp.reshape(arange(x, math.prod(before)), (x.shape[0], -1, 1)) * x.shape[axis]
    rows = xp.reshape(starts + positions[:, None, :], (-1,))
    taken = xp.take(xp.reshape(x, (-1, math.prod(after))), rows, axis=0)
    return xp.reshape(taken, (*before, positions.shape[1], *after))


def draw_within(span: tuple[float, float], x: Array) -> Array:
    """Draw a number within `span` for each image."""
    return span[0] + (span[1] - span[0]) * random.uniform((x.shape[0], 1, 1), like=x)
