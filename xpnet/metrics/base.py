"""The bases of metrics."""

import abc
import functools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from xpnet import initializers, ops
from xpnet._base.arguments import flag
from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array, get_backend
from xpnet.errors import DataError
from xpnet.graph import recording
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.graph.variable import Variable, value_of
from xpnet.measures.base import (
    Condition,
    Measure,
    Targets,
    aligned_targets,
    keeps_own_state,
    note_bypassed,
    note_users_code,
    observed,
    running_of,
    units_of,
    weighted_mean,
)
from xpnet.measures.deferred import DeferredResult, collector, needs_real_arrays
from xpnet.measures.endings import Link, is_raw
from xpnet.measures.running import Pooled, follow
from xpnet.storage import rebuilding
from xpnet.storage.checked import Check, one_of, optional
from xpnet.storage.composites import is_ours

Average: TypeAlias = Literal["macro", "micro", "weighted"]


class Metric(Measure):
    """The base of metrics.

    A subclass defines `call(y_true, y_pred)`, which gives each row a value. Or it makes Variables
    with `add_variable`, and defines `update_state` and `result`, which may return a dict.

    Args:
        dtype: `None` or `"float32"`.
        name: The key in logs and scores. By default it is the class's name in snake case.

    Examples:
        >>> class Close(xpnet.metrics.Metric):
        ...     direction = "max"
        ...
        ...     def call(self, y_true, y_pred):
        ...         return abs(y_pred - y_true) < 0.5
        >>> float(Close()(np.array([1.0, 2.0]), np.array([1.1, 3.0])))
        0.5
    """

    __added: tuple[Variable, ...] = ()

    def __init__(self, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (method := vars(cls).get("update_state")) and not is_ours(method):
            cls.update_state = _following_its_data(method)  # type: ignore[method-assign]
        if (method := vars(cls).get("result")) and not is_ours(method):
            cls.result = _deferring(method)  # type: ignore[method-assign]

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike | None = "zeros",
        dtype: Any = None,
        aggregation: str = "sum",
        name: str | None = None,
    ) -> Variable:
        """Make a Variable for `update_state` to change. `reset_state` fills it with zeros.

        Args:
            shape: A tuple of lengths.
            initializer: A name, or a function from a shape to the first values.
            dtype: The type of its elements, by default float32.
            aggregation: How the values of several processes combine, which is always `"sum"`.
            name: What errors and saved files call it.
        """
        one_of(["sum"])(aggregation, "aggregation")
        shape, dtype = tuple(shape), "float32" if dtype is None else dtype
        with recording.recording(None):
            path = f"{self.name}/{name or f'variable_{len(self.__added)}'}"
            if allowance := rebuilding.current():
                allowance.blank(shape, dtype, False, path)  # A file may not ask for any size.
            values = initializers.get(initializer or "zeros")(shape)
            made = Variable(values, dtype=dtype, trainable=False, name=path, backend=get_backend())
            self.__added += (made,)
        return made

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: initializers.InitializerLike | None = None,
        dtype: Any = None,
        name: str | None = None,
    ) -> Variable:
        """Another name for `add_variable`.

        Args:
            shape: A tuple of lengths.
            initializer: A name, or a function from a shape to the first values. By default zeros.
            dtype: The type of its elements, by default float32.
            name: What errors and saved files call it.
        """
        return self.add_variable(shape, initializer, dtype, name=name)

    def __xpnet_variables__(self) -> list[Variable]:
        if not keeps_own_state(self):
            return list(self.__added)  # Any other is a setting.
        with recording.recording(None):
            held = (x for x in leaves([*vars(self).values()]) if isinstance(x, Variable))
            return list(dict.fromkeys([*self.__added, *(x for x in held if not x.trainable)]))

    def __xpnet_parts__(self) -> Sequence[Measure]:
        with recording.recording(None):
            held = leaves([*vars(self).values()])
        return list({id(x): x for x in held if isinstance(x, Metric) and x is not self}.values())

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Score one batch, and keep nothing of it. With weights, a mean divides by their sum.

        `Mean`, `Sum` and a subclass with its own `update_state` or `result` take the batch in
        instead, and return their result so far.

        Args:
            *args: Those of `update_state`.
            **kwargs: Those of `update_state`.
        """
        if keeps_own_state(self):
            self.update_state(*args, **kwargs)
            return map_leaves(value_of, self.result())
        note_bypassed(self)
        return self.__xpnet_score__(*args, **kwargs)

    def __xpnet_score__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return weighted_mean(self, y_true, y_pred, sample_weight)

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        """Tell whether a model that gives logits must turn them into probabilities first.

        Args:
            units: The length of the output's last axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.
        """
        return False

    def conditions(self, y_true: Array, y_pred: Array) -> Iterator[Condition]:
        if self.wants_probabilities(units_of(y_pred), None):
            xp, traced = array_namespace(y_pred), isinstance(y_pred, Tracer)
            if is_raw(y_pred) if traced else xp.any((y_pred < 0) | (y_pred > 1)):
                raise DataError(
                    f"{self.name!r} takes probabilities. Apply xpnet.ops.sigmoid or softmax first."
                )
        yield from super().conditions(y_true, y_pred)
        yield ~array_namespace(y_pred).isnan(y_pred), "predictions without NaN"


class PooledMetric(Metric):
    """A metric that is not a mean over rows, such as F1.

    The compiled step computes `observations` of each row, and a tally on the host combines those of
    all batches into the score.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
    """

    @abc.abstractmethod
    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        """Return arrays that differ from `y_pred` in the length of their last axis alone.

        Args:
            y_true: The targets: float32 in the shape of `y_pred`, or int32 class indices, which
                lack its last axis.
            y_pred: The model's output, as float32.
            link: `"sigmoid"` if the model treats each unit as a question of its own.
        """

    def observe(self, y_true: Array, y_pred: Array, link: Link | None, ndim: int) -> list[Array]:
        note_users_code(self)
        y_pred = y_pred[:, None] if y_pred.ndim == 1 else y_pred
        return self.observations(aligned_targets(self, y_true, y_pred), y_pred, link)

    def __xpnet_score__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if recording.current():
            raise needs_real_arrays(self)
        tally = self.tally()
        tally.add(*observed(self, y_true, y_pred, sample_weight))
        return tally.result()


def _following_its_data(update_state: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a user's `update_state`, so that the metric's Variables are where its data is."""

    @functools.wraps(update_state)
    def update(self: Metric, *args: Any, **kwargs: Any) -> Any:
        recording.note_users_code()
        follow(self.__xpnet_variables__(), (kwargs, args))
        return update_state(self, *args, **kwargs)

    return update


