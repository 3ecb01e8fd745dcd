"""Losses. Any function `f(y_true, y_pred)` that gives one value for each row can be one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from xpnet._base.porting import missing_from
from xpnet.backends import Array
from xpnet.losses.base import Loss
from xpnet.losses.base import Reduction as Reduction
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
from xpnet.losses.overlap import Dice, Tversky
from xpnet.losses.regression import (
    CosineSimilarity,
    Huber,
    LogCosh,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
)
from xpnet.measures.base import FromFunction, Measure, MeasureFunction, named
from xpnet.measures.functions import as_function

__all__ = [
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalHinge",
    "CosineSimilarity",
    "Crossentropy",
    "Dice",
    "FocalCrossentropy",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SquaredHinge",
    "Tversky",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "cosine_similarity",
    "dice",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "sparse_categorical_crossentropy",
    "squared_hinge",
    "tversky",
]

LossLike: TypeAlias = str | Loss | MeasureFunction

NAMED: dict[str, type[Loss]] = {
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
    "mean_squared_logarithmic_error": MeanSquaredLogarithmicError,
    "msle": MeanSquaredLogarithmicError,
    "cosine_similarity": CosineSimilarity,
    "dice": Dice,
    "tversky": Tversky,
    "huber": Huber,
    "log_cosh": LogCosh,
    "poisson": Poisson,
}


class FunctionLoss(FromFunction, Loss):
    """A plain function `f(y_true, y_pred)` as a loss.

    Args:
        function: Takes `(y_true, y_pred)`, and returns one value for each row.
    """


def _function(name: str, *settings: str) -> Callable[..., Array]:
    return as_function(NAMED[name], name, __name__, *settings)


_ENTROPY = "from_logits", "label_smoothing", "axis"
binary_crossentropy = _function("binary_crossentropy", *_ENTROPY)
binary_focal_crossentropy = _function(
    "binary_focal_crossentropy", "apply_class_balancing", "alpha", "gamma", *_ENTROPY
)
categorical_crossentropy = _function("categorical_crossentropy", *_ENTROPY)
categorical_focal_crossentropy = _function(
    "categorical_focal_crossentropy", "alpha", "gamma", *_ENTROPY
)
categorical_hinge = _function("categorical_hinge")
cosine_similarity = _function("cosine_similarity", "axis")
dice = _function("dice", "axis")
hinge = _function("hinge")
huber = _function("huber", "delta")
kl_divergence = _function("kl_divergence")
log_cosh = _function("log_cosh")
mean_absolute_error = _function("mean_absolute_error")
mean_absolute_percentage_error = _function("mean_absolute_percentage_error")
mean_squared_error = _function("mean_squared_error")
mean_squared_logarithmic_error = _function("mean_squared_logarithmic_error")
poisson = _function("poisson")
sparse_categorical_crossentropy = _function(
    "sparse_categorical_crossentropy", "from_logits", "ignore_class", "axis", "label_smoothing"
)
squared_hinge = _function("squared_hinge")
tversky = _function("tversky", "alpha", "beta", "axis")
MAE = mae = mean_absolute_error
MSE = mse = mean_squared_error


def name_of(loss: Any) -> Any:
    """Return the name of a built-in loss or metric function, and anything else as it is."""
    built_in = getattr(loss, "__module__", None) in (__name__, "xpnet.metrics")
    return loss.__name__ if built_in else loss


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
