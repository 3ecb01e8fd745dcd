"""Declaring what a model takes."""

from collections.abc import Sequence
from typing import Any

from xpnet._base.arguments import integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array
from xpnet.graph.creation import checked_dtype
from xpnet.layers.base import Layer
from xpnet.layers.symbols import Call, Symbol


class InputLayer(Layer):
    """The layer behind an `Input`."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        *,
        dtype: Any = "float32",
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        super().__init__(name=name)
        if shape is not None and input_shape is not None:
            raise ValueError("input_shape is another name for shape. Pass only one.")
        shape = input_shape if shape is None else shape
        if not isinstance(shape, tuple | list):
            raise ValueError(
                f"An input's shape is a tuple that leaves out the batch, such as (784,) or "
                f"(28, 28, 1), not {shape!r}."
            )
        lengths = (n if n is None else integer(n, f"Each length in {shape}") for n in shape)
        call = Call(self, ((), {}))
        call.result = Symbol((None, *lengths), checked_dtype(dtype), call)
        self._calls, self.built = (call,), True

    def call(self, x: Array) -> Array:
        return x


@entry_point
def Input(
    shape: Sequence[int | None], *, dtype: Any = "float32", name: str | None = None
) -> Symbol:
    """Declare one row's shape, with `None` for any length. Data is cast to `dtype`."""
    symbol: Symbol = InputLayer(shape, dtype=dtype, name=name).output
    return symbol
