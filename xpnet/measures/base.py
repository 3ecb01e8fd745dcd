"""What losses and metrics share: comparing targets with an output that they fit."""

import contextlib
import contextvars
import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np

from xpnet import ops
from xpnet._base.arguments import choose, integer, label, snake_case
from xpnet._base.attributes import assignable_property
from xpnet._base.tracebacks import entry_point, warn
from xpnet.backends import Array, backend_of, dtype_of, is_array, to_numpy
from xpnet.errors import DataError, ShapeError
from xpnet.graph import attached, masking, recording
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace, node_of
from xpnet.graph.variable import Variable, value_of
from xpnet.measures import deferred
from xpnet.measures.endings import Link, ending_of, link_of, split_link
from xpnet.measures.pairing import (
    common_shape,
    holds_indices,
    in_safe_dtype,
    paired,
    same_but_for_last_axis,
)
from xpnet.measures.running import Pooled, Summed, zero
from xpnet.measures.tallies import Mean, Tally
from xpnet.storage.checked import Check, Checked, checks_of, run_check
from xpnet.storage.composites import is_ours
from xpnet.storage.configs import Configurable
from xpnet.storage.recorded import same

Targets: TypeAlias = Literal[
    "numbers", "counts", "signs", "probabilities", "distributions", "one class"
]
Direction: TypeAlias = Literal["min", "max"] | None
Condition: TypeAlias = tuple[Array, str]  # Where the data is valid, and what is needed of it.
MeasureFunction: TypeAlias = Callable[[Array, Array], Array]
M = TypeVar("M", bound="Measure")

SEVERAL_LABELS = (
    "If a row can have several labels, or none, use the metric 'binary_accuracy', or give "
    "precision, recall, F1 or AUC multi_label=True"
)

# The methods of losses and metrics whose arrays end up in a trace.
_COMPUTING = ("call", "rows", "observe", "observations", "conditions", "each_unit", "each_class")
_BY_ROW = ("call", "observe", "tally")


_direct = contextvars.ContextVar("direct", default=False)
is_called_directly = _direct.get
"""Tell whether a user's code has called the measure, which then knows nothing of a model."""

any_label = functools.partial(integer, minimum=-(2**31))
any_axis = functools.partial(integer, minimum=-32)


def lacks_one_class(xp: Any, rows: Array) -> Array:
    """Mark the rows of targets that hold several classes, or none."""
    rows = xp.astype(rows, xp.float32)
    marks = xp.sum(xp.astype(rows > 0.5, xp.float32), axis=-1)
    return (marks > 1) | (xp.max(rows, axis=-1) <= 0)


def true_shares(y_true: Array, y_pred: Array) -> Array:
    """Return targets in the shape of the output, which makes class indices one-hot."""
    return ops.one_hot(y_true, y_pred.shape[-1]) if y_true.ndim < y_pred.ndim else y_true


def units_of(output: Array) -> int:
    """Return the length of an output's last axis, or 1 if it has one number for each row."""
    return int(output.shape[-1]) if output.ndim > 1 else 1


def mean_beyond(values: Array, ndim: int) -> Array:
    """Average over all but the first `ndim` axes."""
    further = tuple(range(ndim, values.ndim))
    return array_namespace(values).mean(values, axis=further) if further else values


