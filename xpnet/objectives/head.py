"""What one output of a model means.

The checks of targets, the metrics in `fit` and the predict methods ask its `OutputHead`. A loss can
also be called without a model, so it asks `endings.ending_of`, as the head itself does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from xpnet import ops
from xpnet.backends import Array
from xpnet.data.labels import listed
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.losses import Crossentropy, Hinge, Loss
from xpnet.measures import endings
from xpnet.measures.endings import Ending, Link

Kind: TypeAlias = Literal[
    "probabilities", "log-probabilities", "logits", "margins", "values", "unknown"
]

NO_CLASS = -1
"""The class of a row whose output is NaN."""
FLAG = "int8"  # Class indices are wider.


@dataclass(frozen=True, eq=False)
class OutputHead:
    """One output, as its last steps, its loss and its class names describe it."""

    name: str
    shape: Shape
    """That of one row."""
    ending: Ending
    """Other ways to give probabilities count as "softmax" or "sigmoid", whichever they are like."""
    bounds: tuple[float, float]
    """What the last activation can give."""
    loss: Loss | None
    classes: Sequence[Any] | None

    @classmethod
    def of(
        cls, name: str, y: Array, loss: Loss | None, classes: Sequence[Any] | None
    ) -> "OutputHead":
        """Describe the traced output `y`."""
        # A regression or a hinge loss takes the numbers as they are, whatever their range.
        as_they_are = _is_regression(loss) or isinstance(loss, Hinge)
        ending = endings.ending_of(y, False if as_they_are else getattr(loss, "from_logits", None))
        return cls(name, y.shape[1:], ending, endings.bounds_of(y), loss, classes)

    @property
    def kind(self) -> Kind:
        """What the output's numbers are."""
        if self.ending == "log_softmax":
            return "log-probabilities"
        entropy = self.loss if isinstance(self.loss, Crossentropy) else None
        if self.link or (entropy and entropy.from_logits is False):
            return "probabilities"
        if isinstance(self.loss, Hinge):
            return "margins"
        if self.is_regression:
            return "values"
        classifies = entropy or self.classes is not None
        return "logits" if classifies and self.ending != "unclear" else "unknown"

    @property
    def link(self) -> Link | None:
        """The function by which the model itself turns logits into probabilities, if it does."""
        return endings.link_of(self.ending)

    @property
    def loss_link(self) -> Link | None:
        """How the loss reads the units: "softmax" if they exclude each other, else "sigmoid"."""
        if isinstance(self.loss, Crossentropy) and self.link != "softmax":
            return "sigmoid" if self.loss.is_binary(self.units, self.link) else "softmax"
        return self.link

    @property
    def units(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def class_count(self) -> int:
        return max(2, self.units)

    @property
    def is_regression(self) -> bool:
        """Whether the loss pulls the output towards the targets themselves."""
        return _is_regression(self.loss)

    @property
    def is_quantity(self) -> bool:
        """Whether the output certainly stands for no class."""
        return self.is_regression and self.classes is None and not self.link

    @property
    def allows_several_labels(self) -> bool:
        """Whether the loss lets a row have several labels, or none."""
        return self.units > 1 and (self.loss_link == "sigmoid" or isinstance(self.loss, Hinge))

    def with_classes(self, classes: Sequence[Any] | None) -> "OutputHead":
        return self if classes is self.classes else replace(self, classes=classes)

    def check_classes(self, classes: Sequence[Any] | None) -> None:
        """Refuse class names that do not match the units."""
        if classes is not None and len(classes) != self.class_count:
            raise ShapeError(
                f"There are {len(classes)} classes, {listed(classes)}, but the output "
                f"{self.name!r} has {self.units} units. Give the last layer {len(classes)}, or "
                "name every class in the model's classes=[...]."
            )

    # Each of these takes the traced output.

    def probabilities(self, y: Array, caller: str) -> Array:
        """Return a probability for each unit. `caller` is what an error should name."""
        match self.kind:
            case "probabilities":
                return y
            case "log-probabilities":
                return array_namespace(y).exp(y)
            case "logits":
                apart = self.units == 1 or self.loss_link == "sigmoid"
                return ops.sigmoid(y) if apart else ops.softmax(y)
            case "margins":
                raise ValueError("A hinge loss trains margins, not probabilities. Use predict.")
        raise self._cannot_tell(caller)

    def confidences(self, y: Array, caller: str) -> Array:
        """Return values to compare with a threshold between 0 and 1."""
        if self.kind == "margins":
            return ops.sigmoid(y)  # No probability, but above 0.5 where the margin is above 0.
        # A regression on 0 and 1 estimates the probability.
        return y if self.kind == "values" else self.probabilities(y, caller)

    def likeliest(self, y: Array) -> Array:
        """Return the index of each row's class, or `NO_CLASS`."""
        xp = array_namespace(y)
        if self.classes is None and self.kind in ("values", "unknown"):
            raise self._cannot_tell("predict_classes")
        if self.units > 1:
            return xp.where(xp.any(xp.isnan(y), axis=-1), NO_CLASS, xp.argmax(y, axis=-1))
        second = self._above_half(y)
        return second[..., 0] if y.ndim > 1 else second

    def by_threshold(self, y: Array, place: int, probability: float) -> Array:
        """Return the class `place` where it has this probability, and else the likeliest other."""
        xp, p = array_namespace(y), self.probabilities(y, "predict_classes")
        own = p[..., place : place + 1]
        own = xp.where(own >= probability, own + 2, own - 2)  # Beyond any other's. NaN stays.
        return self.likeliest(xp.concat([p[..., :place], own, p[..., place + 1 :]], axis=-1))

    def flags(self, y: Array) -> Array:
        """Return 0 or 1 for each unit, or `NO_CLASS`."""
        return array_namespace(y).astype(self._above_half(y), FLAG)

    def _above_half(self, y: Array) -> Array:
        xp = array_namespace(y)
        likely = xp.astype(self.confidences(y, "predict_classes") > 0.5, xp.int32)
        return xp.where(xp.isnan(y), NO_CLASS, likely)

    def _cannot_tell(self, caller: str) -> ValueError:
        fix = (
            "End the model in softmax or sigmoid, compile it with loss='crossentropy', or give it "
            "classes=[...] if it returns logits. For a regression, use predict."
        )
        if self.ending == "unclear":
            fix = (
                "Make softmax or sigmoid its last step, or say whether it gives logits with "
                "loss=xpnet.losses.Crossentropy(from_logits=...)."
            )
        return ValueError(f"{caller} cannot tell how the model's output stands for classes. {fix}")


def _is_regression(loss: Loss | None) -> bool:
    return loss is not None and not loss.takes_indices
