"""Choosing as little to keep in floats as leaves every output and class unspoiled.

The graph is first tried all in integers, on all rows. If that spoils something, the search starts
from floats instead, and rounds as much as it can: the largest weights first, and then the inputs of
the costliest products. Working that way round also finds layers that only help together. Trials use
a random sample and the rows that were harmed most, and the result is checked on all rows again.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from xpnet.graph.nodes import Graph, Node
from xpnet.graph.program import Rows
from xpnet.graph.timing import matrix_flops
from xpnet.interop.c.calibrate import Calibration, survey
from xpnet.interop.c.fidelity import Comparison, Measures, Yardstick
from xpnet.interop.c.quantize import Kept, Quantizer, weights_of
from xpnet.interop.c.running import RowRunner, work_per_row
from xpnet.interop.description import OutputMeaning, quote
from xpnet.interop.frozen import Values

_TRIAL_WORK = 4e9  # Floating-point operations.
_FEWEST_ROWS, _MOST_ROWS = 8, 4096  # In the sample.
_LARGE_ERROR, _POOR_AGREEMENT = 0.15, 0.9


@dataclasses.dataclass(frozen=True)
class Quantization:
    """An integer graph, what it keeps in floats, and how it compares with the float one."""

    graph: Graph
    rows: int
    spans: Sequence[tuple[float, float] | None]
    """The least and greatest value of each input, if all are finite floats."""
    outputs: Sequence[Comparison]
    kept: Mapping[str, str]
    """By layer, what is in floats because bytes would spoil an output."""
    float_layers: tuple[str, ...]
    kept_share: float
    """The share of the weights that is kept."""
    culprit: str
    """The column or class that bytes alone would harm most."""

    def lines(self, most_classes: int | None = None) -> Iterator[str]:
        yield f"int8 against the float model, on {self.rows:,} calibration rows:"
        for output in self.outputs:
            yield from (f"  {line}" for line in output.lines(most_classes))
        if self.kept:
            yield f"Kept in floating point, as bytes would spoil {self.culprit}:"
            yield from (f"  the {what} of {quote(name)}" for name, what in self.kept.items())
        if others := [name for name in self.float_layers if name not in self.kept]:
            yield "Still in floating point, for lack of integer code:"
            yield from (f"  {quote(name)}" for name in others)

    def warnings(self) -> Iterator[str]:
        if self.kept_share > 0.5:
            yield (
                f"int8 would spoil {self.culprit}, so {self.kept_share:.0%} of the weights stay in "
                "floating point and the export saves little. If the inputs or the targets have "
                "very different sizes, standardise them and train again. If a target is constant, "
                "leave it out."
            )
        for output in self.outputs:
            name = output.meaning.name
            if (error := max(output.errors)) > _LARGE_ERROR:
                yield (
                    f"In int8, a column of {name!r} is off by {error:.0%} of its spread. It varies "
                    "in too few calibration rows to tell whether that matters. Give more rows, or "
                    "leave quantize out."
                )
            shares = {k: v for k, v in output.agreement.items() if output.classes[k][1] >= 10}
            if min(shares.values(), default=1) < _POOR_AGREEMENT:
                label = min(shares, key=shares.__getitem__)
                yield (
                    f"In int8, {name!r} keeps only {shares[label]:.0%} of the class {label!r}, "
                    "of which the model is seldom sure. Train it further, or leave quantize out."
                )


def quantize_safely(
    graph: Graph, calibration: Calibration, meanings: Sequence[OutputMeaning]
) -> Quantization:
    """Quantize a graph, keeping in floats what would spoil its outputs on the calibration rows."""
    judge = _Judge(graph, calibration, meanings)
    ranges = survey(graph, calibration, judge.yardsticks)
    quantizer = Quantizer(graph, ranges)
    kept, target = Kept(), 1.0
    integer = quantizer.graph(kept)
    score, culprit = judge.on_all_rows(integer)
    while score > 1 and kept != quantizer.everything:
        # Trials may miss some harm. They then have to do better than the graph that just failed.
        target = 0.9 * min(target, judge.on_trial_rows(integer))
        kept = _least_kept(quantizer, kept, judge, target)
        integer = quantizer.graph(kept)
        score, _ = judge.on_all_rows(integer)
    products = quantizer.products
    names, sizes = _names(products), {node: _weight_count(node) for node in products}
    reasons = {
        names[node]: "input and weights" if node in kept.weights else "input"
        for node in products
        if node in kept.inputs
    }
    layers = tuple(dict.fromkeys([*quantizer.float_layers, *reasons]))
    share = sum(sizes[node] for node in kept.weights) / sum(sizes.values())
    spans = [ranges.get(node) for node in graph.inputs]
    return Quantization(
        integer, calibration.count, spans, judge.comparisons, reasons, layers, share, culprit
    )


class _Judge:
    """Scores graphs by their worst measure of harm, as a share of its limit."""

    def __init__(
        self, graph: Graph, calibration: Calibration, meanings: Sequence[OutputMeaning]
    ) -> None:
        self._calibration, count = calibration, calibration.count
        self._exact = RowRunner(graph, count)
        affordable = min(int(_TRIAL_WORK // work_per_row(graph)), 4 * calibration.block_rows)
        size = min(count, max(_FEWEST_ROWS, min(_MOST_ROWS, affordable)))
        self._sample = np.sort(np.random.default_rng(0).choice(count, size, replace=False))
        self._harmed: Rows = np.empty(0, np.int64)
        self._trial: tuple[list[Values], list[Values], Values] | None = None
        inputs = calibration.take(self._sample)
        self.yardsticks = [
            Yardstick(meaning, node.shape[1:], inputs, y)
            for meaning, node, y in zip(meanings, graph.outputs, self._exact(inputs), strict=True)
        ]
        self.comparisons: list[Comparison] = []
        """Those of the last graph that ran on all rows."""

    def on_all_rows(self, graph: Graph) -> tuple[float, str]:
        """Score a graph and name what it harms most. Add its worst rows to later trials."""
        run, rows, scores = RowRunner(graph, self._calibration.count), self._harmed[:0], np.empty(0)
        totals: list[Measures] = [{} for _ in self.yardsticks]
        for numbers, block in self._calibration.blocks():
            harms = list(map(Yardstick.harm, self.yardsticks, self._exact(block), run(block)))
            for total, harm in zip(totals, harms, strict=True):
                total |= {name: total.get(name, 0) + x.sum(axis=0) for name, x in harm.items()}
            by_row = [
                x.reshape(len(x), -1).max(axis=1)
                for shares in map(Yardstick.shares, self.yardsticks, harms)
                for x in shares.values()
            ]
            rows, scores = np.append(rows, numbers), np.append(scores, np.max(by_row, axis=0))
            worst = np.argsort(-scores, kind="stable")[: len(self._sample) // 2]
            rows, scores = rows[worst], scores[worst]
        self._harmed, self._trial = np.union1d(self._harmed, rows), None
        self.comparisons = list(map(Yardstick.comparison, self.yardsticks, totals))
        return max(map(Yardstick.worst, self.yardsticks, totals))

    def on_trial_rows(self, graph: Graph) -> float:
        """Estimate a score. The harmed rows stand for themselves, and the sample for the rest."""
        if self._trial is None:
            others = np.setdiff1d(self._sample, self._harmed)
            weights = np.ones(len(others) + len(self._harmed))
            weights[: len(others)] = (self._calibration.count - len(self._harmed)) / (
                len(others) or 1
            )
            inputs = self._calibration.take(np.append(others, self._harmed))
            self._trial = inputs, self._exact(inputs), weights
        inputs, wanted, weights = self._trial
        got = RowRunner(graph, len(weights))(inputs)
        totals = [
            {name: np.tensordot(weights, x, 1) for name, x in harm.items()}
            for harm in map(Yardstick.harm, self.yardsticks, wanted, got)
        ]
        return max(map(Yardstick.worst, self.yardsticks, totals))[0]


def _least_kept(quantizer: Quantizer, failed: Kept, judge: _Judge, target: float) -> Kept:
    """Keep what `failed` keeps, and as little else as brings the score down to `target`."""
    every = quantizer.everything

    def fits(kept: Kept) -> bool:
        return judge.on_trial_rows(quantizer.graph(kept)) < target

    by_size = [node for node in quantizer.products if node in every.weights - failed.weights]
    by_size.sort(key=_weight_count, reverse=True)
    weights = _without(every.weights, by_size, lambda left: fits(Kept(every.inputs, left)))
    by_work = [node for node in quantizer.products if node not in weights | failed.inputs]
    by_work.sort(key=matrix_flops, reverse=True)
    return Kept(_without(every.inputs, by_work, lambda left: fits(Kept(left, weights))), weights)


def _without(
    kept: frozenset[Node], group: Sequence[Node], fits: Callable[[frozenset[Node]], bool]
) -> frozenset[Node]:
    """Give up as many of `group` as still fits: all at once, or else from each half in turn."""
    if not group or fits(kept.difference(group)):
        return kept.difference(group)
    if len(group) == 1:
        return kept
    half = len(group) // 2
    return _without(_without(kept, group[:half], fits), group[half:], fits)


def _weight_count(product: Node) -> int:
    weights = weights_of(product)
    return 0 if weights is None else weights.size


def _names(products: Sequence[Node]) -> dict[Node, str]:
    """Name products after their layers, with a number where a layer has several."""
    layers: dict[str, list[Node]] = {}
    for node in products:
        layers.setdefault(node.origin, []).append(node)
    return {
        node: layer if len(nodes) == 1 else f"{layer}, product {number}"
        for layer, nodes in layers.items()
        for number, node in enumerate(nodes, start=1)
    }
