"""What a model comes to know from its training data, outside its weights."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from xpnet.backends import Backend
from xpnet.data.frames import Header
from xpnet.data.labels import as_classes
from xpnet.graph.program import Rows
from xpnet.graph.recording import Watched
from xpnet.random import Stream, next_seed
from xpnet.storage.state import assign_changed

Classes: TypeAlias = Sequence[Any] | Mapping[str, Sequence[Any]] | None
PixelScale: TypeAlias = Literal["0 to 1", "0 to 255"] | None


class Learned(Watched):
    """The names in the data, and how far the model's random draws and shuffles have come."""

    def __init__(self) -> None:
        self.classes: Any = None
        self.headers: list[Header] = []
        """The columns of the data frame that each input was first trained on."""
        self.several_labels: dict[str, bool] = {}
        """By output, whether a training row has had several labels."""
        self.threshold: tuple[int, float] | None = None
        """A class's index, and the probability from which that class is the answer."""
        self.pixel_scale: PixelScale = None
        """That of the last fit's x. It only leads to warnings, and is not saved."""
        self.epochs_shuffled = 0

    def start(self, backend: Backend) -> None:
        """Take the next two seeds, for the random draws and for the shuffles."""
        self.stream = Stream(backend=backend)
        self.seed = next_seed()

    def shuffled(self, rows: Rows, again: bool) -> Rows:
        """Return the rows in the next epoch's order, or `again` in that of the last."""
        self.epochs_shuffled += not again
        return np.random.default_rng([self.seed, self.epochs_shuffled]).permutation(rows)

    def get_state(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "headers": list(self.headers),
            "several_labels": dict(self.several_labels),
            "threshold": self.threshold and list(self.threshold),
            "random": self.stream.state.numpy().tolist(),
            "seed": self.seed,
            "epochs_shuffled": self.epochs_shuffled,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.stream.state.assign(state["random"])
        threshold = state.get("threshold")  # Files of version 0.1.0 have none.
        values = {
            "classes": checked_classes(state["classes"]),
            "headers": list(state["headers"]),
            "several_labels": dict(state["several_labels"]),
            "threshold": (int(threshold[0]), float(threshold[1])) if threshold else None,
            "seed": int(state["seed"]),
            "epochs_shuffled": int(state["epochs_shuffled"]),
        }
        assign_changed(self, values)


def checked_classes(classes: Classes) -> Any:
    """Return class labels as a list, or as a dict of lists by output."""
    if isinstance(classes, Mapping):
        return {name: as_classes(names) for name, names in classes.items()}
    return None if classes is None else as_classes(classes)
