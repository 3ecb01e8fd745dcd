"""What losses and metrics share: one value for each row, from targets that fit the output."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

from xpnet.arguments import choose, label, snake_case
from xpnet.backends import Array, backend_of, dtype_of, is_array
from xpnet.errors import DataError, ShapeError
from xpnet.graph import recording
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.links import Link, split_link

Targets: TypeAlias = Literal["numbers", "probabilities", "distributions", "one class"]
Direction: TypeAlias = Literal["min", "max"] | None
MeasureFunction: TypeAlias = Callable[[Array, Array], Array]
M = TypeVar("M", bound="Measure")


def holds_indices(targets: Shape, output: Shape) -> bool:
    """Tell whether targets have the shape of one class index for each vector of the output."""
    leading = tuple(output[:-1])
    return len(output) > 1 and output[-1] > 1 and tuple(targets) in (leading, (*leading, 1))


def same_but_for_last_axis(a: Shape, b: Shape) -> bool:
    """Tell whether two shapes are equal, but for a last axis of length 1."""
    return tuple(a) in (tuple(b), (*b, 1)) or (*a, 1) == tuple(b)


def units_of(output: Array) -> int:
    """Return the length of an output's last axis, or 1 if it has one number for each row."""
    return int(output.shape[-1]) if output.ndim > 1 else 1


class Measure(recording.Watched):
    """A comparison of targets with outputs. Subclasses define `call(y_true, y_pred)`."""

    takes_indices: ClassVar[bool] = True
    """Whether `y_true` may be int32 class indices, and not only floats shaped like `y_pred`."""

    direction: Direction = None
    """Whether the best value is the lowest or the highest, for callbacks that watch it."""

    _name: str | None = None

    def __init__(self, *, name: str | None = None) -> None:
        self._name = None if name is None else label(name)

    @property
    def name(self) -> str:
        """The key in logs and scores."""
        return self._name or snake_case(type(self).__name__)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        """Return one value for each row. Further axes are averaged."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `call(y_true, y_pred)`.")

    def expects(self, units: int, link: Link | None) -> Targets:
        """Say what targets shaped like the output must hold, for `fit` to check."""
        return "numbers"

    def rows(self, y_true: Array, y_pred: Array) -> Array:
        """Return a float32 vector with each row's value."""
        xp = array_namespace(y_pred)
        values = self.call(self._aligned(y_true, y_pred), y_pred)
        if not is_array(values) or values.shape[:1] != y_pred.shape[:1]:
            found = f"shape {tuple(values.shape)}" if is_array(values) else repr(values)
            raise ShapeError(
                f"{self.name!r} must give one value for each of the {y_pred.shape[0]} rows, not "
                f"{found}. Reduce over the last axis only, as in xp.mean(errors, axis=-1)."
            )
        values = xp.astype(values, xp.float32)
        return xp.mean(values, axis=tuple(range(1, values.ndim))) if values.ndim > 1 else values

    def __call__(self, y_true: Any, y_pred: Any) -> Array:
        """Return the mean over rows, for real or traced arrays."""
        return self.compare(y_true, y_pred, mean=True)

    def compare(self, y_true: Any, y_pred: Any, mean: bool = False) -> Array:
        """Return each row's value, or their mean, for arrays that `fit` has not checked."""
        backend = backend_of(None if recording.current() else y_pred)
        place = array_namespace().asarray if recording.current() else backend.asarray
        with backend.scope():
            y_true, y_pred = place(y_true), place(y_pred)
            xp = array_namespace(y_pred)
            values = self.checked_rows(y_true, xp.astype(y_pred, xp.float32))
            return xp.mean(values) if mean else values

    def checked_rows(self, y_true: Array, y_pred: Array) -> Array:
        """Like `rows`, but a bad label is refused or, where it is traced, makes the result NaN."""
        xp, values = array_namespace(y_pred), self.rows(y_true, y_pred)
        labels, units = xp.astype(y_true, xp.float32), units_of(y_pred)
        if holds_indices(y_true.shape, y_pred.shape):
            valid = (labels >= 0) & (labels < units) & (labels == xp.floor(labels))
            return self._provided(valid, f"whole-number labels from 0 to {units - 1}", values)
        if self.expects(units, split_link(y_pred)[0]) in ("probabilities", "distributions"):
            return self._provided((labels >= 0) & (labels <= 1), "targets from 0 to 1", values)
        return values

    def _provided(self, valid: Array, needs: str, values: Array) -> Array:
        xp = array_namespace(values)
        if recording.current():
            return values * xp.where(xp.all(valid), 1.0, xp.nan)
        if not xp.all(valid):
            raise DataError(f"{self.name!r} needs {needs}.")
        return values

    def _aligned(self, y_true: Array, y_pred: Array) -> Array:
        xp = array_namespace(y_pred)
        if same_but_for_last_axis(y_true.shape, y_pred.shape):
            floats = y_true if dtype_of(y_true) == "float32" else xp.astype(y_true, xp.float32)
            return xp.reshape(floats, y_pred.shape)
        if self.takes_indices and holds_indices(y_true.shape, y_pred.shape):
            return xp.reshape(xp.astype(y_true, xp.int32), y_pred.shape[:-1])
        raise ShapeError(
            f"{self.name!r} cannot compare targets of shape {tuple(y_true.shape)} with outputs of "
            f"shape {tuple(y_pred.shape)}. Give the last layer one unit for each target column."
        )


class FromFunction(Measure):
    """A plain function `f(y_true, y_pred)` as a measure."""

    def __init__(self, function: MeasureFunction) -> None:
        name = getattr(function, "__name__", snake_case(type(function).__name__))
        super().__init__(name=name.strip("<>"))
        self.function, self.direction = function, getattr(function, "direction", None)

    def call(self, y_true: Array, y_pred: Array) -> Array:
        return self.function(y_true, y_pred)


def named(name: Any, kinds: Mapping[str, Callable[..., M]], what: str) -> M:
    """Make the measure called `name`, which may be spelt as its class is."""
    key = snake_case(name) if isinstance(name, str) else name
    return choose(key, kinds, what)(name=name)
