"""Sharing the arguments of `compile` out among a model's outputs."""

from collections.abc import Mapping
from typing import Any

from xpnet import losses, metrics
from xpnet._base.arguments import number
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.measures.base import Measure
from xpnet.network.wiring import Ports
from xpnet.objectives.objective import Objective, OutputObjective
from xpnet.storage.composites import is_ours


class CompileSettings:
    """Checked losses, weights and metrics, kept until the model's outputs are known."""

    def __init__(self, loss: Any, measures: Any, weighted: Any, loss_weights: Any) -> None:
        self._loss = map_leaves(lambda each: None if each is None else losses.get(each), loss)
        self.has_every_loss = all(each is not None for each in leaves(self._loss))
        self._metrics = {
            what: map_leaves(metrics.get, () if given is None else given)
            for what, given in (("metrics", measures), ("weighted_metrics", weighted))
        }
        for metric in self.metrics:
            if metric.__xpnet_takes_values__ and is_ours(type(metric).update_state):
                raise ValueError(
                    f"{metric.name!r} takes numbers, and not targets and outputs. Give compile a "
                    "function f(y_true, y_pred), or keep it in an attribute and update it yourself."
                )
        weights = 1.0 if loss_weights is None else loss_weights
        self._weights = map_leaves(lambda weight: number(weight, "A loss weight"), weights)

    @property
    def losses(self) -> list[Measure]:
        return [loss for loss in leaves(self._loss) if loss is not None]

    @property
    def metrics(self) -> list[Measure]:
        return leaves(self._metrics)

    def arguments(self) -> dict[str, Any]:
        """Return the settings under the names that `compile` takes."""
        return {"loss": self._loss, **self._metrics, "loss_weights": self._weights}

    def objective(self, ports: Ports) -> Objective:
        """Give each output its loss, weight and metrics."""
        columns = (
            _each(self._loss, ports, "loss"),
            _each(self._weights, ports, "loss_weights", 1.0),
            *(_lists(given, ports, what) for what, given in self._metrics.items()),
        )
        return Objective([OutputObjective(*row) for row in zip(ports.names, *columns, strict=True)])


def _lists(measures: Any, ports: Ports, what: str) -> list[Any]:
    """Return a list of metrics for each output."""
    flat = _is_list(measures) and not any(map(_is_list, measures))
    if flat and len(measures) != len(ports.names):  # Otherwise one each, as in Keras.
        measures = [measures] * len(ports.names)
    return [m if _is_list(m) else [m] for m in _each(measures, ports, what, ())]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _each(given: Any, ports: Ports, what: str, *default: Any) -> list[Any]:
    """Return an entry for each output, from a dict by name, a list by position, or one for all."""
    if isinstance(given, Mapping):
        return ports.by_name(given, what, *default)
    if not _is_list(given):
        return [given] * len(ports.names)
    if len(given) != len(ports.names):
        raise ValueError(f"{what} has {len(given)} entries, but the outputs are {ports.names}.")
    return list(given)
