"""The part of a model that shows how it fares on each class, and where it errs."""

from typing import Any, NamedTuple

import numpy as np

from xpnet import metrics
from xpnet._base.arguments import choose, integer
from xpnet._base.tracebacks import entry_point
from xpnet.backends import to_numpy
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data import arrays, labels
from xpnet.data.lazy import Labelled
from xpnet.errors import DataError, ShapeError
from xpnet.graph.tracing import leaves
from xpnet.losses import Hinge
from xpnet.measures.base import lacks_one_class, same_but_for_last_axis
from xpnet.measures.tallies import Host
from xpnet.models.inspector import Inspector
from xpnet.training.outputs import chances, is_regression, reading


class Mistake(NamedTuple):
    """One row that a model gets wrong."""

    row: int
    truth: Any
    answer: Any
    confidence: float | None
    """The probability that a classifier gave its answer; for a hinge loss, its margin's sigmoid."""
    target: int
    """Which of a regression's values is furthest off."""
    inputs: Host
    """The row of the first input, as numbers: for a path, the image's pixels."""

    def __repr__(self) -> str:
        sure = "" if self.confidence is None else f", with confidence {self.confidence:.3f}"
        return f"<Row {self.row}: {self.truth!r} taken for {self.answer!r}{sure}>"


class Reporter(Inspector):
    """A predictor with reports. `y` holds the targets of one output, which `output` names."""

    @entry_point
    def confusion_matrix(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, output: str | None = None
    ) -> metrics.ConfusionMatrix:
        """Count how often each class is taken for each other. The result prints as a table."""
        return metrics.confusion_matrix(*self._rivals(x, y, output), sample_weight=sample_weight)

    @entry_point
    def classification_report(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, output: str | None = None
    ) -> metrics.ClassificationReport:
        """Give each class's precision, recall and F1. The result prints as a table."""
        *compared, multi_label = self._compared(x, y, output)
        return metrics.classification_report(
            *compared, sample_weight=sample_weight, multi_label=multi_label
        )

    @entry_point
    def worst_mistakes(
        self, x: Any, y: Any = None, count: int = 12, *, output: str | None = None
    ) -> list[Mistake]:
        """Return the wrong answers that the model is surest of, or a regression's furthest off."""
        count, index = integer(count, "count"), self._output_index(x, output)
        x, y = _unpacked(x, y)
        if regression := self._is_regression(index):
            truth, answers = self._values(x, y, output)
            targets = np.abs(answers - truth).argmax(axis=1)
            truth, answers = (each[np.arange(len(each)), targets] for each in (truth, answers))
            sizes = np.abs(answers - truth)
        else:
            truth, answers = (to_numpy(each) for each in self._rivals(x, y, output)[:2])
            if truth.size != len(truth):
                raise ShapeError(f"worst_mistakes needs one class a row, not shape {truth.shape}.")
            truth, answers, targets = truth.ravel(), answers.ravel(), np.zeros(len(truth), int)
            found = leaves(self._predict("chances", _chances, x, None, 0))[index]
            found = to_numpy(found).reshape(len(truth), -1)
            sizes = found.max(axis=1) if found.shape[1] > 1 else 0.5 + np.abs(found[:, 0] - 0.5)
        wrong = np.flatnonzero(truth != answers)
        rows = wrong[np.argsort(-sizes[wrong], kind="stable")[:count]]
        if not len(rows):
            return []
        sure = [None] * len(rows) if regression else sizes[rows].tolist()
        inputs = to_numpy(arrays.take(self._input_columns(x)[0][0], rows))
        labelled = (each.tolist() for each in (rows, truth[rows], answers[rows]))
        return list(map(Mistake, *labelled, sure, targets[rows].tolist(), inputs))

    def _output_index(self, x: Any, name: str | None) -> int:
        if self._ports is None:
            self._input_columns(x.x if isinstance(x, Labelled) else x)
        names = self._connected()[1].names
        if name is None and len(names) > 1:
            raise ValueError(f"The model has the outputs {names}. Choose one with output=.")
        return choose(name or names[0], {each: i for i, each in enumerate(names)}, "output")

    def _is_regression(self, index: int) -> bool:
        loss = self._losses()[index]
        marked = self._classes_by_output()[index] or self._describe()[index].link
        return not marked and (loss is None or is_regression(loss))

    def _values(self, x: Any, y: Any, name: str | None = None) -> tuple[Host, Host]:
        """Return a regression's true and predicted values, each as `(rows, targets)`."""
        index, (x, y) = self._output_index(x, name), _unpacked(x, y)
        truth = to_numpy(arrays.as_numbers(arrays.as_array(y, "y"), "y"))
        arrays.check_fits(truth, "y")
        answers = to_numpy(leaves(self.predict(x))[index])
        if len(truth) != len(answers) or truth.size != answers.size:
            raise ShapeError(f"y has shape {truth.shape}, but the predictions {answers.shape}.")
        return truth.reshape(len(truth), -1).astype(float), answers.reshape(len(truth), -1)

    def _rivals(self, x: Any, y: Any, name: str | None = None) -> tuple[Any, Any, list[Any]]:
        """Return each row's one true and one predicted label, and the classes."""
        truth, answers, classes, multi_label = self._compared(x, y, name, prefer_rivals=True)
        if multi_label:
            raise DataError(
                "This needs one class a row, but y marks several, or none. Use "
                "classification_report."
            )
        return truth, answers, classes

    def _compared(
        self, x: Any, y: Any, name: str | None, prefer_rivals: bool = False
    ) -> tuple[Any, Any, list[Any], bool]:
        """Return the true and predicted labels, the classes, and whether a row has many.

        Sigmoid units with one-hot targets can be read either way.
        """
        x, y = _unpacked(x, y)
        columns, y = self._input_columns(x)[0], to_numpy(arrays.as_array(y, "y"))
        count, index = arrays.count_rows({"x": columns[0], "y": y}), self._output_index(x, name)
        output, loss = self._describe(columns)[index], self._losses()[index]
        classes = list(self._classes_by_output()[index] or range(output.class_count))

        if output.units > 1 and y.shape == (count, *output.shape):
            arrays.check_fits(y := arrays.as_numbers(y, "y"), "y")
            several = arrays.find(y, lacks_one_class) is not None
            apart = reading(output.link, output.units, loss) == "sigmoid"
            if several or (apart and not prefer_rivals):
                found = leaves(self.predict_classes(x, multi_label=True))[index]
                return y > 0.5, found, classes, True
            truth = y.argmax(axis=-1)
        else:
            signs = isinstance(loss, Hinge) and classes == [0, 1] and not labels.is_text(y)
            truth = labels.to_indices(
                np.where(y == -1, 0, y) if signs else y, classes, len(classes), "y"
            )
        found = leaves(self.predict_classes(x, multi_label=False))[index]
        if not same_but_for_last_axis(truth.shape, found.shape):
            raise ShapeError(
                f"y has shape {y.shape}, but the predicted classes have {tuple(found.shape)}."
            )
        return np.asarray(classes)[truth], found, classes, False


def _unpacked(x: Any, y: Any) -> tuple[Any, Any]:
    """Take a `Labelled` apart, with its classes' names in place of their indices."""
    if not isinstance(x, Labelled):
        return x, y
    if y is not None:
        raise DataError("x has its own labels, so leave y out.")
    return x.x, x.y if x.classes is None else np.asarray(off_the_gpu(x.classes))[off_the_gpu(x.y)]


def _chances(name: str, y: Any, loss: Any, has_classes: bool) -> Any:
    return chances(y, loss, has_classes, "worst_mistakes")
