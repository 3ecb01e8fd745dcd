"""Hinge losses, which ask for a margin of 1 on the correct side of 0."""

from xpnet import ops
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.losses.base import PlainLoss
from xpnet.measures.base import Targets, true_shares, units_of
from xpnet.measures.endings import Link, bounds_of


class Hinge(PlainLoss):
    """The mean of `max(0, 1 - sign * y_pred)`.

    Targets are -1 and 1, 0 and 1, or class indices, which set each class against the rest.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def expects(self, units: int, link: Link | None) -> Targets:
        return "signs"

    def check_ending(self, y_pred: Array) -> None:
        if isinstance(y_pred, Tracer) and bounds_of(y_pred)[0] == 0:
            raise ValueError(
                f"{self.name!r} goes by the output's sign, but the model's last activation is "
                "never negative. Remove that activation, or use loss='crossentropy'."
            )

    def call(self, y_true: Array, y_pred: Array) -> Array:
        self.check_ending(y_pred)
        xp = array_namespace(y_pred)
        return ops.relu(1 - xp.where(_true_units(y_true, y_pred), y_pred, -y_pred))


class SquaredHinge(Hinge):
    """The mean of `max(0, 1 - sign * y_pred)**2`.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def call(self, y_true: Array, y_pred: Array) -> Array:
        shortfall = super().call(y_true, y_pred)
        return shortfall * shortfall


class CategoricalHinge(Hinge):
    """`max(0, 1 + best other unit - true unit)`, after Crammer and Singer.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.
        reduction: How a call combines the values. See `Loss`.
    """

    def expects(self, units: int, link: Link | None) -> Targets:
        return "distributions"

    def check_ending(self, y_pred: Array) -> None:
        if units_of(y_pred) == 1:
            raise ShapeError("Categorical hinge needs a unit for each class. Use loss='hinge'.")

    def call(self, y_true: Array, y_pred: Array) -> Array:
        self.check_ending(y_pred)
        xp, wanted = array_namespace(y_pred), _true_units(y_true, y_pred)
        best_other = xp.max(xp.where(wanted, -xp.inf, y_pred), axis=-1)
        return ops.relu(1 + best_other - xp.sum(xp.where(wanted, y_pred, 0.0), axis=-1))


def _true_units(y_true: Array, y_pred: Array) -> Array:
    """Mark the units of the true classes."""
    return true_shares(y_true, y_pred) > 0.5
