"""The table that `model.summary()` prints."""

import html
import importlib
import itertools
import math
from collections.abc import Mapping, Sequence

from xpnet.graph.tracing import leaves
from xpnet.graph.variable import Variable
from xpnet.layers import Layer
from xpnet.layers.internals import observing
from xpnet.layers.symbols import Call, shapes_of, trace_open
from xpnet.network.network import Network, is_model, network_of
from xpnet.training.progress import in_notebook


class Summary(str):
    """The text of a summary, and the same as an HTML `table` for notebooks."""

    table: str


def show(summary: Summary) -> None:
    """Print a summary, or display it as a table in a notebook."""
    if in_notebook():
        display = importlib.import_module("IPython.display").display
        display({"text/plain": str(summary), "text/html": summary.table}, raw=True)
    else:
        print(summary)


def summarize(network: Network, layers: Sequence[Layer]) -> Summary:
    """Describe a model and those of its `layers` that are to be listed."""
    if not network.is_called:
        known = {x: x.output_shape for x in layers if is_model(x) and network_of(x).wiring}
        return _table(network.layer, layers, [], dict.fromkeys(layers, "?") | known)
    wiring, shapes = network.wired(), {}
    if not wiring.calls:  # Only running a subclass's `call` shows its layers' shapes.
        with observing(lambda path, layer, result: shapes.update({layer: shapes_of(result)})):
            trace_open(lambda *xs: network.layer(wiring.inputs.pack(xs)), wiring.inputs.symbols)
    calls = [*(symbol.call for symbol in wiring.inputs.symbols), *wiring.calls]
    return _table(network.layer, layers, calls, shapes)


def _table(
    model: Layer, layers: Sequence[Layer], calls: Sequence[Call], unwired: Mapping[Layer, object]
) -> Summary:
    """Return the table. Where layers branch, it also says what feeds each one.

    `unwired` has the output shapes of layers that are in no call.
    """
    rows = [("Layer (type)", "Output shape", "Params", "Connected to")]
    for layer in dict.fromkeys(layers):
        uses = [call for call in calls if call.layer is layer]
        shapes = dict.fromkeys(str(symbol.shape) for call in uses for symbol in leaves(call.result))
        sources = dict.fromkeys(symbol.name for call in uses for symbol in call.sources)
        title = f"{layer.name} ({type(layer).__name__})"
        shape = ", ".join(shapes) or str(unwired.get(layer, "unused"))
        rows.append((title, shape, f"{_count(layer.weights):,}", ", ".join(sources)))
    chain = not any(call.sources for call in calls) or all(
        [symbol.call for symbol in call.sources] == [previous]
        for previous, call in itertools.pairwise(calls)
    )
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [
        f"{name:<{widths[0]}}   {shape:<{widths[1]}}   {count:>{widths[2]}}   "
        f"{'' if chain else sources}".rstrip()
        for name, shape, count, sources in rows
    ]
    rule = "-" * max(map(len, lines))
    title = f'Model: "{model.name}"'
    totals = [
        f"Total params: {_count(model.weights):,}",
        f"Trainable params: {_count(model.trainable_weights):,}",
        f"Non-trainable params: {_count(model.non_trainable_weights):,}",
    ]
    summary = Summary("\n".join([title, lines[0], rule, *lines[1:], rule, *totals]))
    summary.table = _html(title, [row[: 3 if chain else 4] for row in rows], totals)
    return summary


def _html(title: str, rows: Sequence[Sequence[str]], totals: Sequence[str]) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        # A notebook leaves dollar signs alone within <code>.
        cells = (
            f'<{tag} style="text-align:{side}"><code style="background:none">'
            f"{html.escape(cell)}</code></{tag}>"
            for cell, side in zip(row, ("left", "left", "right", "left"), strict=False)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line("th", rows[0]), "".join(line("td", row) for row in rows[1:])
    return (
        f"<p><code>{html.escape(title)}</code></p>"
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{'<br>'.join(totals)}</p>"
    )


def _count(weights: Sequence[Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)
