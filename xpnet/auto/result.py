"""What automatic training gives back."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from xpnet.auto.importance import column_importance
from xpnet.auto.scores import Scores
from xpnet.auto.uncertainty import Interval
from xpnet.callbacks import History
from xpnet.data.tables import Table
from xpnet.models import Model

Task: TypeAlias = Literal["classification", "regression"]

_IMPORTANCE_SHARE = 0.1  # Rows that may be predicted, for each that an epoch of training took.


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A trained model, and scores on rows that had no part in training or in when to stop.

    Args:
        model: The model to use. For a table it was trained anew on all rows, unless `refit=False`.
        tested: The model that was scored. Only this one is sure never to have seen the held-out
            rows.
        task: "classification" or "regression".
        history: The history of the run that was validated after each epoch.
        scores: The scores on the held-out rows. "accuracy", or "r2", comes first.
        baseline: The same scores for always predicting the training rows' commonest class or mean.
        held_x: The held-out rows, as `model.predict` takes them.
        held_y: Their classes, as `model.predict_classes` gives them, or their numbers, of shape
            `(rows, targets)`.
        training_rows: The number of rows that were not held out.
        source: The name of the file, folder or data set.
        targets: The target columns of a table.
        notes: What was decided or left out, in sentences for the user.
        split: How a table's rows were held out: "random", "time" or "group".
        split_column: The column of the times or the groups.
        kept_epoch: The epoch of `history` whose weights were kept, counted from 1. `None` if no
            epoch was chosen, as for images or a linear model.
    """

    model: Model
    tested: Model
    task: Task
    history: History
    scores: Scores
    baseline: Scores
    held_x: Any
    held_y: Any
    training_rows: int
    source: str
    targets: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    split: str | None = None
    split_column: str | None = None
    kept_epoch: int | None = None

    @property
    def intervals(self) -> dict[str, Interval]:
        """The ends of each score's 95% confidence interval."""
        return self.scores.intervals

    @functools.cached_property
    def importance(self) -> dict[str, float]:
        """By input column, the R² that `tested` loses on the held-out rows when it is shuffled.

        The column that matters most comes first. For classes it is the R² of the probabilities.
        It is computed when first asked for, and is empty for images.
        """
        if not isinstance(self.held_x, Table):
            return {}
        y, classes = self.held_y, self.tested.classes
        y = (y[:, None] == np.asarray(classes)).astype(np.float32) if classes else y
        trained = self.training_rows * len(self.history.history.get("loss", ()))
        return column_importance(self.tested, self.held_x, y, int(_IMPORTANCE_SHARE * trained))

    def to_dict(self) -> dict[str, Any]:
        """Return all but the model and the data, as JSON can hold it."""
        return {
            "task": self.task,
            **self.scores.to_dict(),
            "baseline": self.baseline.to_dict(),
            "importance": self.importance,
            "split": self.split,
            "split_column": self.split_column,
            "source": self.source,
            "targets": list(self.targets),
            "classes": self.model.classes,
            "training_rows": self.training_rows,
            "held_out_rows": len(self.held_y),
            "epochs": len(self.history.history.get("loss", ())),
            "kept_epoch": self.kept_epoch,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{name} {self.scores[name]:.4g} ({low:.4g} to {high:.4g}, "
            f"baseline {self.baseline[name]:.4g})"
            for name, (low, high) in self.intervals.items()
        )
        return f"<Result of {self.task} on {len(self.held_y):,} held-out rows: {scores}>"
