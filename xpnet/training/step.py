"""The training step as one graph, and its programs."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np

from xpnet._base.tracebacks import warn
from xpnet.backends import Array, Backend, to_numpy
from xpnet.calls import Call, prepare
from xpnet.compiled import FunctionCache
from xpnet.graph.first_fault import Fault, first_fault
from xpnet.graph.program import Program
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Spec, trace_once
from xpnet.graph.variable import Variable
from xpnet.layers import Layer
from xpnet.objectives.objective import Objective
from xpnet.optimizers import Optimizer
from xpnet.training import rollback
from xpnet.training.device_checks import BatchCheck
from xpnet.training.rollback import Steps
from xpnet.training.samples import Samples
from xpnet.training.strategy import LOCAL, Strategy
from xpnet.transforms import grad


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


class RunningSums:
    """Running sums in float32, compensated (Kahan) to stay accurate over millions of steps."""

    def __init__(self, count: int) -> None:
        self._zeros = np.zeros(count, np.float32)
        self.sums = Variable(self._zeros, trainable=False, name="totals")
        self.excess = Variable(self._zeros, trainable=False, name="totals_excess")
        self.variables = self.sums, self.excess

    def reset(self, backend: Backend, values: Sequence[Array] = ()) -> None:
        for variable, value in zip(self.variables, values or [self._zeros] * 2, strict=True):
            variable.move(backend)
            variable.store(backend.asarray(value))

    def read(self) -> list[float]:
        """Return the sums, which waits for a GPU."""
        sums: list[float] = to_numpy(self.sums.storage).tolist()
        return sums

    def add(self, values: Array) -> None:
        old, values = self.sums.value, values - self.excess.value
        new = old + values
        self.excess.assign((new - old) - values)
        self.sums.assign(new)


class Step:
    """A network's training step under one objective."""

    def __init__(self, network: ScoredNetwork, objective: Objective) -> None:
        self._network, self.objective = network, objective
        # The last sum counts the steps until one is not finite.
        self.sums = RunningSums(len(objective.means) + 1)

    def program(self, samples: Samples, rows: int, strategy: Strategy = LOCAL) -> Program:
        """Return the step for a batch of so many `rows`, of which this process has its share."""
        network, specs = self._network, samples.specs(rows)
        step, key = self._traceable(None)
        return strategy.compile(network.cache, key, step, specs, network.backend)

    def alone(self, samples: Samples, rows: int, check: BatchCheck | None) -> Call:
        """Return the step for one batch, which it may share with other numbers of rows."""
        network, specs = self._network, samples.specs(rows)
        step, key = self._traceable(check)
        return prepare(network.cache, key, step, specs, network.backend, (*range(len(specs)),))

    def _traceable(self, check: BatchCheck | None) -> tuple[Callable[..., list[Array]], Hashable]:
        step = functools.partial(check.around, self._trace) if check else self._trace
        return step, (self.objective, "train", check)

    def _gradients(self, columns: Sequence[Array]) -> tuple[list[Array], list[Array], list[Array]]:
        """Trace the gradients, and the sums and the observations for the logs."""

        def loss() -> tuple[Array, Any]:
            means, observed = self._network.row_scores(columns, True)
            sums = list(map(array_namespace().sum, means))
            return sums[0] * (1 / columns[0].shape[0]), (sums, observed)

        gradients, aux = grad(loss, wrt=self._network.layer.trainable_weights, has_aux=True)()
        return gradients, *aux

    def _trace(self, *columns: Array) -> list[Array]:
        """Trace one step: the loss, its gradient, the update, and the sums for the logs."""
        xp, network = array_namespace(), self._network
        weights, rows = network.layer.trainable_weights, columns[0].shape[0]
        gradients, sums, observed = self._gradients(columns)
        if weights:
            network.optimizer.apply(gradients, weights, rows=rows)
        else:
            warn(f"{network.layer!r} has no trainable weights, so training changes none.")
        finite = xp.isfinite(self.sums.sums.value[0] + sums[0])
        self.sums.add(xp.stack([*sums, xp.astype(finite, xp.float32)]))
        return list(observed)

    def stays_finite(self, steps: Steps) -> bool:
        """Take steps again, and tell whether the loss and the weights stay finite."""
        samples = Samples(steps.columns, steps.rows[0])
        self.sums.reset(self._network.backend)
        if steps.alone:
            self.alone(samples, steps.whole, steps.check).outputs(steps.first_batch())
        else:
            self.program(samples, steps.whole).sweep(steps.columns, steps.rows)
        weights = self._network.layer.trainable_weights
        return math.isfinite(self.sums.read()[0]) and not rollback.first_not_finite(weights)

    def fault_in(self, steps: Steps) -> Fault | None:
        """Run a batch an operation at a time, and find what spoils its loss or a gradient."""

        def results(*columns: Array) -> list[Array]:
            batch = steps.check.encode(columns) if steps.check else columns
            gradients, sums, _ = self._gradients(batch)
            return [sums[0], *gradients]

        batch, backend = steps.first_batch(), self._network.backend
        return first_fault(
            trace_once(results, [*map(Spec.of, batch)], backend).graph, backend, batch
        )
