"""From the probabilities of classes to answers: class weights, thresholds and their columns."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xpnet._base.arguments import number, positive
from xpnet._base.text import first_few
from xpnet.backends import to_numpy
from xpnet.errors import DataError
from xpnet.models import Model
from xpnet.network.network import network_of
from xpnet.network.predict import predict

ClassWeight: TypeAlias = Literal["balanced"] | Mapping[Any, float] | None
ThresholdLike: TypeAlias = float | Mapping[Any, float] | None


class Threshold(NamedTuple):
    """The class with this index is the answer wherever it has at least this probability."""

    place: int
    probability: float

    def describe(self, classes: Sequence[Any]) -> str:
        """Return a note for the user."""
        return (
            f"The answer is {classes[self.place]!r} wherever its probability is at least "
            f"{self.probability:g}."
        )


def threshold_of(given: ThresholdLike, classes: Sequence[Any] | None) -> Threshold | None:
    """Check a user's threshold. A bare number is for the second of two classes."""
    if given is None:
        return None
    if not classes:
        raise ValueError("A threshold is for classes, but this is a regression. Leave it out.")
    if not isinstance(given, Mapping) and len(classes) == 2:
        given = {classes[1]: given}
    if not isinstance(given, Mapping) or len(given) != 1:
        raise ValueError(
            f"The threshold must name one of the classes {first_few(classes)}, as in "
            f"threshold={{{classes[-1]!r}: 0.3}} (--threshold {f'{classes[-1]}=0.3'!r})."
        )
    ((name, value),) = given.items()
    return Threshold(_place(name, classes, "threshold"), number(value, "threshold", below=1))


def weights_of(
    given: ClassWeight, classes: Sequence[Any] | None, y: NDArray[Any]
) -> NDArray[np.float64] | None:
    """Return a weight for each class, scaled so that the rows of `y` have a mean weight of 1."""
    if given is None:
        return None
    if not classes:
        raise ValueError("Class weights are for classes, but this is a regression. Leave them out.")
    weights = np.ones(len(classes))
    if isinstance(given, Mapping):
        for name, value in given.items():
            weights[_place(name, classes, "class_weight")] = positive(value, "A class weight")
    elif isinstance(given, str) and given == "balanced":
        weights /= np.maximum(np.bincount(y, minlength=len(classes)), 1)
    else:
        raise ValueError(f"class_weight must be 'balanced' or a dict by class, not {given!r}.")
    return weights / float(weights[y].mean())


def probabilities_of(model: Model, x: Any) -> NDArray[Any]:
    """Return a column for each class. A hinge loss's margins are put through a sigmoid."""
    return for_each_class(predict(network_of(model), "confidences", x, None))


def for_each_class(probabilities: Any) -> NDArray[Any]:
    """Add the first class's column to the probabilities of a single unit, and refuse NaN."""
    found = to_numpy(probabilities).reshape(len(probabilities), -1)
    if len(broken := np.flatnonzero(np.isnan(found).any(axis=1))):
        raise DataError(f"The model gives NaN for row {broken[0] + 1}. Check its weights.")
    return np.hstack([1 - found, found]) if found.shape[1] == 1 else found


def decide(probabilities: NDArray[Any], threshold: Threshold | None) -> NDArray[np.intp]:
    """Return the index of each row's class: by the threshold, or else the likeliest."""
    if threshold is not None:
        probabilities = probabilities.copy()
        reached = probabilities[:, threshold.place] >= threshold.probability
        probabilities[:, threshold.place] = np.where(reached, np.inf, -np.inf)
    return np.asarray(probabilities.argmax(axis=1))


def class_columns(
    probabilities: NDArray[Any], classes: Sequence[Any], threshold: Threshold | None = None
) -> dict[str, Any]:
    """Return each row's class, the probability of that class, and the probability of each."""
    chosen = decide(probabilities, threshold)
    return {
        "prediction": np.asarray(classes)[chosen],
        "probability": probabilities[np.arange(len(chosen)), chosen],
        **{f"probability_{name}": p for name, p in zip(classes, probabilities.T, strict=True)},
    }


def _place(name: Any, classes: Sequence[Any], what: str) -> int:
    """Find a class by its value, or by how a command line would spell it."""
    exact = [n for n, each in enumerate(classes) if each == name]
    alike = [n for n, each in enumerate(classes) if str(each).casefold() == str(name).casefold()]
    if len(found := exact or alike) != 1:
        raise ValueError(f"{what} names {name!r}, but the classes are {first_few(classes)}.")
    return found[0]
