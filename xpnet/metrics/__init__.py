"""Metrics. Any loss, and any function `f(y_true, y_pred)` of each row, can be one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from xpnet import losses
from xpnet._base.porting import missing_from
from xpnet.measures.base import FromFunction, Measure, MeasureFunction, named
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
from xpnet.metrics.means import Mean, MeanMetricWrapper, Sum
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
    "CategoricalAccuracy",
    "ClassificationReport",
    "ConfusionMatrix",
    "F1Score",
    "FBetaScore",
    "FalseNegatives",
    "FalsePositives",
    "Mean",
    "MeanAbsoluteError",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "Metric",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseTopKCategoricalAccuracy",
    "Sum",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "classification_report",
    "confusion_matrix",
    "get",
]

MetricLike: TypeAlias = str | Measure | MeasureFunction

_NAMED: dict[str, Callable[..., Measure]] = {
    **losses.NAMED,
    "accuracy": Accuracy,
    "acc": Accuracy,
    "binary_accuracy": BinaryAccuracy,
    "categorical_accuracy": CategoricalAccuracy,
    "sparse_categorical_accuracy": SparseCategoricalAccuracy,
    "top_k_accuracy": TopKCategoricalAccuracy,
    "top_k_categorical_accuracy": TopKCategoricalAccuracy,
    "sparse_top_k_categorical_accuracy": SparseTopKCategoricalAccuracy,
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
    metric = losses.name_of(metric)
    return FromFunction(metric) if callable(metric) else named(metric, _NAMED, "metric")


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
