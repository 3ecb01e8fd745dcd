"""Metrics. Any loss, and any function `f(y_true, y_pred)` of each row, can be one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from xpnet import losses
from xpnet._base.porting import missing_from
from xpnet.backends import Array
from xpnet.losses import (
    binary_crossentropy,
    binary_focal_crossentropy,
    categorical_crossentropy,
    categorical_focal_crossentropy,
    categorical_hinge,
    hinge,
    huber,
    kl_divergence,
    log_cosh,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    poisson,
    sparse_categorical_crossentropy,
    squared_hinge,
)
from xpnet.measures.base import FromFunction, Measure, MeasureFunction, named
from xpnet.measures.functions import as_function
from xpnet.metrics.accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
)
from xpnet.metrics.auc import AUC
from xpnet.metrics.base import Metric
from xpnet.metrics.counts import FalseNegatives, FalsePositives, TrueNegatives, TruePositives
from xpnet.metrics.fscores import F1Score, FBetaScore, Precision, Recall
from xpnet.metrics.iou import BinaryIoU, IoU, MeanIoU, OneHotMeanIoU
from xpnet.metrics.means import Mean, MeanMetricWrapper, Sum
from xpnet.metrics.of_losses import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalHinge,
    CosineSimilarity,
    Hinge,
    KLDivergence,
    LogCoshError,
    MeanAbsolutePercentageError,
    MeanSquaredLogarithmicError,
    Poisson,
    SparseCategoricalCrossentropy,
    SquaredHinge,
)
from xpnet.metrics.regression import (
    MeanAbsoluteError,
    MeanSquaredError,
    R2Score,
    RootMeanSquaredError,
)
from xpnet.metrics.reports import (
    ClassificationReport,
    ConfusionMatrix,
    classification_report,
    confusion_matrix,
)

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "BinaryIoU",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "CategoricalHinge",
    "ClassificationReport",
    "ConfusionMatrix",
    "CosineSimilarity",
    "F1Score",
    "FBetaScore",
    "FalseNegatives",
    "FalsePositives",
    "Hinge",
    "IoU",
    "KLDivergence",
    "LogCoshError",
    "Mean",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanIoU",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Metric",
    "OneHotMeanIoU",
    "Poisson",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "SquaredHinge",
    "Sum",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "binary_accuracy",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_accuracy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "classification_report",
    "confusion_matrix",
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
    "sparse_categorical_accuracy",
    "sparse_categorical_crossentropy",
    "sparse_top_k_categorical_accuracy",
    "squared_hinge",
    "top_k_categorical_accuracy",
]

MetricLike: TypeAlias = str | Measure | MeasureFunction

_NAMED: dict[str, type[Measure]] = {
    **losses.NAMED,
    "accuracy": Accuracy,
    "acc": Accuracy,
    "binary_accuracy": BinaryAccuracy,
    "categorical_accuracy": CategoricalAccuracy,
    "sparse_categorical_accuracy": SparseCategoricalAccuracy,
    "top_k_accuracy": TopKCategoricalAccuracy,
    "top_k_categorical_accuracy": TopKCategoricalAccuracy,
    "sparse_top_k_categorical_accuracy": SparseTopKCategoricalAccuracy,
    "cosine_similarity": CosineSimilarity,
    "logcosh": LogCoshError,
    "precision": Precision,
    "recall": Recall,
    "f1": F1Score,
    "f1_score": F1Score,
    "auc": AUC,
    "true_positives": TruePositives,
    "false_positives": FalsePositives,
    "true_negatives": TrueNegatives,
    "false_negatives": FalseNegatives,
    "mae": MeanAbsoluteError,
    "mean_absolute_error": MeanAbsoluteError,
    "mse": MeanSquaredError,
    "mean_squared_error": MeanSquaredError,
    "rmse": RootMeanSquaredError,
    "root_mean_squared_error": RootMeanSquaredError,
    "r2": R2Score,
    "r2_score": R2Score,
}


def _function(name: str, *settings: str) -> Callable[..., Array]:
    return as_function(_NAMED[name], name, __name__, *settings)


binary_accuracy = _function("binary_accuracy", "threshold")
categorical_accuracy = _function("categorical_accuracy")
sparse_categorical_accuracy = _function("sparse_categorical_accuracy")
top_k_categorical_accuracy = _function("top_k_categorical_accuracy", "k")
sparse_top_k_categorical_accuracy = _function("sparse_top_k_categorical_accuracy", "k")


def get(metric: MetricLike) -> Measure:
    """Return the metric object for anything that `compile` takes as a metric.

    Args:
        metric: A name such as `"accuracy"`, a metric or loss, its class, or a function `f(y_true,
            y_pred)` that gives one value for each row.
    """
    if isinstance(metric, type):
        metric = metric()
    if isinstance(metric, Measure):
        return metric
    if metric is losses.cosine_similarity:  # The metric of that name has the other sign.
        return losses.get(metric)
    metric = losses.name_of(metric)
    return FromFunction(metric) if callable(metric) else named(metric, _NAMED, "metric")


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
