"""Intersection over union, the usual score of a segmentation."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from xpnet._base.arguments import flag, integer
from xpnet.backends import Array
from xpnet.errors import ShapeError
from xpnet.graph.tracer import array_namespace
from xpnet.measures.base import Condition, any_label, units_of
from xpnet.measures.endings import Link, split_link
from xpnet.measures.tallies import Host, Tally
from xpnet.metrics.base import PooledMetric, probability, true_class
from xpnet.metrics.fscores import Counts
from xpnet.storage.checked import Check, optional


def _class_ids(values: Any, what: str) -> tuple[int, ...]:
    if not np.ndim(values) or not len(values):
        raise ValueError(f"{what} must list at least one class index, not {values!r}.")
    return tuple(integer(each, what, minimum=0) for each in values)


class IoU(PooledMetric):
    """For each class, the cases where it is both true and predicted, over those where it is either.

    The score is the mean over `target_class_ids`, without those that never occur. Beside class
    indices, an output with one unit for each class predicts its highest unit.

    Args:
        num_classes: How many classes there are.
        target_class_ids: The indices of the classes to average over.
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.
        ignore_class: A label whose cases are left out, such as 255.
        sparse_y_true: Whether targets are class indices, and not one-hot.
        sparse_y_pred: Whether predictions in the shape of the targets are class indices. With two
            classes they may be probabilities of the second.
    """

    checks: ClassVar[Mapping[str, Check]] = {
        "num_classes": functools.partial(integer, minimum=2),
        "target_class_ids": optional(_class_ids),
        "ignore_class": optional(any_label),
        "sparse_y_true": flag,
        "sparse_y_pred": flag,
        "threshold": probability,
    }
    direction = "max"
    threshold = 0.5

    def __init__(
        self,
        num_classes: int,
        target_class_ids: Sequence[int] | None,
        name: str | None = "io_u",
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
    ) -> None:
        super().__init__(name, dtype)
        self.num_classes, self.target_class_ids = num_classes, target_class_ids
        self.ignore_class = ignore_class
        self.sparse_y_true, self.sparse_y_pred = sparse_y_true, sparse_y_pred
        self.tally()

    def wants_probabilities(self, units: int, link: Link | None) -> bool:
        return self.num_classes == 2 and units == 1

    def conditions(self, y_true: Array, y_pred: Array) -> Iterator[Condition]:
        xp, top = array_namespace(y_pred), self.num_classes - 1
        if self.sparse_y_true:
            labels = xp.astype(y_true, xp.float32)
            valid = (labels >= 0) & (labels <= top) & (labels == xp.floor(labels))
            valid = valid if self.ignore_class is None else valid | (labels == self.ignore_class)
            yield valid, f"whole-number labels from 0 to {top}"
        if (
            self.sparse_y_pred
            and units_of(y_true) == units_of(y_pred)
            and y_true.ndim == y_pred.ndim
        ):
            valid = (y_pred >= 0) & (y_pred <= top) & ((y_pred == xp.floor(y_pred)) | (top == 1))
            yield valid, f"predicted classes from 0 to {top}, or sparse_y_pred=False"
        yield ~xp.isnan(y_pred), "predictions without NaN"

    def observations(self, y_true: Array, y_pred: Array, link: Link | None) -> list[Array]:
        xp, units = array_namespace(y_pred), units_of(y_pred)
        one_hot = not (self.sparse_y_true or self.sparse_y_pred)
        if y_true.ndim < y_pred.ndim or one_hot:
            if units != self.num_classes:
                raise ShapeError(
                    f"{self.name!r} has {self.num_classes} classes, but the output {units} units."
                )
            pair = [true_class(y_true, y_pred), xp.argmax(y_pred, axis=-1)]
        elif not (self.sparse_y_true and self.sparse_y_pred) or split_link(y_pred)[0] == "softmax":
            raise ShapeError(
                f"{self.name!r} got targets and outputs of one shape. If those have a column for "
                "each class, pass sparse_y_true=False and sparse_y_pred=False, and else neither."
            )
        else:
            pair = [y_true, y_pred >= self.threshold if self.num_classes == 2 else xp.round(y_pred)]
        return [xp.astype(labels, xp.int32)[..., None] for labels in pair]

    def tally(self) -> Tally:
        chosen = self.target_class_ids or range(self.num_classes)
        if max(chosen) >= self.num_classes:
            raise ValueError(
                f"target_class_ids holds {max(chosen)}, but num_classes is {self.num_classes}."
            )
        return _Overlaps(self.num_classes, list(chosen), self.ignore_class)


class _Overlaps(Counts):
    def __init__(self, classes: int, chosen: list[int], ignored: int | None) -> None:
        super().__init__(classes=classes)
        self._chosen, self._ignored = chosen, ignored

    def update(self, arrays: list[Host], weights: Host | None) -> None:
        kept = arrays[0][:, 0] != self._ignored
        # Whatever is no class counts as one more, which is not scored.
        classes = max(self._chosen) + 1
        arrays = [np.where((x < 0) | (x > classes), classes, x)[kept] for x in arrays]
        super().update(arrays, None if weights is None else weights[kept])

    def result(self) -> float:
        hits, predicted, true = self.table[:, self._chosen]
        union = predicted + true - hits
        return float(np.mean(hits[union > 0] / union[union > 0])) if union.any() else 0.0


class MeanIoU(IoU):
    """The mean of `IoU` over all classes. That class describes the arguments."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = "mean_io_u",
        dtype: Any = None,
        ignore_class: int | None = None,
        sparse_y_true: bool = True,
        sparse_y_pred: bool = True,
    ) -> None:
        super().__init__(num_classes, None, name, dtype, ignore_class, sparse_y_true, sparse_y_pred)


class OneHotMeanIoU(MeanIoU):
    """`MeanIoU` of one-hot targets and a score for each class. `IoU` describes the arguments."""

    def __init__(
        self,
        num_classes: int,
        name: str | None = "one_hot_mean_io_u",
        dtype: Any = None,
        ignore_class: int | None = None,
    ) -> None:
        super().__init__(num_classes, name, dtype, ignore_class, False, False)


class BinaryIoU(IoU):
    """The `IoU` of two classes, from the probability of the second.

    Args:
        target_class_ids: The classes to average over: 0, 1 or both.
        threshold: The probability from which the second class is predicted.
        name: The key in logs and scores.
        dtype: `None` or `"float32"`.
    """

    def __init__(
        self,
        target_class_ids: Sequence[int] = (0, 1),
        threshold: float = 0.5,
        name: str | None = "binary_io_u",
        dtype: Any = None,
    ) -> None:
        super().__init__(2, target_class_ids, name, dtype)
        self.threshold = threshold
