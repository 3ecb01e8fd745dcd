"""The mean or the sum of any numbers, such as the parts of a loss."""

from collections.abc import Callable
from typing import Any

from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.measures import tallies
from xpnet.measures.base import function_name, mean_beyond, on_one_backend, take_in, validate
from xpnet.metrics.base import Metric


class Mean(Metric):
    """The mean of all values since `reset_state`, or 0 if there are none.

    Each number, and each row of an array, counts once. Further axes are averaged.

    Args:
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.

    Examples:
        >>> mean = xpnet.metrics.Mean()
        >>> mean.update_state([1.0, 3.0])
        >>> mean(8.0)
        4.0
    """

    __xpnet_takes_values__ = True

    def __init__(self, name: str | None = "mean", dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)

    @entry_point
    def update_state(self, values: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        """Take in a number or an array, real or traced.

        Args:
            values: A number, or an array with rows along its first axis.
            sample_weight: One weight of at least 0, or weights along the first axes of `values`.
        """
        with on_one_backend(values) as place:
            xp = array_namespace(values := place(values))
            values = xp.astype(values if values.ndim else values[None], xp.float32)
            weights = None
            if sample_weight is not None:
                weights = _spread(xp.astype(place(sample_weight), xp.float32), values)
                weights = weights * validate(self, [], weights)
            values, weights = self.__xpnet_by_row__(values, weights)
            take_in(self, [values[..., None]], weights)

    def __xpnet_by_row__(self, values: Array, weights: Array | None) -> tuple[Array, Array | None]:
        if weights is None:
            return mean_beyond(values, 1), None
        values = mean_beyond(values, weights.ndim)
        return values, weights * (values.shape[0] / max(1, values.size))

    def tally(self) -> tallies.Tally:
        return tallies.MeanOrZero()


class Sum(Mean):
    """The sum of all values since `reset_state`.

    Args:
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.
    """

    def __init__(self, name: str | None = "sum", dtype: Any = None) -> None:
        super().__init__(name, dtype)

    def __xpnet_by_row__(self, values: Array, weights: Array | None) -> tuple[Array, Array | None]:
        return values, weights

    def tally(self) -> tallies.Tally:
        return tallies.Sum()


def _spread(weights: Array, values: Array) -> Array:
    """Return weights in the shape of the first axes of `values`."""
    given, xp = tuple(weights.shape), array_namespace(values)
    if weights.ndim == values.ndim + 1 and given[-1] == 1:
        weights = weights[..., 0]
    shape = tuple(values.shape[: max(1, weights.ndim)])
    pairs = zip(weights.shape, shape, strict=False)
    if weights.ndim > values.ndim or any(a != b and a != 1 for a, b in pairs):
        raise ShapeError(
            f"sample_weight has shape {given}, which is not that of the first axes of the "
            f"values, {tuple(values.shape)}."
        )
    return xp.broadcast_to(weights, shape)


class MeanMetricWrapper(Metric):
    """The mean of a function's values, under a name and with settings of your choice.

    Args:
        fn: Takes `(y_true, y_pred, **kwargs)`, and returns one value for each row.
        name: The key in logs and scores. By default it is the function's name.
        dtype: `None` or `"float32"`.
        **kwargs: Further arguments for `fn`.
    """

    __xpnet_same_rank__ = True

    def __init__(
        self, fn: Callable[..., Array], name: str | None = None, dtype: Any = None, **kwargs: Any
    ) -> None:
        if not callable(fn):
            raise ValueError(f"fn must be a function of (y_true, y_pred), not {fn!r}.")
        super().__init__(name=name or function_name(fn), dtype=dtype)
        self.fn, self.kwargs = fn, kwargs
        self.direction = getattr(fn, "direction", type(self).direction)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        recording.note_users_code()
        return self.fn(y_true, y_pred, **self.kwargs)
