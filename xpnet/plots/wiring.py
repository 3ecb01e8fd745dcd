"""A diagram of how a model's layers feed each other."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path

from xpnet._base.arguments import choose
from xpnet._base.tracebacks import entry_point
from xpnet.graph.tracing import leaves
from xpnet.layers import Layer
from xpnet.layers.symbols import Symbol
from xpnet.models import Model
from xpnet.network.network import is_model, network_of
from xpnet.network.wiring import Wiring
from xpnet.plots.drawing import LITERAL, Plot, text

# All lengths are in inches. The font is monospaced, so a box's size follows from its text.
_FONT: dict[str, Any] = {"family": "monospace", "size": 9, "ha": "center", "va": "center"} | LITERAL
_CHARACTER, _LINE, _PADDING, _GAP = 0.076, 0.17, 0.14, 0.3
_LONGEST = 60


def _activation(layer: Layer) -> str:
    function = getattr(layer, "activation", None)
    return str(getattr(function, "__name__", ""))


def _trainable(layer: Layer) -> str:
    return ("trainable" if layer.trainable_weights else "frozen") if layer.weights else ""


_DETAILS: dict[str, Callable[[Layer, str, list[Symbol]], str]] = {
    "name": lambda layer, path, results: path,
    "activation": lambda layer, path, results: _activation(layer),
    "shape": lambda layer, path, results: ", ".join(str(y.shape) for y in results),
    "dtype": lambda layer, path, results: ", ".join(str(y.dtype) for y in results),
    "trainable": lambda layer, path, results: _trainable(layer),
}


@dataclass(eq=False)
class _Box:
    """One call of a layer, or with no `lines`, a place where an arrow passes between others."""

    lines: list[str]
    sources: list["_Box"]
    level: int = 0
    across: float = 0.0
    size: tuple[float, float] = field(init=False)

    def __post_init__(self) -> None:
        wide, tall = _CHARACTER * max(map(len, self.lines), default=0), _LINE * len(self.lines)
        self.size = (wide + _PADDING, tall + _PADDING) if self.lines else (0, 0)


@entry_point
def wiring(
    model: Model,
    details: Iterable[str] = ("name", "shape"),
    direction: str = "TB",
    expand_nested: bool = False,
) -> Plot:
    """Draw a box for each call of a layer, and arrows for what it is given.

    A model with a `call` of its own is one box, as it declares no wiring.

    Args:
        model: A model that knows its input's shape.
        details: What to show below each layer's class: any of "name", "activation", "shape" and
            "dtype", which are those of its output, and "trainable".
        direction: "TB" to go from top to bottom, or "LR" to go from left to right.
        expand_nested: Whether to draw the layers of the models inside this one.
    """
    side = choose(direction, {"TB": 0, "LR": 1}, "direction")
    if not is_model(model):
        raise TypeError(f"Only a model can be drawn, not {model!r}.")
    shown = [choose(detail, _DETAILS, "detail") for detail in details]
    levels = _levels(_boxes(model, shown, expand_nested))
    for level in levels:
        _spread(level, side)
    return _drawn(levels, side)


def _boxes(model: Model, details: Sequence[Callable[..., str]], expand: bool) -> list[_Box]:
    """List the boxes, each after those that feed it."""
    boxes: list[_Box] = []

    def add(layer: Layer, prefix: str, results: list[Symbol], sources: list[_Box]) -> list[_Box]:
        lines = [type(layer).__name__, *(f(layer, prefix + layer.name, results) for f in details)]
        boxes.append(_Box([text(x, _LONGEST) for x in lines if x], list(dict.fromkeys(sources))))
        return boxes[-1:] * len(results)

    def walk(wiring: Wiring, prefix: str, inputs: list[_Box]) -> list[_Box]:
        made = dict(zip(wiring.inputs.symbols, inputs, strict=True))
        for call in wiring.calls:
            layer, results = call.layer, leaves(call.result)
            sources = [made[symbol] for symbol in call.sources]
            inner = network_of(layer).wired() if expand and is_model(layer) else None
            if inner and not inner.opaque:
                given = inner.inputs.match(call.arguments[0][0], "x")
                ends = walk(inner, f"{prefix}{layer.name}/", [made[symbol] for symbol in given])
            else:
                ends = add(layer, prefix, results, sources)
            made.update(zip(results, ends, strict=True))
        return [made[symbol] for symbol in wiring.outputs.symbols]

    top = network_of(model).wired()
    inputs = [add(x.call.layer, "", [x], [])[0] for x in top.inputs.symbols]
    if top.opaque:
        add(model, "", top.outputs.symbols, inputs)
    else:
        walk(top, "", inputs)
    return boxes


def _levels(boxes: list[_Box]) -> list[list[_Box]]:
    """Put each box one level after its last source, and give long arrows a place on each level."""
    for box in boxes:
        box.level = max((source.level + 1 for source in box.sources), default=0)
    for start in (box for box in boxes if not box.sources):  # An input waits until it is needed.
        start.level = min((box.level for box in boxes if start in box.sources), default=1) - 1
    levels: list[list[_Box]] = [[] for _ in range(max(box.level for box in boxes) + 1)]
    onward: dict[_Box, _Box] = {}  # The arrows from one box share their way as far as they can.
    for box in boxes:
        for n, source in enumerate(box.sources):
            for level in range(source.level + 1, box.level):
                if source not in onward:
                    onward[source] = _Box([], [source], level)
                    levels[level].append(onward[source])
                source = onward[source]
            box.sources[n] = source
        levels[box.level].append(box)
    return levels


def _spread(level: list[_Box], side: int) -> None:
    """Place the boxes of a level as near to their sources as they can be without touching."""
    fed = [source.across for box in level for source in box.sources]
    for box in level:
        box.across = float(np.mean([x.across for x in box.sources] or [max(fed, default=0) + 0.01]))
    level.sort(key=lambda box: box.across)
    wanted = sum(box.across for box in level)
    for before, box in itertools.pairwise(level):
        box.across = max(
            box.across, before.across + (before.size[side] + box.size[side]) / 2 + _GAP
        )
    drift = (sum(box.across for box in level) - wanted) / len(level)
    for box in level:
        box.across -= drift


def _drawn(levels: list[list[_Box]], side: int) -> Plot:
    """Draw the levels. `side` is the axis of the picture that runs across each."""
    depths = [max(box.size[1 - side] for box in level) for level in levels]
    starts = np.cumsum([0, *(depth + _GAP for depth in depths)])
    boxes = list(itertools.chain(*levels))
    low = min(box.across - box.size[side] / 2 for box in boxes) - _PADDING
    high = max(box.across + box.size[side] / 2 for box in boxes) + _PADDING

    def point(box: _Box, along: float) -> tuple[float, float]:
        """Return the place that is so far from a box's middle, in the direction of the arrows."""
        pair = box.across - low, _PADDING + starts[box.level] + depths[box.level] / 2 + along
        return pair[side], pair[1 - side]

    extent = high - low, starts[-1] - _GAP + 2 * _PADDING
    figure = Plot((extent[side], extent[1 - side]))
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, extent[side]), ylim=(extent[1 - side], 0))
    ax.set_axis_off()
    for box in boxes:
        (x, y), (wide, tall), half = point(box, 0), box.size, box.size[1 - side] / 2
        for source in box.sources:
            # Within a level an arrow runs straight, so that it crosses no box.
            way = [
                point(source, source.size[1 - side] / 2),
                point(source, depths[source.level] / 2),
                point(box, -depths[box.level] / 2),
                point(box, -half),
            ]
            style = "-|>" if box.lines else "-"
            path = Path(list(dict.fromkeys(way)))
            ax.add_patch(
                FancyArrowPatch(path=path, arrowstyle=style, mutation_scale=9, color="0.35")
            )
        if box.lines:
            colour = "#dce9f7" if box.sources else "#e3f1dc"
            ax.add_patch(Rectangle((x - wide / 2, y - tall / 2), wide, tall, fc=colour, ec="0.35"))
        for n, line in enumerate(box.lines):
            down = y + _LINE * (n - (len(box.lines) - 1) / 2)
            ax.text(x, down, line, weight="normal" if n else "bold", **_FONT)
    return figure
