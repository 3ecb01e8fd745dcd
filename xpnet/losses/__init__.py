"""Losses. Any function `f(y_true, y_pred)` that gives one value for each row can be one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from xpnet._base.porting import missing_from
from xpnet.backends import Array
from xpnet.losses.base import Loss
from xpnet.losses.crossentropy import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    Crossentropy,
    KLDivergence,
    SparseCategoricalCrossentropy,
)
from xpnet.losses.focal import (
    BinaryFocalCrossentropy,
    CategoricalFocalCrossentropy,
    FocalCrossentropy,
)
from xpnet.losses.margins import CategoricalHinge, Hinge, SquaredHinge
from xpnet.losses.regression import (
    Huber,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    Poisson,
)
from xpnet.measures.base import FromFunction, Measure, MeasureFunction, named

__all__ = [
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalHinge",
    "Crossentropy",
    "FocalCrossentropy",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SquaredHinge",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_squared_error",
    "poisson",
    "sparse_categorical_crossentropy",
    "squared_hinge",
]

LossLike: TypeAlias = str | Loss | MeasureFunction

NAMED: dict[str, Callable[..., Loss]] = {
    "crossentropy": Crossentropy,
    "binary_crossentropy": BinaryCrossentropy,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
    "focal": FocalCrossentropy,
    "focal_crossentropy": FocalCrossentropy,
    "binary_focal_crossentropy": BinaryFocalCrossentropy,
    "categorical_focal_crossentropy": CategoricalFocalCrossentropy,
    "kl_divergence": KLDivergence,
    "kld": KLDivergence,
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "categorical_hinge": CategoricalHinge,
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
    "mean_absolute_error": MeanAbsoluteError,
    "mae": MeanAbsoluteError,
    "mean_absolute_percentage_error": MeanAbsolutePercentageError,
    "mape": MeanAbsolutePercentageError,
    "huber": Huber,
    "log_cosh": LogCosh,
    "poisson": Poisson,
}


class FunctionLoss(FromFunction, Loss):
    """A plain function `f(y_true, y_pred)` as a loss.

    Args:
        function: Takes `(y_true, y_pred)`, and returns one value for each row.
    """


def _function(name: str) -> Callable[..., Array]:
    def rows(y_true: Any, y_pred: Any, **options: Any) -> Array:
        """Return the loss of each row, as the class of the same name computes it.

        Args:
            y_true: The targets, in a form that the class takes.
            y_pred: The model's output, with the rows along the first axis.
            **options: Arguments of that class, such as `from_logits` or `delta`.
        """
        return NAMED[name](name=name, **options).compare(y_true, y_pred)

    rows.__name__ = rows.__qualname__ = name
    return rows


binary_crossentropy = _function("binary_crossentropy")
binary_focal_crossentropy = _function("binary_focal_crossentropy")
categorical_crossentropy = _function("categorical_crossentropy")
categorical_focal_crossentropy = _function("categorical_focal_crossentropy")
categorical_hinge = _function("categorical_hinge")
hinge = _function("hinge")
huber = _function("huber")
kl_divergence = _function("kl_divergence")
log_cosh = _function("log_cosh")
mean_absolute_error = _function("mean_absolute_error")
mean_squared_error = _function("mean_squared_error")
poisson = _function("poisson")
sparse_categorical_crossentropy = _function("sparse_categorical_crossentropy")
squared_hinge = _function("squared_hinge")
MAE = mae = mean_absolute_error
MSE = mse = mean_squared_error


def name_of(loss: Any) -> Any:
    """Return the name of one of this module's functions, and anything else as it is."""
    return loss.__name__ if getattr(loss, "__module__", None) == __name__ else loss


def get(loss: LossLike) -> Loss:
    """Return the `Loss` for anything that `compile` takes as one.

    Args:
        loss: A name such as `"mse"`, a `Loss` or its class, or a function `f(y_true, y_pred)` that
            gives one value for each row.
    """
    if isinstance(loss, type):
        loss = loss()
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, Measure):
        raise ValueError(
            f"{loss.name!r} is a metric, which cannot be trained on. Put it in metrics=."
        )
    loss = name_of(loss)
    return FunctionLoss(loss) if callable(loss) else named(loss, NAMED, "loss")


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
