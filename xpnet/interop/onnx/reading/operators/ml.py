"""The operators of `ai.onnx.ml` that scikit-learn's preprocessing is exported with."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpnet.interop.onnx.reading.operators.indexing import gather
from xpnet.interop.onnx.reading.operators.statistics import lp_norm
from xpnet.interop.onnx.reading.tensors import Tensor, Unsupported, xp


def _scaler(x: Tensor, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    return Tensor.of(xp.astype((x.value - xp.asarray(offset)) * xp.asarray(scale), "float32"))


def _imputer(
    x: Tensor, *, replaced_value_float: float, replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (), imputed_value_int64s: Sequence[int] = (),
) -> Tensor:  # fmt: skip
    y, mark = x.value, replaced_value_float if imputed_value_floats else replaced_value_int64
    fill = xp.asarray(imputed_value_floats or imputed_value_int64s, dtype=y.dtype)
    return Tensor.of(xp.where(xp.isnan(y) if math.isnan(mark) else y == mark, fill, y))


def _normalizer(x: Tensor, norm: str) -> Tensor:
    y = xp.astype(x.value, "float32")
    if norm != "MAX":
        return lp_norm(Tensor.of(y), -1, {"L1": 1, "L2": 2}[norm])
    largest = xp.max(y, axis=-1, keepdims=True)
    return Tensor.of(y / xp.where(largest == 0, 1, largest))


def _one_hot(
    x: Tensor, zeros: int, cats_int64s: Sequence[int] = (), cats_strings: Any = ()
) -> Tensor:
    """Where the file asks for an error on an unknown category, the row is NaN."""
    if cats_strings:
        raise Unsupported("categories that are text are not supported")
    hits = xp.astype(x.value, "int64")[..., None] == np.array(cats_int64s, "int64")
    y = xp.astype(hits, "float32")
    return Tensor.of(y if zeros else xp.where(xp.any(hits, axis=-1, keepdims=True), y, math.nan))


def _extract(x: Tensor, indices: Tensor) -> Tensor:
    flat = Tensor.of(indices.array.ravel()) if indices.known else indices.reshaped([-1])
    return gather(x if x.rank > 1 else x.reshaped([1, -1]), flat, -1)


OPERATORS: dict[str, Callable[..., Any]] = {
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.Imputer": _imputer,
    "ai.onnx.ml.Normalizer": _normalizer,
    "ai.onnx.ml.Binarizer": lambda x, threshold: x.like(
        xp.astype(x.array > threshold, x.array.dtype)
    ),
    "ai.onnx.ml.OneHotEncoder": _one_hot,
    "ai.onnx.ml.ArrayFeatureExtractor": _extract,
}
