"""The step of a model that overrides none of its own: it scores each row as `compile` chose."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xpnet._base.tracebacks import warn
from xpnet.backends import Array, to_numpy
from xpnet.graph import taps
from xpnet.graph.tracer import array_namespace
from xpnet.graph.tracing import Trace
from xpnet.layers.stateful import states_kept
from xpnet.measures.base import Direction, note_bypassed
from xpnet.measures.tallies import Host
from xpnet.objectives.objective import Objective
from xpnet.objectives.tracker import ScoreTracker
from xpnet.optimizers import Optimizer
from xpnet.training.batches import RowFunction
from xpnet.training.samples import Layout, Samples
from xpnet.training.step import ScoredNetwork, Step
from xpnet.training.strategy import Strategy
from xpnet.transforms import grad


class BuiltInStep(Step):
    """Trains and scores a network under one objective."""

    def __init__(self, network: ScoredNetwork, objective: Objective) -> None:
        super().__init__(network, len(objective.means))
        self._objective = objective
        for score in objective.metrics:
            note_bypassed(score.metric)

    @property
    def optimizers(self) -> Mapping[Optimizer, int]:
        return {self._network.optimizer: 1}

    def directions(self, training: bool) -> dict[str, Direction]:
        return self._objective.directions()

    def _gradients(self, columns: Sequence[Array]) -> tuple[list[Array], list[Array], list[Array]]:
        """Trace the gradients, and the sums and the observations for the logs."""

        def loss() -> tuple[Array, Any]:
            means, observed = self._network.row_scores(columns, True)
            sums = list(map(array_namespace().sum, means))
            return sums[0] * (1 / columns[0].shape[0]), (sums, observed)

        gradients, aux = grad(loss, wrt=self._network.layer.trainable_weights, has_aux=True)()
        return gradients, *aux

    def _trace(self, layout: Layout | None, *columns: Array) -> list[Array]:
        network = self._network
        weights, rows = network.layer.trainable_weights, columns[0].shape[0]
        gradients, sums, observed = self._gradients(columns)
        if weights:
            network.optimizer.apply(gradients, weights, rows=rows)
        else:
            warn(f"{network.layer!r} has no trainable weights, so training changes none.")
        self._count(sums)
        return list(observed)

    def _suspects(self, layout: Layout | None, columns: Sequence[Array]) -> list[Array]:
        gradients, sums, _ = self._gradients(columns)
        return [sums[0], *gradients]

    # Scores

    def new_scores(self, training: bool) -> ScoreTracker:
        return ScoreTracker(self._objective)

    def record(
        self, scores: Any, traced: Trace, outputs: list[Array], rows: int, sums: Sequence[float]
    ) -> None:
        scores.add(outputs, leading=2)
        scores.set_sums(sums[:-1], sums[-1])

    def score(
        self, scores: Any, samples: Samples, batch_size: int | None, strategy: Strategy
    ) -> Iterator[bool]:
        function = self._scoring()
        draws = bool(function.compile(samples, batch_size)[0].program.graph.updates)
        for part in strategy.map_rows(function, samples, batch_size):
            scores.add_rows(part)
            yield not draws

    def row_losses(self, samples: Samples) -> Host:
        with taps.muted(), states_kept(self._network.layer):
            parts = [to_numpy(part[0]) for part in self._scoring().map(samples, None)]
        return np.concatenate(parts)

    def _scoring(self) -> RowFunction:
        network = self._network

        def scores(*columns: Array) -> list[Array]:
            means, observed = network.row_scores(columns, False)
            return means + observed

        return RowFunction(network.cache, (self._objective, "score"), scores, network.backend)
