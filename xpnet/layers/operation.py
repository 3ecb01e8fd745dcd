"""The layer that a function of `xpnet.ops` becomes when it is given symbols."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.layers.base import Layer, LayerOptions
from xpnet.layers.naming import next_name
from xpnet.storage import names
from xpnet.storage.composites import is_ours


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
        return self.function(*args, **kwargs)
