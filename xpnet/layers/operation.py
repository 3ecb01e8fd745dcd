"""The layer that a function of `xpnet.ops` becomes when it is given symbols."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from xpnet.backends import Array, is_array
from xpnet.errors import ShapeError
from xpnet.graph import attached, recording
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.masks import either
from xpnet.layers.naming import next_name
from xpnet.storage import names
from xpnet.storage.composites import is_ours

_ELEMENTWISE_MODULES = ("xpnet.ops.elementwise", "xpnet.ops.activation")
_ELEMENTWISE = ("cast", "stop_gradient", "relu", "sigmoid", "softplus", "erf")
_ALONG_AN_AXIS = ("concatenate", "softmax", "log_softmax", "normalize", "sum", "mean", "max", "min")


class Operation(Layer):
    """Call a function with the layer's inputs among its arguments.

    `ops.mean(x, axis=1)` and `x[:, 0]` make one for a symbol `x`. It is saved without any code.

    Args:
        function: A function of `xpnet.ops`, or its name there, such as "mean" or "image.resize".
        args: Its positional arguments, with `None` in place of each input.
        kwargs: Its keyword arguments, likewise.
        places: Where each input goes, counting all values inside the lists, tuples and dicts of
            `args` and then `kwargs`.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> x = xpnet.Input((5, 4))
        >>> xpnet.ops.mean(x[:, 1:] ** 2, axis=1).shape
        (None, 4)
    """

    def __init__(
        self,
        function: Callable[..., Any] | str,
        args: Sequence[Any] = (None,),
        kwargs: Mapping[str, Any] | None = None,
        places: Sequence[int] = (0,),
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.function = names.built_in(f"ops.{function}") if isinstance(function, str) else function
        if isinstance(self.function, type) or not names.name_of(self.function):
            raise TypeError(
                f"An Operation takes a function of xpnet.ops, not {function!r}. Use layers.Lambda."
            )
        self.args, self.kwargs, self.places = tuple(args), dict(kwargs or {}), tuple(places)
        if not options.get("name"):
            self.name = next_name(self.function)

    def __xpnet_namesake__(self) -> Any:
        return self.function

    def call(self, inputs: Any) -> Any:
        if len(given := leaves(inputs)) != len(self.places):
            raise ShapeError(f"it takes {len(self.places)} arrays, not {len(given)}.")
        arguments = self.args, self.kwargs
        recording.note_possible_mixing()
        if not all(map(is_ours, filter(callable, leaves(arguments)))):
            recording.note_users_code()
        values, place = dict(zip(self.places, given, strict=True)), itertools.count()
        args, kwargs = map_leaves(lambda leaf: values.get(next(place), leaf), arguments)
        result = self.function(*args, **kwargs)
        if attached.any_masks() and is_array(result) and vars(self).get("supports_masking", True):
            mask = _mask_after(self.function, result, args, kwargs)
            if attached.fits(mask, result):
                return attached.attach(attached.twin(result), mask)
        return result


def _mask_after(function: Any, y: Array, args: Any, kwargs: Any) -> Array | None:
    """Return the mask of a function's result, if it treats each step alone."""
    masked = [x for x in leaves((args, kwargs)) if attached.mask_of(x) is not None]
    masks: list[Any] = [attached.mask_of(x) for x in masked]
    if not masks or len({mask.shape for mask in masks}) > 1:
        return None
    given = inspect.signature(function).bind(*args, **kwargs)
    given.apply_defaults()
    name, steps, ndim = function.__name__, masks[0].ndim, masked[0].ndim
    elementwise = name in _ELEMENTWISE or function.__module__ in _ELEMENTWISE_MODULES
    if name == "get_item":
        key = key if isinstance(key := given.arguments["key"], tuple) else (key,)
        leading = [*itertools.takewhile(lambda part: part is not ..., key)][:steps]
        later = [part for part in key[len(leading) :] if part is not None and part is not ...]
        plain = all(isinstance(part, int | slice) for part in later) and len(later) <= ndim - steps
        return masks[0][*leading, ...] if plain and {*map(type, leading)} <= {slice} else None
    if isinstance(axis := given.arguments.get("axis"), int):
        apart = (elementwise or name in _ALONG_AN_AXIS) and axis % ndim >= steps
    else:
        apart = elementwise and all(x.ndim == y.ndim for x in masked)
    return either(masks) if apart else None
