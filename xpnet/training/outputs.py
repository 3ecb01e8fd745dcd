"""What a model's output means: raw numbers, logits or probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xpnet import ops
from xpnet.backends import Array
from xpnet.data.labels import listed
from xpnet.errors import ShapeError
from xpnet.graph.primitives import Shape
from xpnet.graph.tracer import array_namespace
from xpnet.losses import Crossentropy, Hinge, Loss
from xpnet.measures import endings


@dataclass(frozen=True)
class Output:
    """What tracing shows about one output. `shape` leaves out the batch."""

    name: str
    shape: Shape
    link: endings.Link | None
    reach: tuple[float, float]

    @classmethod
    def of(cls, name: str, traced: Array) -> "Output":
        return cls(name, traced.shape[1:], endings.split_link(traced)[0], endings.reach(traced))

    @property
    def units(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def class_count(self) -> int:
        return max(2, self.units)

    def check_classes(self, classes: Sequence[Any] | None) -> None:
        """Refuse class names that do not match the units."""
        if classes is not None and len(classes) != self.class_count:
            raise ShapeError(
                f"There are {len(classes)} classes, {listed(classes)}, but the output "
                f"{self.name!r} has {self.units} units. Give the last layer {len(classes)}, or "
                "name every class in the model's classes=[...]."
            )


def probabilities(y_pred: Array, loss: Loss | None, has_classes: bool) -> Array | None:
    """Return a traced output as probabilities, or `None` if nothing says how."""
    if endings.is_log_softmax(y_pred):
        return array_namespace(y_pred).exp(y_pred)
    output = Output.of("", y_pred)
    if output.link or (isinstance(loss, Crossentropy) and loss.from_logits is False):
        return y_pred
    if isinstance(loss, Crossentropy):
        binary = loss.is_binary(output.units, None)
    elif has_classes and not is_regression(loss) and not isinstance(loss, Hinge):
        binary = output.units == 1
    else:
        return None
    if endings.hides_link(y_pred) and not getattr(loss, "from_logits", False):
        return None
    return ops.sigmoid(y_pred) if binary else ops.softmax(y_pred)


def chances(y_pred: Array, loss: Loss | None, has_classes: bool, asker: str) -> Array:
    """Return values to compare with a threshold between 0 and 1."""
    found = probabilities(y_pred, loss, has_classes)
    if found is None and isinstance(loss, Hinge):
        return ops.sigmoid(y_pred)  # No probability, but above 0.5 where the margin is above 0.
    if found is None and not is_regression(loss):
        raise cannot_tell(asker)
    return y_pred if found is None else found  # A regression on 0 and 1 estimates the chance.


def reading(link: endings.Link | None, units: int, loss: Loss | None) -> endings.Link | None:
    """Return the link by which the loss reads an output: "sigmoid" if each unit stands alone."""
    if isinstance(loss, Crossentropy) and link != "softmax":
        return "sigmoid" if loss.is_binary(units, link) else "softmax"
    return link


def is_regression(loss: Loss | None) -> bool:
    """Tell whether `loss` pulls the output towards the targets themselves."""
    return loss is not None and not loss.takes_indices


def is_quantity(y_pred: Array, loss: Loss | None, has_classes: bool) -> bool:
    """Tell whether a traced output certainly stands for no class."""
    return is_regression(loss) and not has_classes and not endings.split_link(y_pred)[0]


def cannot_tell(asker: str) -> ValueError:
    """Return the error for an output that may be logits, probabilities or neither."""
    return ValueError(
        f"{asker} cannot tell how the model's output stands for classes. End the model in softmax "
        "or sigmoid, compile it with loss='crossentropy', or give it classes=[...] if it returns "
        "logits. For a regression, use predict."
    )
