"""The losses and metrics of `compile`, for steps that work on whole batches and keep state."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xpnet.backends import Array, is_array
from xpnet.graph import attached, recording
from xpnet.graph.tracer import Tracer, array_namespace
from xpnet.graph.tracing import leaves
from xpnet.measures.base import (
    Direction,
    by_own_method,
    count_cases,
    overrides_state,
    take_in,
    weight_shape,
    with_mask,
)
from xpnet.metrics import Mean, Metric
from xpnet.network.wiring import Ports
from xpnet.objectives.head import OutputHead
from xpnet.objectives.objective import Objective, observations

if TYPE_CHECKING:
    from xpnet.network.network import Network


class CompiledScores(Metric):
    """Computes a model's compiled loss. As a metric, it stands for all of the compiled ones.

    It shares them out when it first sees the outputs, as a model with its own step may have no
    `call` that would show them.
    """

    def __init__(self, network: Network) -> None:
        super().__init__(name="compile_metrics")
        self.loss = Mean(name="loss")
        """The running mean of the whole loss."""
        self.__network, self.__updated = network, set[bool]()
        self.__shared: list[tuple[list[str], Objective]] = []
        self.__metrics: dict[str, Any] = {}
        self.__losses: dict[str, Mean] = {}

    @property
    def metrics(self) -> list[Any]:
        """The mean loss of each output if there are several, and then the compiled metrics."""
        return [*self.__losses.values(), *self.__metrics.values()]

    def __xpnet_parts__(self) -> list[Any]:
        return self.metrics

    @property
    def is_empty(self) -> bool:
        return not (self.__losses or self.__network.require_settings().metrics)

    def require_results(self) -> None:
        """Refuse to give results unless some step reports through the model's metrics."""
        if not (recording.current() or self.__updated or self.__network.trainer.step.keeps_state):
            raise ValueError(
                "The metrics have no results, as only a step of your own keeps those in them. Read "
                "the history or a callback's logs, or use evaluate(..., return_dict=True)."
            )

    def directions(self) -> dict[str, Direction]:
        found: dict[str, Direction] = dict.fromkeys(self.__losses, "min")
        return found | {name: metric.direction for name, metric in self.__metrics.items()}

    def compute_loss(self, y: Any, y_pred: Any, sample_weight: Any) -> Array | None:
        """Return the weighted sum of the outputs' losses, if any has one."""
        if not self.__network.require_settings().losses:
            return None
        objective, columns = self.__by_output(y, y_pred, sample_weight)
        terms = []
        for output, (y_true, values, weights) in zip(objective.per_output, columns, strict=True):
            if output.loss is not None:
                given = _required(y_true, output.name), values, weights
                own = overrides_state(output.loss)
                loss = (
                    by_own_method(output.loss, output.loss, *given) if own else output.loss(*given)
                )
                loss = array_namespace(loss).mean(loss) if getattr(loss, "ndim", 0) else loss
                if tracker := self.__losses.get(f"{output.name}_loss"):
                    tracker.update_state(loss, sample_weight=_cases(output.loss, values))
                terms += [loss * output.weight] if output.weight else []
        return functools.reduce(operator.add, terms) if terms else None

    def add_loss(self, loss: Array, y_pred: Any, rows: int) -> None:
        """Take in a batch's whole loss. It counts by its steps, if all outputs have one mask."""
        outputs = leaves(y_pred)
        masks = list(map(attached.mask_of, outputs))
        if masks and masks[0] is not None and all(attached.is_same(m, masks[0]) for m in masks):
            first = self.__shared[0][1].per_output[0].loss if self.__shared else None
            rows = _cases(first, outputs[0])
        self.loss.update_state(loss, sample_weight=rows)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self.__updated.add(True)  # An assignment would make traces stale.
        if not self.__network.require_settings().metrics:
            return
        objective, columns = self.__by_output(y_true, y_pred, sample_weight)
        heads = self.__heads(objective, [values for _, values, _ in columns])
        for score in objective.metrics:
            metric, (y, values, weights) = self.__metrics[score.name], columns[score.output]
            y, weights = _required(y, score.name), weights if score.weighted else None
            if attached.mask_of(values) is not None:
                weights = with_mask(_shaped(weights, values), values)
            if overrides_state(metric):
                by_own_method(metric, functools.partial(_update, metric), y, values, weights)
                continue
            if heads is None:
                _update(metric, y, values, weights)
                continue
            xp, weights = array_namespace(values), _shaped(weights, values)
            values = attached.carry(values, xp.astype(values, xp.float32))
            ndim = 1 if weights is None else weights.ndim
            take_in(metric, observations(metric, heads[score.output], y, values, ndim), weights)

    def result(self) -> Any:
        self.require_results()
        return {name: each.result() for name, each in (self.__losses | self.__metrics).items()}

    def __heads(self, objective: Objective, outputs: Sequence[Array]) -> list[OutputHead] | None:
        """Say what the outputs mean. Real arrays do not show that, though the wiring may."""
        if isinstance(outputs[0], Tracer):
            pairs = zip(objective.per_output, outputs, strict=True)
            return [OutputHead.of(each.name, y, each.loss, None) for each, y in pairs]
        return self.__network.signature().heads if self.__network.wiring else None

    def __by_output(self, y: Any, y_pred: Any, weights: Any) -> tuple[Objective, list[Any]]:
        """Return the objective, and each output's targets, values and weights."""
        wiring, outputs = self.__network.wiring, leaves(y_pred)
        fitting = wiring and not wiring.opaque and len(wiring.outputs.names) == len(outputs)
        ports = wiring.outputs if wiring and fitting else Ports.of_arrays(y_pred)
        if not self.__shared or self.__shared[0][0] != ports.names:
            with recording.recording(None):
                self.__share_out(ports)
        objective = self.__shared[0][1]
        trained = [output.name for output in objective.per_output if output.loss is not None]
        if len(trained) == 1 < len(outputs) and is_array(y):
            y = {trained[0]: y}
        targets, factors = _matched(ports, y, "y"), _matched(ports, weights, "sample_weight")
        return objective, list(zip(targets, outputs, factors, strict=True))

    def __share_out(self, ports: Ports) -> None:
        objective = self.__network.require_settings().objective(ports)
        self.__shared[:] = [(ports.names, objective)]
        self.__metrics.clear()
        self.__losses.clear()
        for output in objective.per_output if len(ports.names) > 1 else ():
            if output.loss is not None:
                self.__losses[f"{output.name}_loss"] = Mean(name=f"{output.name}_loss")
        for score in objective.metrics:  # Each use of a metric needs a state of its own.
            taken = any(score.metric is metric for metric in self.__metrics.values())
            self.__metrics[score.name] = copy.deepcopy(score.metric) if taken else score.metric


