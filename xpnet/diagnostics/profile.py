"""Where the time of a step goes, by layer."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends import Array
from xpnet.data import arrays
from xpnet.graph.program import Program
from xpnet.graph.timing import Timing
from xpnet.graph.tracing import Spec
from xpnet.network import examples, inputs
from xpnet.network.network import Network

_SECONDS = 0.5
_RUNS = range(3, 200)
_REST = "(outside the layers)"


class LayerTime(NamedTuple):
    """One layer's part of a step. `flops` counts matrix products and direct convolutions."""

    name: str
    seconds: float
    flops: int

    @property
    def gflops(self) -> float:
        """Billions of operations a second."""
        return self.flops / self.seconds / 1e9


@dataclass(frozen=True, repr=False)
class Profile:
    """The `layers` in order, and the `passes` over memory that they are made of."""

    title: str
    layers: Sequence[LayerTime]
    passes: Sequence[Timing]

    @property
    def seconds(self) -> float:
        return sum(layer.seconds for layer in self.layers)

    def __repr__(self) -> str:
        total = LayerTime("Total", self.seconds, sum(layer.flops for layer in self.layers))
        rows = [("Layer", "ms", "Share", "GFLOP/s")] + [
            (
                each.name if each.name.isprintable() else ascii(each.name),
                f"{each.seconds * 1e3:,.3f}",
                f"{each.seconds / total.seconds:.0%}",
                f"{each.gflops:,.0f}" if each.flops else "",
            )
            for each in (*self.layers, total)
        ]
        width = max(len(row[0]) for row in rows)
        head, *body, last = (f"{n:<{width}} {t:>10} {s:>7} {g:>9}".rstrip() for n, t, s, g in rows)
        return "\n".join([self.title, head, "-" * len(head), *body, "-" * len(head), last])


def profile_training(network: Network, x: Any, y: Any, batch_size: int) -> Profile:
    """Profile a step of a model, which this trains."""
    network.require_settings()
    samples = examples.check_rows(network, examples.RawData(x, y), for_training=True).samples
    batch, trainer = _first_rows(samples.columns, batch_size), network.trainer
    trainer.step.prepare(samples, batch[0].shape[0], True)
    for optimizer, updates in trainer.step.optimizers.items():
        optimizer.plan(range(1), _RUNS.stop * updates)
    with trainer.exclusive(trainer.new_epoch()):
        program = trainer.step.compiled(samples, batch[0].shape[0]).program
        return _measure("A training step", program, batch, network.layer.name)


def profile_prediction(network: Network, x: Any, batch_size: int) -> Profile:
    """Profile one batch of a prediction."""
    batch = _first_rows(inputs.columns_of(network, x), batch_size)
    compiled = network.cache.compile(
        "profile",
        lambda *rows: network.forward(rows, False),
        [*map(Spec.of, batch)],
        network.backend,
    )
    return _measure("A prediction", compiled.program, batch, network.layer.name)


def _first_rows(columns: Sequence[Array], count: int) -> list[Array]:
    return [arrays.take(column, np.arange(min(count, column.shape[0]))) for column in columns]


def _measure(what: str, program: Program, batch: Sequence[Array], model_name: str) -> Profile:
    """Run `program` for about half a second, and take each pass's median time."""
    program.timed(*batch)
    runs: list[list[Timing]] = []
    end = time.perf_counter() + _SECONDS
    while len(runs) < _RUNS.start or (len(runs) < _RUNS.stop and time.perf_counter() < end):
        runs.append(program.timed(*batch))
    passes = [
        each[0]._replace(seconds=statistics.median(run.seconds for run in each))
        for each in zip(*runs, strict=True)
    ]
    groups: dict[str, list[Timing]] = {}
    for each in passes:
        origin = each.work.origin.removeprefix(model_name).removeprefix("/")
        groups.setdefault(origin or _REST, []).append(each)
    layers = [
        LayerTime(
            name,
            sum(each.seconds for each in group),
            sum(work.flops for work in {each.work for each in group}),
        )
        for name, group in groups.items()
    ]
    title = f"{what} with a batch of {batch[0].shape[0]:,}"
    return Profile(title, sorted(layers, key=lambda layer: layer.name == _REST), passes)
