"""One HTML page about a trained model, which needs no other file, no script and no network."""

import base64
import html
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xpnet._base.extras import need
from xpnet.auto.result import Result
from xpnet.auto.scores import score_rows
from xpnet.data.tables import Table
from xpnet.metrics import ConfusionMatrix, classification_report, confusion_matrix
from xpnet.storage import atomic_write, check_writable
from xpnet.storage.overwriting import check_overwrite

_MOST_CROSSED = 20  # Classes in the confusion matrix.
_MOST_CLASSES = 100
_MOST_COLUMNS = 30
_SPLITS = {
    "time": ", the latest in the table",
    "group": ", from groups that training did not have",
}
_ANSWERS = {"classification": "probabilities", "regression": "predictions"}
_SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "r2": "R²",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
}
# `storage/formats.py` recognises a report by this beginning, so that a new one may replace it.
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: white;
  max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2, summary { margin-top: 2.2rem; font-size: 1.25rem; font-weight: bold; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-size: .92rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #dde2e8; text-align: right;
  white-space: nowrap; unicode-bidi: isolate; }
th:first-child, td:first-child { text-align: left; }
td span { display: block; height: .8rem; background: #3182bd; }
img { max-width: 100%; height: auto; }
</style>
"""


def check_report(path: str | os.PathLike[str]) -> None:
    """Raise now, before any training, if `write_report` would lack Matplotlib or could not write.

    Args:
        path: The HTML file that is to be written.
    """
    need("matplotlib", "plot")
    check_writable(path)


def write_report(
    result: Result, path: str | os.PathLike[str], *, overwrite: bool | None = None
) -> None:
    """Write an HTML page with a model's scores, main columns, mistakes, training curves and layers.

    Args:
        result: What `xpnet.auto.train` returned.
        path: The file to write.
        overwrite: As for `Model.save`.
    """
    check_overwrite(path, overwrite)
    page = _HEAD + "\n".join(_page(result)) + "\n</html>\n"
    with atomic_write(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(page)


def _page(result: Result) -> Iterator[str]:
    from xpnet import plots

    targets, source = ", ".join(result.targets), Path(result.source).name or result.source
    title = f"Predicting {targets} in {source}" if targets else f"Classifying {source}"
    classifies = result.task == "classification"
    guess = "commonest class" if classifies else "mean"
    yield _tag("title", title) + _tag("h1", title)
    yield _tag(
        "p",
        f"Trained on {result.training_rows:,} rows, and tested on {len(result.held_y):,} held-out "
        f"rows{_SPLITS.get(result.split or '', '')}. The baseline always answers with the {guess}.",
    )
    yield _scores(result)
    if notes := _notes(result):
        yield _tag("h2", "Notes") + f"<ul>{''.join(_tag('li', note) for note in notes)}</ul>"
    if _inputs(result):
        yield from _importance(result)
    if classifies:
        yield from _classes(result)
    else:
        figure = plots.predictions(
            result.tested, result.held_x, result.held_y, names=result.targets
        )
        yield _tag("h2", "Predictions") + _image(figure, "Predicted against true values")
    yield from _mistakes(result)
    if result.history.history:
        kept = result.kept_epoch
        yield _tag("h2", "Training")
        if kept is not None:
            yield _tag("p", f"The weights of epoch {kept:,} were kept.")
        yield _image(plots.history(result.history, kept=kept), "Scores by epoch")
    yield f"<details><summary>Layers</summary><div>{result.model._repr_html_()}</div></details>"


def _scores(result: Result) -> str:
    rows = [
        [
            _SCORES[name] if target is None else f"{_SCORES[name]} of {target}",
            _score(name, value),
            " to ".join(_score(name, end) for end in ends),
            "" if rival is None else _score(name, rival),
        ]
        for name, target, value, ends, rival in score_rows(result.scores, result.baseline)
    ]
    return _table(["On the held-out rows", "Model", "95% interval", "Baseline"], rows)


def _inputs(result: Result) -> list[str]:
    """List the columns that both models use, from the one that matters most."""
    final = set(getattr(result.model.preprocessing, "columns", ()))
    return [name for name in result.importance if name in final]


def _notes(result: Result) -> list[str]:
    """Leave out the reader's notes that may quote a cell of a column that is not used."""
    if not isinstance(table := result.held_x, Table):
        return list(result.notes)
    used = {*_inputs(result), *result.targets}

    def may_quote(note: str) -> bool:
        named = {name for name in table.names if repr(name) in note}
        return not set(named or table.names) <= used and ("'" in note or '"' in note)

    return [note for note in result.notes if not (note in table.notes and may_quote(note))]


def _importance(result: Result) -> Iterator[str]:
    names, lost = _inputs(result), result.importance
    shown = f" These are the first {_MOST_COLUMNS} of {len(names):,}."
    yield _tag("h2", "Which columns matter")
    yield _tag(
        "p",
        f"How much worse the {_ANSWERS[result.task]} get when a column is shuffled among the "
        "held-out rows, in R². It tells what the model relies on, and not what causes what."
        + shown
        * (len(names) > _MOST_COLUMNS),
    )
    most, lines = max(lost[names[0]], 0.001), []
    for name in names[:_MOST_COLUMNS]:
        bar = f'<td><span style="width:{16 * max(lost[name], 0) / most:.2f}rem"></span></td>'
        lines.append(f"<tr>{_tag('td', _cell(name))}{_tag('td', f'{lost[name]:z.3f}')}{bar}</tr>")
    yield f"<div><table>{''.join(lines)}</table></div>"


def _classes(result: Result) -> Iterator[str]:
    compared = result.held_y, result.tested.predict_classes(result.held_x), result.tested.classes
    rows = list(classification_report(*compared).items())
    yield _tag("h2", "Classes")
    if len(rows) > _MOST_CLASSES:
        yield _tag("p", f"These {_MOST_CLASSES} of the {len(rows):,} classes have the lowest F1.")
        rows = sorted(rows, key=lambda row: (not row[1]["support"], row[1]["f1"]))[:_MOST_CLASSES]
    shares = ("precision", "recall", "f1")
    lines = [
        [name, *(f"{row[s]:.1%}" for s in shares), f"{row['support']:,.0f}"] for name, row in rows
    ]
    yield _table(["Class", "Precision", "Recall", "F1", "Rows"], lines)
    yield _tag("h2", "Confusion") + _confusion(confusion_matrix(*compared))


def _confusion(matrix: ConfusionMatrix) -> str:
    """Make a table, not a plot: a browser has fonts for every class name."""
    if len(matrix.classes) > _MOST_CROSSED:
        return _table(["True", "Predicted", "Rows"], matrix.mistakes(_MOST_CROSSED))
    shades = 0.6 * matrix.counts / np.maximum(matrix.counts.sum(axis=1, keepdims=True), 1)
    rows = [[name, *counts] for name, counts in zip(matrix.classes, matrix.counts, strict=True)]
    return _table(["True \\ predicted", *matrix.classes], rows, np.pad(shades, ((0, 0), (1, 0))))


def _mistakes(result: Result) -> Iterator[str]:
    from xpnet.plots.evaluation import draw_mistakes

    x, mistakes = result.held_x, result.tested.worst_mistakes(result.held_x, result.held_y)
    yield _tag("h2", "Worst mistakes")
    if not mistakes:
        yield _tag("p", "Every held-out row is right.")
    elif isinstance(x, Table):
        names = _inputs(result)[:_MOST_COLUMNS]
        sure, several = mistakes[0].confidence is not None, len(result.targets) > 1
        rows = [
            [
                *(x.lines[m.row], *[result.targets[m.target]] * several, m.truth, m.answer),
                f"{m.confidence:.0%}" if sure else m.answer - m.truth,
                *("" if x.is_missing(name)[m.row] else x[name][m.row] for name in names),
            ]
            for m in mistakes
        ]
        head = [x.unit.title(), *["Target"] * several, "True", "Predicted"]
        yield _table([*head, "Confidence" if sure else "Error", *names], rows)
    else:
        yield _image(
            draw_mistakes(mistakes), "; ".join(f"{m.truth} taken for {m.answer}" for m in mistakes)
        )
        sources = getattr(x, "sources", None)
        if sources is not None and isinstance(sources[0], str):
            rows = [
                [os.path.join(*Path(sources[m.row]).parts[-2:]), m.row, m.truth, m.answer]
                for m in mistakes
            ]
            yield _table(["File", "Row", "True", "Predicted"], rows)


def _score(name: str, value: float) -> str:
    return (
        f"{value:.1%}"
        if "accuracy" in name
        else f"{value:z.3f}"
        if name in ("r2", "auc")
        else _cell(value)
    )


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto")).replace("T", " ")
    return str(value) if len(str(value)) <= 60 else f"{str(value)[:59]}…"


def _tag(name: str, text: str, attributes: str = "") -> str:
    """The one way in which text gets between tags."""
    return f"<{name}{attributes}>{html.escape(text)}</{name}>"


def _table(head: Sequence[Any], rows: Iterable[Sequence[Any]], shades: Any = None) -> str:
    def cell(value: Any, shade: float) -> str:
        return _tag(
            "td", _cell(value), f' style="background:rgba(49,130,189,{shade:.2f})"' if shade else ""
        )

    lines = ["".join(_tag("th", _cell(name)) for name in head)]
    for i, row in enumerate(rows):
        lines.append("".join(map(cell, row, [0] * len(row) if shades is None else shades[i])))
    return f"<div><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></div>"


def _image(figure: Any, description: str) -> str:
    """Embed a figure with two pixels for each of the page's, which dense screens can show."""
    data, width = base64.b64encode(figure.png(180)).decode(), round(90 * figure.get_figwidth())
    alt = html.escape(description)
    return f'<img width="{width}" alt="{alt}" src="data:image/png;base64,{data}">'
