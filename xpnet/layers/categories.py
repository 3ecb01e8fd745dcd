"""Layers for categories that are numbers. They compute in the graph, like any other layer."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, ClassVar, Unpack

import numpy as np

from xpnet import ops
from xpnet._base.arguments import choose, integer
from xpnet.backends import Array, dtype_of
from xpnet.errors import DataError
from xpnet.graph import recording, tf_graphs
from xpnet.graph.tracer import array_namespace
from xpnet.layers import precision
from xpnet.layers.base import Layer, LayerOptions, as_float
from xpnet.layers.checks import one_array
from xpnet.layers.embedding import check_ids
from xpnet.layers.vocabulary import MASKED, MODES, Lookup, dense_only, encoded, fixed
from xpnet.storage.checked import Checks, one_of

_COUNTING = {name: mode for name, mode in MODES.items() if mode not in ("int", "tf_idf")}


class CategoryEncoding(Layer):
    """Turn ids from 0 to `num_tokens - 1` into rows of that length. Any other id is refused.

    Args:
        num_tokens: The number of ids.
        output_mode: "one_hot" gives a row for each id. "multi_hot" marks, and "count" counts, the
            ids along the last axis.
        sparse: Must be false.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> xpnet.layers.CategoryEncoding(4, "count")(np.array([[0, 3, 3]])).tolist()
        [[1.0, 0.0, 0.0, 2.0]]
    """

    checks: ClassVar[Checks] = {
        "num_tokens": integer,
        "output_mode": lambda value, _: choose(value, _COUNTING, "output_mode"),
        "sparse": dense_only,
    }

    def __init__(
        self,
        num_tokens: int | None = None,
        output_mode: str = "multi_hot",
        sparse: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        super().__init__(**options)
        self.num_tokens: Any = num_tokens
        self.output_mode, self.sparse = output_mode, sparse

    def call(self, x: Array, count_weights: Array | None = None) -> Array:
        if count_weights is not None:
            if self.output_mode != "count":
                raise ValueError("count_weights needs output_mode='count'.")
            count_weights = as_float(ops.convert_to_tensor(count_weights))
        x = _wide(x)
        check_ids(self, x)
        return encoded(ops.cast(x, "int32"), self.output_mode, self.num_tokens, count_weights)

    def __xpnet_knows__(self, ids: Array) -> Array:
        return (ids >= 0) & (ids < self.num_tokens) & _is_whole(ids)

    def __xpnet_refusal__(self, bad: Any) -> str:
        return (
            f"ids are whole numbers from 0 to {self.num_tokens - 1}, not {bad:g}. Raise "
            "num_tokens, or put an IntegerLookup before it."
        )


class IntegerLookup(Lookup):
    """Replace each integer with its id in a vocabulary, which is given or found by `adapt`.

    Args:
        max_tokens: The most ids, the special ones included. `adapt` keeps the most frequent.
        num_oov_indices: How many ids stand for unknown integers, which are shared out by their
            remainder. With 0, an unknown one is refused.
        mask_token: An integer that gets id 0, or that counts for nothing if the mode is not "int".
        oov_token: What an unknown id stands for, in `get_vocabulary` and with `invert`.
        vocabulary: The integers, or the path of a file with one in each line.
        vocabulary_dtype: Must be "int64".
        idf_weights: For "tf_idf" with a given vocabulary, the weight of each integer.
        invert: Whether to turn ids back into integers.
        output_mode: "int" gives ids, and "one_hot" a row for each. "multi_hot", "count" and
            "tf_idf" give one row for all along the last axis.
        sparse: Must be false.
        pad_to_max_tokens: Whether such a row has `max_tokens` columns, whatever the vocabulary.
        **options: `name`, `trainable` and `input_shape`, as for `Layer`.

    Examples:
        >>> xpnet.layers.IntegerLookup(vocabulary=[12, 36])(np.array([36, 5, 12])).tolist()
        [2, 0, 1]
    """

    checks: ClassVar[Checks] = {"vocabulary_dtype": fixed(one_of(["int64"]))}

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        **options: Unpack[LayerOptions],
    ) -> None:
        self.vocabulary_dtype = vocabulary_dtype
        special = max_tokens, num_oov_indices, mask_token, oov_token
        output = invert, output_mode, pad_to_max_tokens, sparse
        super().__init__(*special, vocabulary, idf_weights, *output, **options)

    def call(self, x: Array) -> Array:
        x = _wide(x)
        if self.vocabulary is None and recording.current() is not None:
            # A model can be wired before `adapt`, and refuses data until then.
            return self.__xpnet_encode__(ops.full_like(x, MASKED, "int64"))
        if self.invert:
            table = ops.convert_to_tensor(np.array(self.__xpnet_inverse__(), np.int64))
            ids, last = ops.cast(x, "int64"), table.shape[0] - 1
            return ops.take(table, ops.where((ids >= 0) & (ids < last), ids, last))
        if (dtype_of(x).kind == "f" or not self.num_oov_indices) and not tf_graphs.made_up.get():
            check_ids(self, x)
        return self.__xpnet_encode__(self.__ids(x)[0])

    def __ids(self, x: Array) -> tuple[Array, Array]:
        """Return the ids, and where the integer is known."""
        ids = self.__xpnet_ids__()
        if self.mask_token is not None:
            ids = ids | {self.mask_token: 0 if self.output_mode == "int" else MASKED}
        keys, values = np.array(sorted(ids.items()), np.int64).T.copy()
        x = ops.cast(x, "int64")
        places = ops.minimum(ops.searchsorted(keys, x), len(keys) - 1)
        known = ops.take(keys, places) == x
        count = self.num_oov_indices
        unknown = len(self.__xpnet_special__()) - count + x % count if count else MASKED
        return ops.where(known, ops.take(values, places), unknown), known

    def __xpnet_knows__(self, x: Array) -> Array:
        return _is_whole(x) if self.num_oov_indices else _is_whole(x) & self.__ids(x)[1]

    def __xpnet_refusal__(self, bad: Any) -> str:
        if bad % 1 != 0:
            return f"it takes whole numbers, not {bad}."
        if isinstance(bad, np.floating) and abs(bad) >= _exact_below(bad.dtype):
            return f"{bad:.0f} is a {bad.dtype}, which may have been rounded. Pass integers."
        return f"{int(bad)} is not in its vocabulary. Make it with num_oov_indices=1."

    def __xpnet_tokens__(self, values: Iterable[Any], what: str) -> list[Any]:
        tokens = np.asarray(values, object).reshape(-1).tolist()
        if set(map(type, tokens)) <= {int}:
            return list(tokens)
        return [_whole(token, what) for token in tokens]


def _whole(token: Any, what: str) -> int:
    is_number = isinstance(token, numbers.Real) and math.isfinite(token) and token % 1 == 0
    if is_number or (isinstance(token, bytes) and token.strip().lstrip(b"-").isdigit()):
        return int(token)
    raise DataError(
        f"{what} must hold whole numbers, not {token!r}. Fill in missing values, and use a "
        "StringLookup for text."
    )


def _wide(x: Array) -> Array:
    """Return ids with all their digits, in a dtype that any of them can be compared in."""
    x = precision.exact(one_array(x))
    return x if dtype_of(x).kind == "f" else ops.cast(x, "int64")


def _exact_below(dtype: np.dtype[Any]) -> float:
    return float(2 ** (np.finfo(dtype).nmant + 1))


def _is_whole(x: Array) -> Array:
    xp = array_namespace(x)
    if dtype_of(x).kind != "f":
        return xp.ones_like(x, dtype=xp.bool)
    return (xp.floor(x) == x) & (xp.abs(x) < _exact_below(dtype_of(x)))
