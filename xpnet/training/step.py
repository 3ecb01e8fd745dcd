"""A training step as one graph, and its programs."""

import abc
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from xpnet.backends import Array, Backend
from xpnet.callbacks import Logs
from xpnet.calls import Call, prepare
from xpnet.compiled import CompiledFunction, FunctionCache
from xpnet.graph import recording
from xpnet.graph.first_fault import Fault, first_fault
from xpnet.graph.nodes import Node
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, Trace, trace_once
from xpnet.graph.variable import Variable
from xpnet.layers import Layer
from xpnet.measures.base import Direction, Measure
from xpnet.measures.sums import RunningSums
from xpnet.measures.tallies import Host
from xpnet.optimizers import Optimizer
from xpnet.training import rollback
from xpnet.training.device_checks import BatchCheck
from xpnet.training.rollback import Steps
from xpnet.training.samples import Layout, Samples
from xpnet.training.strategy import LOCAL, Strategy


class ScoredNetwork(Protocol):
    """What a trainer needs of a model."""

    optimizer: Optimizer
    cache: FunctionCache

    @property
    def layer(self) -> Layer: ...

    @property
    def backend(self) -> Backend: ...

    def row_scores(self, batch: Sequence[Array], training: bool) -> tuple[list[Array], list[Array]]:
        """Run the model on a traced batch, and return what `Objective.rows` does."""


class Scores(Protocol):
    """The scores of one pass over the rows."""

    def logs(self, complete: bool = True) -> Logs: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


class Step(abc.ABC):
    """A network's steps as programs. It keeps running `sums`, of which the first is the loss's."""

    keeps_state = False
    """Whether its metrics hold their own scores, so that passes cannot overlap."""

    def __init__(self, network: ScoredNetwork, sums: int) -> None:
        self._network = network
        # The last sum counts the steps until one is not finite.
        self.sums = RunningSums(sums + 1)
        self.bookkeeping = set(self.sums.variables)
        """The Variables that only keep scores."""

    def compiled(self, samples: Samples, rows: int, strategy: Strategy = LOCAL) -> CompiledFunction:
        """Return the step for a batch of so many `rows`, of which this process has its share."""
        network, specs = self._network, samples.specs(rows)
        step, key = self._traceable(samples.layout, None)
        return strategy.compile(network.cache, key, step, specs, network.backend)

    def alone(self, samples: Samples, rows: int, check: BatchCheck | None) -> Call:
        """Return the step for one batch, which it may share with other numbers of rows."""
        network, specs = self._network, samples.specs(rows)
        step, key = self._traceable(samples.layout, check)
        return prepare(network.cache, key, step, specs, network.backend, (*range(len(specs)),))

    def _traceable(
        self, layout: Layout | None, check: BatchCheck | None
    ) -> tuple[Callable[..., list[Array]], Hashable]:
        step = functools.partial(self._trace, layout)
        step = functools.partial(check.around, step) if check else step
        return step, (self, "train", layout, check)

    def _count(self, sums: Sequence[Array]) -> None:
        """Add one traced step's sums."""
        xp = array_namespace()
        finite = xp.isfinite(self.sums.sums.value[0] + sums[0])
        self.sums.add(xp.stack([*sums, xp.astype(finite, xp.float32)]))

    # What each kind of step defines

    def prepare(self, samples: Samples, rows: int, training: bool) -> None:  # noqa: B027
        """Get ready for batches of so many `rows` of these samples, or refuse them."""

    @property
    @abc.abstractmethod
    def optimizers(self) -> Mapping[Optimizer, int]:
        """How many updates each optimizer makes in a step."""

    @property
    def changed(self) -> Sequence[Variable]:
        """What a step assigns to, if that may be more than the model and its optimizers."""
        return ()

    def held_optimizers(self) -> Sequence[Optimizer]:
        """List those that it may use at some time, in an order that stays the same."""
        return list(self.optimizers)

    def held_metrics(self) -> Sequence[Measure]:
        """List the metrics that hold the scores of the epoch under way themselves."""
        return ()

    @abc.abstractmethod
    def directions(self, training: bool) -> dict[str, Direction]:
        """Name the scores, and say for each whether the lowest or the highest value is best."""

    @abc.abstractmethod
    def _trace(self, layout: Layout | None, *columns: Array) -> Any:
        """Trace one step: the loss, its gradient, the update, and what the logs need."""

    @abc.abstractmethod
    def _suspects(self, layout: Layout | None, columns: Sequence[Array]) -> list[Array]:
        """Trace the loss and whatever else shows that a step has diverged."""

    @abc.abstractmethod
    def new_scores(self, training: bool) -> Scores:
        """Begin a pass over the rows."""

    @abc.abstractmethod
    def record(
        self, scores: Any, traced: Trace, outputs: list[Array], rows: int, sums: Sequence[float]
    ) -> None:
        """Take in the stacked outputs of steps of so many `rows`.

        `sums` has the epoch's running sums, and then its number of rows.
        """

    @abc.abstractmethod
    def score(
        self, scores: Any, samples: Samples, batch_size: int | None, strategy: Strategy
    ) -> Iterator[bool]:
        """Score rows in inference mode. Now and then, yield whether the model is unchanged."""

    def row_losses(self, samples: Samples) -> Host | None:
        """Return each row's loss, if rows have one."""
        return None

    # Divergence

    def stays_finite(self, steps: Steps) -> bool:
        """Take steps again, and tell whether the loss and the weights stay finite."""
        samples = Samples(steps.columns, steps.rows[0], layout=steps.layout)
        self.sums.reset(self._network.backend)
        if steps.alone:
            self.alone(samples, steps.whole, steps.check).outputs(steps.first_batch())
        else:
            self.compiled(samples, steps.whole).program.sweep(steps.columns, steps.rows)
        weights = self._network.layer.trainable_weights
        return math.isfinite(self.sums.read()[0]) and not rollback.first_not_finite(weights)

    def fault_in(self, steps: Steps) -> Fault | None:
        """Run a batch an operation at a time, and find what spoils its loss or a gradient."""
        demands: dict[Node, str] = {}

        def results(*columns: Array) -> list[Array]:
            batch, state = (
                steps.check.encode(columns) if steps.check else columns,
                recording.current(),
            )
            suspects = self._suspects(steps.layout, batch)
            demands.update(state.demands if state else {})
            return suspects

        batch, backend = steps.first_batch(), self._network.backend
        graph = trace_once(results, [*map(Spec.of, batch)], backend).graph
        return first_fault(graph, backend, batch, demands)
