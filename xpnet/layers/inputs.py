"""Declaring what a model takes."""

from collections.abc import Sequence
from typing import Any

from xpnet._base.arguments import integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array
from xpnet.graph.creation import checked_dtype
from xpnet.graph.tracing import Spec
from xpnet.layers.base import Layer
from xpnet.layers.strings import STRING, names_strings
from xpnet.layers.symbols import CallSite, OpenShape, Symbol


class InputLayer(Layer):
    """The layer behind an `Input`.

    Args:
        shape: One row's shape, with `None` for any length.
        batch_size: How many rows stateful layers keep states for. Others take any number.
        dtype: What data is cast to, or "string" for text.
        name: The input's key in a dict of data.
        batch_shape: The shape with the batch first, in place of `shape`.
        input_shape: Another name for `shape`.
    """

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        *,
        batch_shape: Sequence[int | None] | None = None,
        dtype: Any = "float32",
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        super().__init__(name=name)
        if shape is not None and input_shape is not None:
            raise ValueError("input_shape is another name for shape. Pass only one.")
        shape = input_shape if shape is None else shape
        if batch_shape is not None:
            if shape is not None or not isinstance(batch_shape, tuple | list) or not batch_shape:
                raise ValueError("batch_shape is a tuple such as (None, 784), in place of shape.")
            batch_size, *shape = batch_shape
        self.batch_size = None if batch_size is None else integer(batch_size, "batch_size")
        if not isinstance(shape, tuple | list):
            raise ValueError(
                f"An input's shape is a tuple that leaves out the batch, such as (784,) or "
                f"(28, 28, 1), not {shape!r}."
            )
        lengths = (n if n is None else integer(n, f"Each length in {shape}") for n in shape)
        row: OpenShape = (None, *lengths)
        dtype = "float32" if dtype is None else dtype
        dtype = STRING if names_strings(dtype) else checked_dtype(dtype)
        self._xpnet.first_call = CallSite(((), {}), Spec(row, dtype))
        self.built = True

    def call(self, x: Array) -> Array:
        return x


@entry_point
def Input(
    shape: Sequence[int | None] | None = None,
    batch_size: int | None = None,
    dtype: Any = "float32",
    *,
    batch_shape: Sequence[int | None] | None = None,
    name: str | None = None,
) -> Symbol:
    """Declare what a model takes.

    Args:
        shape: One row's shape, without the batch, and with `None` for any length.
        batch_size: How many rows stateful layers keep states for. Others take any number.
        dtype: What data is cast to, or "string" for text.
        name: The input's key in a dict of data.
        batch_shape: The shape with the batch first, in place of `shape`.

    Returns:
        A symbol, to start a `Sequential` with or to call layers on.
    """
    layer = InputLayer(shape, batch_size, batch_shape=batch_shape, dtype=dtype, name=name)
    symbol: Symbol = layer.output
    return symbol