class Measure(Checked, Configurable, extensible=True):
    """A comparison of targets with outputs. Subclasses define `call(y_true, y_pred)`.

    Each setting of xpnet's losses and metrics is also an attribute, and an assignment is checked
    like the argument. Changing one forgets the rows that `update_state` took in.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
    """

    takes_indices: ClassVar[bool] = True
    """Whether `y_true` may be int32 class indices, and not only floats shaped like `y_pred`."""

    direction: Direction = None
    """Whether the best value is the lowest or the highest, for callbacks that watch it."""

    __name: str | None = None
    __xpnet_takes_values__: ClassVar[bool] = False  # In place of targets and outputs.
    __xpnet_same_rank__: ClassVar[bool] = False  # See `pairing.paired`.
    __xpnet_later__ = frozenset({"axis", "dtype", "ignore_class", "reduction", "top_k"})
    __xpnet_by_unit__: ClassVar[bool] = False  # Whether its function keeps the last axis.
    __xpnet_built_in__: ClassVar[bool] = False  # Whether a class of ours has its formula.
    dtype = "float32"
    """What it computes in."""

    def __init__(self, *, name: str | None = None, dtype: Any = None) -> None:
        if dtype is not None and np.dtype(dtype) != np.float32:
            raise ValueError(f"Losses and metrics are float32, not {dtype!r}. Leave dtype out.")
        self.__name = None if name is None else label(name)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_ours(cls) and ("call" in vars(cls) or "observe" in vars(cls)):
            cls.__xpnet_built_in__ = True

    def __setattr__(self, name: str, value: Any) -> None:
        kind: type = type(self)
        if name not in checks_of(kind):
            super().__setattr__(name, value)
            return
        old = getattr(self, name, None)
        super().__setattr__(name, value)
        vars(self).pop("_xpnet_pairings", None)
        if "_xpnet_running" in vars(self) and not same(getattr(self, name), old):
            vars(self)["_xpnet_running"].reset()  # Its rows were scored under the old setting.

    @property
    def name(self) -> str:
        """The key in logs and scores."""
        return self.__name or snake_case(type(self).__name__)

    @name.setter
    def name(self, value: str) -> None:
        self.__name = label(value)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        """Return one value for each row, with any further axes averaged, or the batch's mean.

        Args:
            y_true: The targets as they were given: float32, or integers if they were integers in
                another shape than `y_pred`. Class names arrive as indices.
            y_pred: The model's output, as float32.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `call(y_true, y_pred)`.")

    def expects(self, units: int, link: Link | None) -> Targets:
        """Say what targets shaped like the output must hold, for `fit` to check.

        Args:
            units: The length of the output's last axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.

        Returns:
            One of `"numbers"`, `"counts"`, `"signs"`, `"probabilities"`, `"distributions"` and
            `"one class"`.
        """
        return "numbers"

    def rows(self, y_true: Array, y_pred: Array, weights: Array | None = None) -> Array:
        """Return a float32 vector with each row's weighted value, without validating the data.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            weights: Factors on the values, shaped like the first axes of `y_pred`. A value whose
                factor is 0 counts as 0, even if it is not finite.
        """
        return weighted_rows(self, y_true, y_pred, weights)[0]

    def observe(self, y_true: Array, y_pred: Array, link: Link | None, ndim: int) -> list[Array]:
        """Return the arrays that the tally from `tally()` takes in.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.
            ndim: How many of the output's first axes the arrays must keep, so that weights apply.
        """
        values = _values(self, y_true, y_pred)[0]
        return [_by_case(self, values, y_pred.shape[:ndim], ndim > 1)[..., None]]

    def tally(self) -> Tally:
        """Return an empty `Tally`, which adds up the batches' observations to a score."""
        return Mean()

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
        """Return the mean over rows, for real or traced arrays.

        With weights it is the weighted mean, which divides by their sum.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            sample_weight: A weight of at least 0 for each row, or for each vector along the
                output's last axis.
        """
        return weighted_mean(self, y_true, y_pred, sample_weight)

    def __xpnet_arranged__(self, y_true: Array, y_pred: Array) -> tuple[Array, Array]:
        """Return a user's arrays with the classes along the last axis."""
        return y_true, y_pred

    def compare(self, y_true: Any, y_pred: Any) -> Array:
        """Return each row's value.

        A target out of range raises `DataError` on real arrays, and makes traced values NaN.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
        """
        with checked_arrays(self, y_true, y_pred, None) as (arrays, factor):
            rows = Measure.rows(self, *arrays) * factor
            return rows if arrays[2] is None else _divided(rows, mean_beyond(arrays[2], 1))

    @entry_point
    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        """Take in a batch of real or traced arrays, for `result`.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            sample_weight: A weight of at least 0 for each row, or for each vector along the
                output's last axis.
        """
        take_in(self, *observed(self, y_true, y_pred, sample_weight))

    def result(self) -> Any:
        """Return the score of all rows since `reset_state`, or NaN if there are none.

        It is a Python number, but inside a trace it is traced.
        """
        if not (running := running_of(self)):
            raise NotImplementedError(f"{type(self).__name__} needs a method `result()`.")
        if vars(self).get("_xpnet_updated") is False:
            raise ValueError(
                f"{self.name!r} has only been called, or used by fit or evaluate, which keep "
                "nothing in it. For a score of many batches, pass each to "
                "metric.update_state(y_true, y_pred) before metric.result(). Otherwise use what "
                "metric(y_true, y_pred), fit or evaluate returns."
            )
        if recording.current() and isinstance(running, Pooled):
            deferred.collector(self)
            return deferred.DeferredResult(self)
        return running.result(self.tally())

    def reset_state(self) -> None:
        """Forget what `update_state` took in, here and in the metrics that this one holds."""
        if running := running_of(self):
            if recording.current() and isinstance(running, Pooled):
                raise deferred.needs_real_arrays(self)
            running.reset()
        zero(self.__xpnet_variables__())
        for part in self.__xpnet_parts__():
            part.reset_state()

    @assignable_property
    def variables(self) -> list[Variable]:
        """The Variables that `update_state` changes, with those of the metrics that it holds."""
        return state_of(self)

    def __xpnet_variables__(self) -> list[Variable]:
        """Return the Variables of a user's subclass that are state."""
        return []

    def __xpnet_parts__(self) -> Sequence["Measure"]:
        """Return the metrics that it holds."""
        return []

    def get_state(self) -> dict[str, Any]:
        """Return a copy of what `update_state` took in, as plain data and NumPy arrays."""
        return {
            "running": running.get_state() if (running := running_of(self)) else None,
            "variables": [variable.numpy() for variable in self.__xpnet_variables__()],
            "parts": [part.get_state() for part in self.__xpnet_parts__()],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Go back to an earlier state.

        Args:
            state: What `get_state` returned, for this object or one made in the same way.
        """
        if running := running_of(self):
            running.set_state(self.tally(), state["running"])
        for variable, value in zip(self.__xpnet_variables__(), state["variables"], strict=True):
            variable.assign(value)
        for part, inner in zip(self.__xpnet_parts__(), state["parts"], strict=True):
            part.set_state(inner)

    def conditions(self, y_true: Array, y_pred: Array) -> Iterator[Condition]:
        """Yield what must hold of arrays that `fit` has not checked.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.

        Returns:
            Pairs of a boolean array, which is true where the data is valid, and words that say what
            is needed.
        """
        xp, units = array_namespace(y_pred), units_of(y_pred)
        labels = xp.astype(y_true, xp.float32)
        if _is_custom(self) and not same_but_for_last_axis(y_true.shape, y_pred.shape):
            return
        if holds_indices(y_true.shape, y_pred.shape):
            valid = (labels >= 0) & (labels < units) & (labels == xp.floor(labels))
            if (ignored := ignored_by(self)) is not None:
                valid = valid | (labels == ignored)
            yield valid, f"whole-number labels from 0 to {units - 1}"
            return
        expected = self.expects(
            units, link_of(ending_of(y_pred, getattr(self, "from_logits", None)))
        )
        if expected == "probabilities":  # A GAN's labels may have noise added.
            yield abs(labels - 0.5) < 1, "targets from 0 to 1"
        elif expected == "distributions":
            yield (labels >= 0) & (labels <= 1), "targets from 0 to 1"
        elif expected == "counts":
            yield labels >= 0, "targets of at least 0"
        elif expected == "signs":
            yield (labels == 0) | (xp.abs(labels) == 1), "targets of -1 and 1, or of 0 and 1"
        elif expected == "one class":
            yield ~lacks_one_class(xp, labels), f"one class a row. {SEVERAL_LABELS}"


def note_users_code(measure: Measure) -> None:
    """Tell the current trace if a user wrote any of the methods that compute `measure`."""
    kind = type(measure)
    if not all(is_ours(getattr(kind, name)) for name in _COMPUTING if hasattr(kind, name)):
        recording.note_users_code()


def keep_settings(measure: Measure, **settings: Any) -> None:
    """Check and assign those that differ from the class's own attributes."""
    for name, value in settings.items():
        if not same(value, getattr(type(measure), name)):
            Measure.__setattr__(
                measure, name, run_check(checks_of(type(measure))[name], measure, name, value)
            )


def ignored_by(measure: Measure) -> int | None:
    """Return the label whose cases a measure leaves out, if there is one."""
    kind: type = type(measure)
    return getattr(measure, "ignore_class") if "ignore_class" in checks_of(kind) else None  # noqa: B009


@contextlib.contextmanager
def checked_arrays(
    measure: Measure, y_true: Any, y_pred: Any, weights: Any
) -> Iterator[tuple[tuple[Array, Array, Array | None], Array]]:
    """Enter a direct call, with its data on the backend of `y_pred` and `validate`'s factor."""
    note_users_code(measure)  # A user's `rows` need not go through `_values`.
    token = _direct.set(True)
    try:
        with on_one_backend(y_pred) as place:
            given = y_pred
            xp = array_namespace(y_pred := place(y_pred))
            y_true, y_pred = measure.__xpnet_arranged__(
                place(y_true), xp.astype(y_pred, xp.float32)
            )
            if attached.fits(mask := attached.mask_of(given), y_pred):
                attached.attach(y_pred, mask)
            if weights is not None:
                weights = xp.astype(place(weights), xp.float32)
                if not weights.ndim:
                    weights = xp.broadcast_to(weights, y_pred.shape[:1])
                weights = xp.reshape(weights, weight_shape(weights.shape, y_pred.shape))
            weights = with_mask(weights, y_pred)
            factor = validate(measure, measure.conditions(y_true, y_pred), weights)
            yield (y_true, y_pred, weights), factor
    finally:
        _direct.reset(token)


def with_mask(weights: Array | None, y_pred: Array) -> Array | None:
    """Return weights along the first axes of an output, which are 0 for its masked steps."""
    if (mask := attached.mask_of(y_pred)) is None:
        return weights
    xp = array_namespace(y_pred)
    if weights is None:
        return xp.astype(mask, xp.float32)
    weights = xp.astype(weights, xp.float32)
    deeper = max(weights, mask, key=lambda each: each.ndim)
    return xp.where(attached.spread(mask, deeper), attached.spread(weights, deeper), 0.0)


def count_cases(y_pred: Any) -> Array | None:
    """Count each row's steps that are not masked, if the output has a mask."""
    if (kept := with_mask(None, y_pred)) is None:
        return None
    return array_namespace(kept).sum(kept, axis=tuple(range(1, kept.ndim)))


def weighted_mean(measure: Measure, y_true: Any, y_pred: Any, sample_weight: Any) -> Array:
    """Return the sum of the weighted values over the sum of the weights."""
    with checked_arrays(measure, y_true, y_pred, sample_weight) as (arrays, factor):
        xp, weights = array_namespace(arrays[1]), arrays[2]
        if attached.mask_of(arrays[1]) is not None:  # The `rows` of a loss would divide as well.
            return _divided(xp.mean(Measure.rows(measure, *arrays) * factor), xp.mean(weights))
        mean = xp.mean(measure.rows(*arrays) * factor)
        return mean if weights is None else mean / xp.mean(weights)


def _divided(total: Array, share: Array) -> Array:
    return total / array_namespace(share).where(share > 0, share, 1.0)


def unreduced(measure: Measure, y_true: Any, y_pred: Any, sample_weight: Any) -> Array:
    """Return the weighted values, with only the output's last axis reduced."""
    with checked_arrays(measure, y_true, y_pred, sample_weight) as (
        (y_true, y_pred, weights),
        factor,
    ):
        masking.note_output(y_pred)
        values, ndim = _values(measure, y_true, y_pred)
        if weights is None:
            return mean_beyond(values, ndim) * factor
        values = _by_case(
            measure, values, (*weights.shape, *values.shape[weights.ndim : ndim]), True
        )
        return (
            masking.weighted(weights[..., *[None] * (values.ndim - weights.ndim)], values) * factor
        )


def weighted_rows(
    measure: Measure, y_true: Array, y_pred: Array, weights: Array | None
) -> tuple[Array, Shape]:
    """Return the mean of each row's weighted values, and the shape that `unreduced` would give."""
    masking.note_output(y_pred)
    values, ndim = _values(measure, y_true, y_pred)
    shape = tuple(values.shape[:ndim])
    if weights is None:
        return _by_case(measure, values, y_pred.shape[:1], False), shape
    values = masking.weighted(weights, _by_case(measure, values, weights.shape, True))
    return mean_beyond(values, 1), max(shape, tuple(weights.shape), key=len)


def observed(
    measure: Measure, y_true: Any, y_pred: Any, sample_weight: Any
) -> tuple[list[Array], Array | None]:
    """Validate a batch, and return what `measure` observes of it, and the weights."""
    with checked_arrays(measure, y_true, y_pred, sample_weight) as (
        (y_true, y_pred, weights),
        factor,
    ):
        link = split_link(y_pred)[0]
        arrays = measure.observe(y_true, y_pred, link, 1 if weights is None else weights.ndim)
        if not isinstance(factor, float):
            xp = array_namespace(y_pred)
            weights = factor * (xp.ones(y_pred.shape[:1]) if weights is None else weights)
        return arrays, weights


def take_in(measure: Measure, arrays: list[Array], weights: Array | None) -> None:
    """Add what `measure.observe` gave to the measure's state. The arrays are real or traced."""
    running, vars(measure)["_xpnet_updated"] = running_of(measure), True
    assert running is not None
    if recording.current() and isinstance(running, Pooled):
        deferred.collector(measure).append(deferred.Update(measure, list(arrays), weights))
    else:
        running.add(measure.tally(), arrays, weights)


def state_of(measure: Measure) -> list[Variable]:
    """Return `measure.variables`, whatever a subclass has done with that name."""
    own = running.variables if (running := running_of(measure)) else ()
    inner = (variable for part in measure.__xpnet_parts__() for variable in state_of(part))
    return list(dict.fromkeys([*own, *measure.__xpnet_variables__(), *inner]))


def note_bypassed(measure: Measure) -> None:
    """Note that a score did not reach the measure's state, so that an empty `result` is refused."""
    vars(measure).setdefault("_xpnet_updated", False)


def is_idle(measure: Measure) -> bool:
    """Tell whether a metric that goes by row has taken nothing in, or nothing in this trace."""
    if keeps_own_state(measure) or not (running := running_of(measure)):
        return False
    if not (state := recording.current()):
        return not vars(measure).get("_xpnet_updated")
    if isinstance(running, Pooled):
        return all(update.metric is not measure for update in deferred.collector(measure))
    return all(state.values.get(v) is state.reads.get(v) for v in running.variables)


def running_of(measure: Measure) -> Summed | Pooled | None:
    """Return where `take_in` adds up. A subclass that computes nothing by row has no such place."""
    # It is made on first use, out of sight of the traces that watch the measure's attributes.
    attributes, kind = vars(measure), type(measure)
    if "_xpnet_running" not in attributes:
        if all(getattr(kind, name) is getattr(Measure, name) for name in _BY_ROW):
            return None
        attributes["_xpnet_running"] = Summed() if isinstance(measure.tally(), Mean) else Pooled()
    found: Summed | Pooled = attributes["_xpnet_running"]
    return found


def keeps_own_state(measure: Measure) -> bool:
    """Tell whether a metric is defined by `update_state` and `result`, and not row by row."""
    kind = type(measure)
    return kind.__xpnet_takes_values__ or not (is_ours(kind.update_state) and is_ours(kind.result))


def overrides_state(measure: Measure) -> bool:
    """Tell whether a step must call the measure's public methods, and cannot go row by row."""
    return keeps_own_state(measure) or not is_ours(type(measure).__call__)


def takes_any_targets(measure: Measure) -> bool:
    """Tell whether a user's code decides what the targets mean."""
    if is_ours(type(measure)):  # The quick way, as `train_on_batch` asks in each step.
        return _is_custom(measure) or measure.__xpnet_takes_values__
    return _is_custom(measure) or overrides_state(measure)


def _is_custom(measure: Measure) -> bool:
    """Tell whether a user's `call` is all there is, and no built-in class computes the values."""
    return measure.takes_indices and (measure.__xpnet_same_rank__ or not measure.__xpnet_built_in__)


def by_own_method(
    measure: Measure, method: Callable[..., Any], y_true: Any, y_pred: Any, weights: Any
) -> Any:
    """Call a user's `update_state` or `__call__`, on targets whose shape `pairing` has tried."""
    row = tuple(weights.shape[1:]) if getattr(weights, "ndim", 0) else None

    def trial(y_true: Array, y_pred: Array) -> Array:
        ones = None if row is None else array_namespace(y_pred).ones((y_pred.shape[0], *row))
        with deferred.collecting():
            method(y_true, y_pred, ones)
        return y_pred

    if is_array(y_true):
        known = vars(measure).setdefault("_xpnet_pairings", {}).setdefault(("weights", row), {})
        y_true, y_pred = paired(trial, measure.name, y_true, y_pred, False, known)
    return method(y_true, y_pred, weights)


def aligned_targets(measure: Measure, y_true: Array, y_pred: Array) -> Array:
    """Return the targets as `call` takes them: float32 shaped like `y_pred`, or int32 indices."""
    xp = array_namespace(y_pred)
    if same_but_for_last_axis(y_true.shape, y_pred.shape):
        floats = y_true if dtype_of(y_true) == "float32" else xp.astype(y_true, xp.float32)
        return xp.reshape(floats, y_pred.shape)
    if measure.takes_indices and holds_indices(y_true.shape, y_pred.shape):
        return xp.reshape(xp.astype(y_true, xp.int32), y_pred.shape[:-1])
    raise ShapeError(
        f"{measure.name!r} cannot compare targets of shape {tuple(y_true.shape)} with outputs of "
        f"shape {tuple(y_pred.shape)}. Give the last layer one unit for each target column."
    )


def _values(measure: Measure, y_true: Array, y_pred: Array) -> tuple[Array, int]:
    """Return what `call` gives, and how many of its axes are left once the units are averaged."""
    note_users_code(measure)
    xp, custom = array_namespace(y_pred), _is_custom(measure)
    if custom:
        known = vars(measure).setdefault("_xpnet_pairings", {})
        safe = in_safe_dtype(y_true, y_pred)
        pair = paired(measure.call, measure.name, safe, y_pred, measure.__xpnet_same_rank__, known)
    else:
        pair = aligned_targets(measure, y_true, y_pred), y_pred
    try:
        values = measure.call(*pair)
    except Exception as error:
        if custom:
            true, pred = (f"{dtype_of(y)}{list(y.shape)}" for y in pair)
            error.add_note(f"Raised in {measure.name!r}, given y_true {true} and y_pred {pred}.")
        raise
    if not (is_array(values) or isinstance(values, numbers.Real)):
        raise ShapeError(
            f"{measure.name!r} must give one value for each row, or their mean, not {values!r}."
        )
    values = xp.astype(xp.asarray(values), xp.float32)
    if (mask := attached.mask_of(y_pred)) is not None and values.shape[: mask.ndim] != mask.shape:
        if custom:
            warn(
                f"{measure.name!r} gives no value for each step, so it counts the masked ones, "
                "unless it leaves them out itself. Reduce over the last axis only, as in "
                "xp.mean(errors, axis=-1)."
            )
        rows = _by_case(measure, values, y_pred.shape[:1], False)
        return xp.broadcast_to(attached.spread(rows, mask), mask.shape), mask.ndim
    if custom or values.ndim < y_pred.ndim or not is_ours(type(measure).call):
        return values, values.ndim
    alike = same_but_for_last_axis(y_true.shape, y_pred.shape)
    ndim = len(common_shape(y_true.shape, y_pred.shape) if alike else y_pred.shape)
    return values, ndim if measure.__xpnet_by_unit__ else ndim - 1


def _by_case(measure: Measure, values: Array, shape: Shape, weighted: bool) -> Array:
    """Average values down to `shape`. If they do not go by row, each row gets their mean."""
    if values.shape[: len(shape)] == shape:
        return mean_beyond(values, len(shape))
    if weighted and values.ndim:
        raise ShapeError(
            f"{measure.name!r} must give one value for each of the {tuple(shape)} weights, not "
            f"shape {tuple(values.shape)}. Reduce over the last axis only, as in "
            "xp.mean(errors, axis=-1)."
        )
    if weighted:
        warn(
            f"{measure.name!r} gives one number for the whole batch, so weights only scale that "
            "number. For each to act on its own row, reduce over the last axis only, as in "
            "xp.mean(errors, axis=-1)."
        )
    recording.note_possible_mixing()
    xp = array_namespace(values)
    return xp.broadcast_to(xp.mean(values), shape)


def validate(measure: Measure, conditions: Iterable[Condition], weights: Array | None) -> Array:
    """Refuse invalid data, and return a factor for the result.

    A trace has no values to look at, so it cannot raise. There the factor is computed to be NaN
    for invalid data. Otherwise it is 1. Data with a weight of 0 may be anything.
    """
    factor, conditions = 1.0, list(conditions)
    if weights is not None:
        xp = array_namespace(weights)
        conditions = [(_or_unused(valid, weights), needs) for valid, needs in conditions]
        conditions.append((xp.isfinite(weights) & (weights >= 0), "weights of at least 0"))
    for valid, needs in conditions:
        if state := recording.current():
            xp = array_namespace()
            factor = factor * xp.where(xp.all(valid), 1.0, xp.nan)
            state.demands[node_of(factor)] = f"{measure.name!r} needs {needs}."
        elif not to_numpy(valid).all():
            raise DataError(f"{measure.name!r} needs {needs}.")
    return factor


def _or_unused(valid: Array, weights: Array) -> Array:
    """Make a condition true where the weight is 0, if it is one for each row or vector."""
    if tuple(getattr(valid, "shape", ()))[: weights.ndim] != tuple(weights.shape):
        return valid
    return valid | (weights == 0)[..., *[None] * (valid.ndim - weights.ndim)]


def weight_shape(given: Shape, output: Shape, what: str = "sample_weight") -> Shape:
    """Return the shape of weights for the rows, or for the vectors, of an output."""
    options = [tuple(output[:ndim]) for ndim in range(1, max(2, len(output)))]
    for shape in (tuple(given), tuple(given[:-1]) if given[-1:] == (1,) else None):
        if shape in options:
            return shape
    raise ShapeError(
        f"{what} has shape {tuple(given)}, but an output of shape {tuple(output)} takes weights "
        f"of shape {' or '.join(map(str, options))}."
    )


@contextlib.contextmanager
def on_one_backend(like: Any) -> Iterator[Callable[[Any], Array]]:
    """Enter the scope of an array's backend, with a function that puts a user's data there."""
    traced, like = recording.current(), value_of(like)
    backend = backend_of(None if traced else like)
    place = array_namespace().asarray if traced else backend.asarray
    with backend.scope():
        yield lambda data: place(value_of(data))


def function_name(function: MeasureFunction) -> str:
    """Return the name that a function is logged under."""
    return getattr(function, "__name__", snake_case(type(function).__name__)).strip("<>")


def _function(value: Any, what: str) -> Any:
    if not callable(value):
        raise ValueError(f"{what} must be a function of (y_true, y_pred), not {value!r}.")
    label(function_name(value))
    return value


class FromFunction(Measure):
    """A plain function as a measure, which takes its name and `direction` from the function.

    Args:
        function: Takes `(y_true, y_pred)`, and returns one value for each row.
    """

    checks: ClassVar[Mapping[str, Check]] = {"function": _function}
    __xpnet_same_rank__ = True

    def __init__(self, function: MeasureFunction) -> None:
        self.function = function

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "function":
            self.direction = getattr(value, "direction", type(self).direction)

    @property  # type: ignore[misc]
    def name(self) -> str:
        return function_name(self.function)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        recording.note_users_code()
        return self.function(y_true, y_pred)


def named(name: Any, kinds: Mapping[str, Callable[..., M]], what: str) -> M:
    """Make the measure called `name`, which may be spelt as its class is."""
    key = snake_case(name) if isinstance(name, str) else name
    return choose(key, kinds, what)(name=name)