def _shaped(weights: Array | None, values: Array) -> Array | None:
    """Return weights as float32, along the first axes of an output."""
    if weights is None:
        return None
    xp = array_namespace(values)
    return xp.astype(xp.reshape(weights, weight_shape(weights.shape, values.shape)), xp.float32)


def _cases(loss: Any, values: Array) -> Any:
    """Return how much a batch's loss counts beside that of other batches."""
    counts = None if getattr(loss, "reduction", None) == "sum" else count_cases(values)
    return values.shape[0] if counts is None else array_namespace(counts).sum(counts)


def _update(metric: Any, y_true: Any, y_pred: Any, weights: Any) -> None:
    metric.update_state(y_true, y_pred, sample_weight=weights)


def _matched(ports: Ports, given: Any, what: str) -> list[Any]:
    """Return each output's part of y or of the weights. One array may serve them all."""
    if isinstance(given, Mapping) and (len(ports.names) > 1 or ports.names[0] in given):
        return ports.by_name(given, what, None)
    if len(ports.names) > 1 and (isinstance(given, list | tuple) or what == "y"):
        return [None] * len(ports.names) if given is None else ports.match(given, what)
    return [given] * len(ports.names)


def _required(y: Any, name: str) -> Any:
    if y is None:
        raise ValueError(f"There are no targets for {name!r}. Pass y, or compile without it.")
    return y
