"""The part of a model that shows how it fares on each class."""

from typing import Any

import numpy as np

from xpnet import metrics
from xpnet.arguments import choose
from xpnet.backends import to_numpy
from xpnet.data import arrays, labels
from xpnet.errors import DataError, ShapeError
from xpnet.graph.tracing import leaves
from xpnet.losses import Hinge
from xpnet.measures import lacks_one_class, same_but_for_last_axis
from xpnet.models.predictor import Predictor
from xpnet.training.outputs import reading


class Reporter(Predictor):
    """A predictor with reports. `y` holds the targets of one output, which `output` names."""

    def confusion_matrix(
        self, x: Any, y: Any, *, sample_weight: Any = None, output: str | None = None
    ) -> metrics.ConfusionMatrix:
        """Count how often each class is taken for each other. The result prints as a table."""
        *compared, multi_label = self._compared(x, y, output, prefer_rivals=True)
        if multi_label:
            raise DataError(
                "A confusion matrix needs one class a row, but y marks several, or none. Use "
                "classification_report."
            )
        return metrics.confusion_matrix(*compared, sample_weight=sample_weight)

    def classification_report(
        self, x: Any, y: Any, *, sample_weight: Any = None, output: str | None = None
    ) -> metrics.ClassificationReport:
        """Give each class's precision, recall and F1. The result prints as a table."""
        *compared, multi_label = self._compared(x, y, output)
        return metrics.classification_report(
            *compared, sample_weight=sample_weight, multi_label=multi_label
        )

    def _compared(
        self, x: Any, y: Any, name: str | None, prefer_rivals: bool = False
    ) -> tuple[Any, Any, list[Any], bool]:
        """Return the true and predicted labels, the classes, and whether a row has many.

        Sigmoid units with one-hot targets can be read either way.
        """
        columns, _ = self._input_columns(x)
        names, y = self._connected()[1].names, to_numpy(arrays.as_array(y, "y"))
        count = arrays.count_rows({"x": columns[0], "y": y})
        if name is None and len(names) > 1:
            raise ValueError(f"The model has the outputs {names}. Choose one with output=.")
        index = choose(name or names[0], {each: i for i, each in enumerate(names)}, "output")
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
