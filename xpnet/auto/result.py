"""What automatic training gives back."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from xpnet.callbacks import History
from xpnet.models import Model

Task: TypeAlias = Literal["classification", "regression"]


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
    """

    model: Model
    tested: Model
    task: Task
    history: History
    scores: dict[str, float]
    baseline: dict[str, float]
    held_x: Any
    held_y: Any
    training_rows: int
    source: str
    targets: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return all but the model and the data, as JSON can hold it."""
        return {
            "task": self.task,
            **self.scores,
            "baseline": self.baseline,
            "source": self.source,
            "targets": list(self.targets),
            "classes": self.model.classes,
            "training_rows": self.training_rows,
            "held_out_rows": len(self.held_y),
            "epochs": len(self.history.history.get("loss", ())),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        scores = ", ".join(
            f"{name} {value:.4g} (baseline {self.baseline[name]:.4g})"
            for name, value in self.scores.items()
        )
        return f"<Result of {self.task} on {len(self.held_y):,} held-out rows: {scores}>"
