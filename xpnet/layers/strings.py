"""How text passes through a model, whose graph holds only numbers.

A string input travels as a `Strings`, which is no array, so only a layer that reads text can take
it. In a direct call it holds the text itself. In a trace it holds none: the host has already run
each layer that reads the input, and the `Strings` hands such a layer its own traced result.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from xpnet.backends import Array, is_array, to_numpy
from xpnet.data import arrays
from xpnet.errors import DataError, ShapeError
from xpnet.graph.tracer import array_namespace

STRING = np.dtype(str)
"""The dtype of a string input's symbol."""
NOT_NUMBERS = "it takes numbers, not text. Put a TextVectorization or a StringLookup before it."


@dataclasses.dataclass(frozen=True, eq=False)
class Strings:
    """A batch of text: either its `values`, or a function that gives each layer's result."""

    shape: tuple[int, ...]
    values: NDArray[Any] | None = None
    result_of: Callable[[Any], Array] | None = None
    readers: dict[Any, None] = dataclasses.field(default_factory=dict)
    """The layers that have read it in a trace."""
    dtype = STRING

    @classmethod
    def of(cls, given: Any, what: str = "x") -> "Strings":
        """Wrap real text."""
        if isinstance(given, cls):
            return given
        values = as_strings(given, what)
        return cls(values.shape, values)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshaped(self, shape: tuple[int, ...]) -> "Strings":
        values = None if self.values is None else self.values.reshape(shape)
        return dataclasses.replace(self, shape=shape, values=values)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ShapeError(NOT_NUMBERS)


def names_strings(dtype: Any) -> bool:
    """Tell whether a `dtype` argument means text, as "string", `str` and `tf.string` do."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "OSUT"
    return getattr(dtype, "name", dtype) in ("string", "str", "object", str, object, np.str_)


def holds_text(given: Any) -> bool:
    """Tell by its first element whether data is text."""
    while isinstance(given, list | tuple) and given:
        given = given[0]
    if isinstance(given, np.ndarray) or (hasattr(given, "__array__") and not is_array(given)):
        given = next(iter(np.asarray(given).flat), None)
    return isinstance(given, str | bytes)


def as_strings(given: Any, what: str) -> NDArray[Any]:
    """Return text as an array of objects, in which a long string does not widen the others."""
    values = np.asarray(to_numpy(given) if is_array(given) else given, object)
    if not all(issubclass(kind, str | bytes) for kind in set(map(type, values.flat))):
        is_bad = np.vectorize(lambda value: not isinstance(value, str | bytes), otypes=[bool])
        bad = arrays.find(np.atleast_1d(values), lambda xp, rows: is_bad(rows))
        assert bad is not None
        if isinstance(value := bad.value.item(), list | tuple | np.ndarray):
            raise DataError(f"The rows of {what} must all have the same number of strings.")
        raise DataError(
            f"{what} must hold strings, but has {value!r} at {bad.place}. Write '' for missing "
            "text, as with fillna(''), and convert numbers with astype(str)."
        )
    return values


def as_numbers(
    run: Callable[..., Any], symbols: Sequence[Any]
) -> tuple[Callable[..., Any], Sequence[Any]]:
    """Let a function of symbols be traced for its shapes, although some of them are text.

    Each of those becomes an array with one more open axis, whose length is the number of tokens.
    """
    marks = [symbol.dtype == STRING for symbol in symbols]
    if not any(marks):
        return run, symbols

    def on_numbers(*given: Array) -> Any:
        return run(*(_blank(x) if text else x for x, text in zip(given, marks, strict=True)))

    return on_numbers, [
        dataclasses.replace(x, shape=(*x.shape, None), dtype=np.dtype("int64")) if text else x
        for x, text in zip(symbols, marks, strict=True)
    ]


def _blank(trial: Array) -> Strings:
    return Strings(trial.shape[:-1], result_of=functools.partial(_blank_result, trial))


def _blank_result(trial: Array, layer: Any) -> Array:
    xp, (row, dtype) = array_namespace(trial), layer.__xpnet_result__(trial.shape[1:-1])
    first = xp.reshape(trial, (trial.shape[0], -1))[:, 0]
    first = xp.reshape(xp.astype(first, dtype), (-1, *[1] * len(row)))
    return xp.broadcast_to(first, (trial.shape[0], *(n or trial.shape[-1] for n in row)))