def _deferring(result: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a user's `result`, so that it waits for the end of a step if a pooled part has to."""

    def pools(metric: Measure) -> bool:
        return isinstance(running_of(metric), Pooled) or any(map(pools, metric.__xpnet_parts__()))

    @functools.wraps(result)
    def deferring(self: Metric, *args: Any, **kwargs: Any) -> Any:
        if recording.current() and pools(self):
            collector(self)
            return DeferredResult(self)
        return result(self, *args, **kwargs)

    return deferring


class ClassMetric(PooledMetric):
    """A pooled metric of classes that exclude each other, or of labels that do not.

    Args:
        multi_label: Whether a row can have several labels. `None` means yes if the model ends in a
            sigmoid or its loss is binary.
        name: The key in logs and scores. By default it is the class's name in snake case.
    """

    checks: ClassVar[Mapping[str, Check]] = {"multi_label": optional(flag)}
    direction = "max"

    def __init__(self, multi_label: bool | None, name: str | None, dtype: Any = None) -> None:
        super().__init__(name, dtype)
        self.multi_label = multi_label

    def is_multi_label(self, units: int, link: Link | None) -> bool:
        """Tell whether each of several units stands for a label of its own.

        Args:
            units: The length of the output's last axis.
            link: `"softmax"` or `"sigmoid"` if the output is read through that function, else
                `None`.
        """
        return units > 1 and (link == "sigmoid" if self.multi_label is None else self.multi_label)

    def expects(self, units: int, link: Link | None) -> Targets:
        return "probabilities" if units == 1 or self.is_multi_label(units, link) else "one class"


def true_class(y_true: Array, y_pred: Array) -> Array:
    """Return the index of each true class, given indices or rows shaped like the output."""
    return y_true if y_true.ndim < y_pred.ndim else array_namespace(y_pred).argmax(y_true, axis=-1)


def true_units(y_true: Array, y_pred: Array, exclusive: bool = False) -> Array:
    """Mark the units of the true classes. If classes are `exclusive`, a row has exactly one."""
    if exclusive or y_true.ndim < y_pred.ndim:
        y_true = ops.one_hot(true_class(y_true, y_pred), y_pred.shape[-1])
    return y_true > 0.5


def probability(value: Any, what: str) -> float:
    """Return a checked threshold."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(
            f"{what} is one probability between 0 and 1, also for a model that gives logits, "
            f"not {value!r}."
        )
    return float(value)


averaging = one_of(get_args(Average))
