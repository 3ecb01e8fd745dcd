"""The table that `model.summary()` prints."""

import html
import importlib
import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from xpnet.graph.tracing import leaves
from xpnet.graph.variable import Variable
from xpnet.layers import Layer
from xpnet.layers.internals import observing
from xpnet.layers.symbols import Call, shapes_of, trace_open
from xpnet.network.network import Network, is_model, network_of
from xpnet.training.progress import in_notebook

_HEADINGS = ("Layer (type)", "Output shape", "Params", "Connected to", "Trainable")
_COUNT = 2  # The column of numbers.
_GAP = "   "
_NARROWEST = 9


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


def summarize(
    network: Network, width: int | None = None, nested: bool = False, trainable: bool = False
) -> Summary:
    """Describe a model. Where layers branch, the table also says what feeds each one."""
    model, table = network.layer, [_HEADINGS, *_rows(network, nested)]
    shown = [True, True, True, any(row[3] for row in table[1:]), trainable]
    rows = [list(itertools.compress(row, shown)) for row in table]
    head, *body = _lines(rows, width)
    rule = "-" * max(width or 0, *(len(line) for lines in (head, *body) for line in lines))
    title = f'Model: "{model.name}"'
    totals = [
        f"Total params: {_count(model.weights):,}",
        f"Trainable params: {_count(model.trainable_weights):,}",
        f"Non-trainable params: {_count(model.non_trainable_weights):,}",
    ]
    summary = Summary("\n".join([title, *head, rule, *itertools.chain(*body), rule, *totals]))
    summary.table = _html(title, rows, totals)
    return summary


def _rows(network: Network, nested: bool, depth: int = 0) -> Iterator[tuple[str, ...]]:
    """Yield a cell under each of the headings for each layer."""
    layers = dict.fromkeys(getattr(network.layer, "layers", ()))
    calls, unwired = _calls(network, layers)
    chain, indent = _is_chain(calls), "  " * (depth - 1) + "> " * bool(depth)
    for layer in layers:
        uses = [call for call in calls if call.layer is layer]
        shapes = dict.fromkeys(str(symbol.shape) for call in uses for symbol in leaves(call.result))
        sources = dict.fromkeys(symbol.name for call in uses for symbol in call.sources)
        yield (
            f"{indent}{layer.name} ({type(layer).__name__})",
            ", ".join(shapes) or str(unwired.get(layer, "unused")),
            f"{_count(layer.weights):,}",
            "" if chain else ", ".join(sources),
            ("yes" if layer.trainable_weights else "no") if layer.weights else "-",
        )
        if nested and is_model(layer) and layer.built:
            yield from _rows(network_of(layer), nested, depth + 1)


def _calls(network: Network, layers: Iterable[Layer]) -> tuple[list[Call], dict[Layer, object]]:
    """Return a model's calls, and the output shapes of the layers that are in none."""
    shapes: dict[Layer, object] = {}
    if not network.is_called:
        return [], {
            x: x.output_shape if is_model(x) and network_of(x).wiring else "?" for x in layers
        }
    wiring = network.wired()
    if not wiring.calls:  # Only running a subclass's `call` shows its layers' shapes.
        with observing(lambda path, layer, result: shapes.update({layer: shapes_of(result)})):
            trace_open(lambda *xs: network.layer(wiring.inputs.pack(xs)), wiring.inputs.symbols)
    return [*(symbol.call for symbol in wiring.inputs.symbols), *wiring.calls], shapes


def _is_chain(calls: Sequence[Call]) -> bool:
    return not any(call.sources for call in calls) or all(
        [symbol.call for symbol in call.sources] == [previous]
        for previous, call in itertools.pairwise(calls)
    )


def _lines(rows: Sequence[Sequence[str]], width: int | None) -> list[list[str]]:
    """Return the lines of each row. The widest columns are wrapped until the table fits."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    texts = [n for n in range(len(widths)) if n != _COUNT]
    if width is not None:
        spare = width - sum(widths) - len(_GAP) * (len(widths) - 1)
        widths[0] += max(spare, 0)
        for _ in range(-spare):
            widest = max(texts, key=widths.__getitem__)
            widths[widest] -= widths[widest] > _NARROWEST

    def line(cells: Sequence[str]) -> str:
        aligned = (f"{x:{'>' if n == _COUNT else '<'}{widths[n]}}" for n, x in enumerate(cells))
        return _GAP.join(aligned).rstrip()

    wrapped = (map(textwrap.wrap, row, widths) for row in rows)
    return [list(map(line, itertools.zip_longest(*cells, fillvalue=""))) for cells in wrapped]


def _html(title: str, rows: Sequence[Sequence[str]], totals: Sequence[str]) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        # A notebook leaves dollar signs alone within <code>.
        cells = (
            f'<{tag} style="text-align:{side}"><code style="background:none">'
            f"{html.escape(cell)}</code></{tag}>"
            for cell, side in zip(row, ("left", "left", "right", "left", "left"), strict=False)
        )
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line("th", rows[0]), "".join(line("td", row) for row in rows[1:])
    return (
        f"<p><code>{html.escape(title)}</code></p>"
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{'<br>'.join(totals)}</p>"
    )


def _count(weights: Sequence[Variable]) -> int:
    return sum(math.prod(weight.shape) for weight in weights)
