"""Calling the steps that a model defines itself, and knowing what they may use."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from xpnet.backends import Array
from xpnet.callbacks import Logs
from xpnet.errors import TraceError
from xpnet.graph import recording
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import leaves
from xpnet.graph.variable import Variable
from xpnet.layers.internals import held
from xpnet.measures.base import Direction, overrides_state
from xpnet.metrics import Metric
from xpnet.optimizers import Optimizer
from xpnet.training.samples import Layout

if TYPE_CHECKING:
    from xpnet.network.network import Network

_SCORING = ("test_step", "compute_metrics", "get_metrics_result")


class OwnMethods:
    """The public steps and metrics of the model that `network` belongs to."""

    def __init__(self, network: Network) -> None:
        self._network = network

    def are_needed(self) -> bool:
        """Tell whether the built-in step, which scores each row, would ignore anything."""
        network = self._network
        settings = network.require_settings()
        return (
            network.takes_any_data
            or any(map(network.has_own, _SCORING))
            or any(map(overrides_state, [*settings.losses, *settings.metrics]))
            or bool(held(network.layer, Metric, of_models=False))
        )

    def call(self, method: str, batch: Sequence[Array], layout: Layout | None) -> Any:
        """Give a traced batch to the model's method of that name."""
        network = self._network
        with network.drawing():
            if method == "train_step" and network.augment:
                batch = network.augment(batch)
            data = self.as_data(batch, layout)
            recording.note_reachable(step := getattr(network.layer, method))
            return step(data)

    def as_data(self, batch: Sequence[Array], layout: Layout | None = None) -> Any:
        """Preprocess a traced batch, and arrange it as a step's `data`."""
        if (preprocessing := self._network.preprocessing) is not None:
            batch = [preprocessing.transform(batch[0]), *batch[1:]]
            layout = layout and layout.with_first(batch[0].dtype.name)
        batch = self._network.with_strings(batch)
        return layout.arrange(batch) if layout else self._as_declared(batch)

    def _as_declared(self, batch: Sequence[Array]) -> tuple[Any, ...]:
        """Arrange checked inputs, targets and weights as the model's inputs and outputs are."""
        wiring, xp = self._network.wired(), array_namespace()
        batch = [xp.astype(x, xp.float32) if x.dtype.kind == "f" else x for x in batch]
        first, count = len(wiring.inputs.names), len(wiring.outputs.names)
        rest = (batch[start : start + count] for start in range(first, len(batch), count))
        return wiring.inputs.pack(batch[:first]), *map(wiring.outputs.pack, rest)

    def listed_metrics(self) -> list[Metric]:
        """Return `Model.metrics`, unless a subclass says otherwise."""
        own = held(self._network.layer, Metric, of_models=False)
        if self._network.settings is None:
            return own
        scores = self._network.scores
        return [scores.loss, *([] if scores.is_empty else [scores]), *own]

    def reported_metrics(self) -> list[Metric]:
        """Return `Model.metrics`, unless a subclass keeps something of its own under that name."""
        model = self._network.layer
        found = self.listed_metrics() if "metrics" in vars(model) else leaves(model.metrics)
        return [each for each in found if isinstance(each, Metric)]

    def metrics(self) -> list[Metric]:
        """List the metrics that each pass over the rows resets."""
        return list({id(x): x for x in (*self.reported_metrics(), *self.listed_metrics())}.values())

    def directions(self) -> dict[str, Direction]:
        """Say which way the compiled scores improve."""
        return self._network.scores.directions()

    def in_order(self, logs: Logs) -> Logs:
        """Order scores as Keras's `evaluate` does: as the metrics are listed, and then by name."""
        listed, scores = self.reported_metrics(), self._network.scores
        names = [n for x in listed for n in (scores.directions() if x is scores else [x.name])]
        return {name: logs[name] for name in (*names, *sorted(logs)) if name in logs}

    def unused_tracker(self, changed: Collection[Variable]) -> set[Variable]:
        """Return the state of the loss's running mean, if a step leaves that at 0."""
        variables = set(self._network.scores.loss.variables)
        return variables if variables.isdisjoint(changed) else set()

    def optimizers(self) -> list[Optimizer]:
        """List those that the model holds."""
        return self._network.held_optimizers()

    def check_holds(self, optimizers: Collection[Optimizer], changed: Sequence[Variable]) -> None:
        """Refuse a step that trains with something that files and checkpoints would miss."""
        model, mine = self._network.layer, self.optimizers()
        weights = set(model.weights)
        outside = [variable for variable in changed if variable not in weights]
        strays: list[object] = [type(each).__name__ for each in optimizers if each not in mine]
        for optimizer in optimizers:
            states = optimizer.get_state(outside)["weights"]
            strays += [weight for weight, state in zip(outside, states, strict=True) if state]
        if strays:
            raise TraceError(
                f"The step of {model!r} uses {strays[0]}, which the model does not hold, so files "
                "and checkpoints would miss it. Keep each optimizer and each trained layer in an "
                "attribute of the model."
            )
