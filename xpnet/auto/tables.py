"""Training on a table, and scoring and predicting its rows."""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet import random
from xpnet._base.text import first_few
from xpnet._base.tracebacks import warn
from xpnet.auto import leakage, targets
from xpnet.auto.ensemble import Ensemble, Settings
from xpnet.auto.result import Result, Task
from xpnet.auto.scores import (
    absent_class_notes,
    baseline_scores,
    class_scores,
    number_scores,
    score_notes,
)
from xpnet.backends import Backend, to_numpy
from xpnet.data.encoding.encoder import Columns, TableEncoder, names_in
from xpnet.data.encoding.fields import OTHER, codes, finite
from xpnet.data.encoding.roles import are_whole
from xpnet.data.splitting import split_groups
from xpnet.data.tables import Table, read_table
from xpnet.data.tables.options import option
from xpnet.data.tables.table import match
from xpnet.errors import DataError, ShapeError
from xpnet.models import Model
from xpnet.network.network import network_of

_FEWEST_ROWS = 10
_HELD_OUT = 0.2
_MOST_HELD_OUT = 10_000


def train_table(
    whole: Table,
    target: Columns,
    *,
    task: Task | None,
    ignore: Columns,
    keep: Columns,
    epochs: int | None,
    refit: bool,
    seed: int,
    backend: Backend,
    checkpoint: Path | None,
    distributed: bool,
    verbose: int,
) -> Result:
    """Do what `xpnet.auto.train` does for a table."""
    if not (names := names_in(whole, target)):
        raise DataError(
            f"{whole.source} needs a target, the column to predict, as in "
            f"{option('target', whole.names[-1] if whole.header else len(whole.names))}. Give one "
            f"of {first_few(whole.names)}, or a position from 1 to {len(whole.names)}."
        )
    table, unlabelled = targets.labelled_rows(whole, names)
    task, reasons = targets.choose_task(table, names, task)
    if len(table) < _FEWEST_ROWS:
        raise DataError(
            f"{table.source} has {len(table)} rows with a target. Training, stopping and scoring "
            f"need at least {_FEWEST_ROWS}."
        )
    classes = None
    y: NDArray[Any]
    if task == "classification":
        table = table.as_written(names[0])
        classes, on_target = targets.classes_of(table, names[0])
        y = codes(table[names[0]], classes).astype(np.int32)
    else:
        y = targets.quantities(table, names)
        on_target = targets.precision_notes(y, names)
    encoder = TableEncoder.fit(table, names, ignore=ignore, keep=keep)
    x = encoder.numbers(table)
    keep_names = names_in(table, keep)
    leakage.refuse_target_copies(encoder, x, y, keep_names)
    first, on_columns = leakage.first_duplicates(x, y), leakage.column_notes(encoder, x, y)
    del x
    group_starts, on_groups = leakage.first_of_groups(table.drop(*names, *keep_names))
    share = min(_HELD_OUT, _MOST_HELD_OUT / len(table))
    kept, held = split_groups(group_starts[first], share, seed, y if classes else None)

    def start(encoder: TableEncoder, rows: Any, message: str) -> Ensemble:
        part = table.take(rows)
        if verbose:
            print(f"Training on {len(part):,} rows, {message}.", file=sys.stderr, flush=True)
        random.seed(seed)  # A resumed run draws fewer seeds in the first stage.
        return Ensemble(encoder, part, y[rows], classes, Settings(len(kept), backend, distributed))

    used = TableEncoder.fit(table.take(kept), names, ignore=ignore, keep=keep)
    ensemble = start(used, kept, f"with {len(held):,} more held out")
    tested, history, chosen = ensemble.search(
        first[kept], None, epochs, seed, _stage_folder(checkpoint, "scored"), verbose
    )
    scores = table_scores(tested, table.take(held), names)
    baseline = baseline_scores(y[kept], y[held], task)
    model, remarks = tested, leakage.duplicate_notes(first)
    if chosen.penalty is not None:
        remarks.append(
            "One linear layer validated clearly better than deeper networks, and is used."
        )
    if refit:
        used, ensemble = encoder, start(encoder, slice(None), "the held-out ones too")
        model = ensemble.train(chosen, _stage_folder(checkpoint, "final"), verbose)
        remarks.append(
            f"The scores are from {len(held):,} rows that were held out of training. The final "
            f"model was then trained on all {len(table):,} rows."
        )
    remarks += on_groups + on_columns
    if classes:
        remarks += absent_class_notes(classes, y[held])
    else:
        remarks += targets.outlier_notes(table, y, names)
    remarks += score_notes(scores, baseline, len(held), "rows")
    return Result(
        model=model,
        tested=tested,
        task=task,
        history=history,
        scores=scores,
        baseline=baseline,
        held_x=table.take(held),
        held_y=np.take(classes, y[held].astype(int)) if classes else y[held],
        training_rows=len(kept),
        source=table.source,
        targets=tuple(names),
        notes=(*whole.notes, *unlabelled, *reasons, *on_target, *used.notes, *remarks),
    )


def _stage_folder(checkpoint: Path | None, stage: str) -> Path | None:
    return checkpoint and checkpoint / stage


def read_for(model: Model, data: Any, reading: dict[str, Any]) -> Table:
    """Read a table as the model's training rows were read."""
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        raise ShapeError(f"{model!r} has several inputs or outputs. Call its own methods instead.")
    if not isinstance(encoder := model.preprocessing, TableEncoder):
        return read_table(data, **reading)
    table = read_table(data, like=encoder.layout, **reading)
    for note in encoder.surprises(table):
        warn(note)
    return table


def evaluate_table(model: Model, table: Table, target: Columns) -> dict[str, float]:
    """Score the rows that have a target, and warn of any others."""
    known = _targets_of(model)
    if target is None and (absent := [name for name in known if not match(name, table.names)]):
        raise DataError(
            f"{table.source} lacks the target column {absent[0]!r}, so it cannot be scored. Use "
            "predict for rows without a target."
        )
    if not (names := names_in(table, known if target is None else target)):
        raise DataError(f"The model does not know its target. Name that column of {table.source}.")
    table, notes = targets.labelled_rows(table, names)
    for note in notes:
        warn(note)
    return table_scores(model, table, names)


def table_scores(model: Model, table: Table, names: Sequence[str]) -> dict[str, float]:
    """Score rows that all have their targets."""
    x = inputs_of(model, table, names)
    if not (classes := _classes_of(model)):
        truth, predictions = targets.quantities(table, names), _flat(model.predict(x))
        if predictions.shape != truth.shape:
            raise ShapeError(f"The model gives {predictions.shape[1]} numbers, not {len(names)}.")
        return number_scores(truth, predictions)
    values = table[names[0]]
    truth = codes(values, classes)
    if len(new := np.flatnonzero(truth == OTHER)):
        message = (
            f"{table.where(new[0], names[0])} holds {values[new].tolist()[0]!r}, which is not "
            f"among the model's classes {first_few(classes)}."
        )
        if len(new) == len(table):
            raise DataError(f"{message} Nor is the target of any other row.")
        warn(f"{message} Such rows, {len(new):,} in all, count as wrong.")
    return class_scores(truth, codes(to_numpy(model.predict_classes(x)), classes))


def predict_table(model: Model, table: Table) -> dict[str, Any]:
    """Return columns with a row for each of the table's."""
    x = inputs_of(model, table, ())
    if _classes_of(model):
        probabilities = _flat(model.predict_proba(x))
        best = (
            probabilities.max(axis=1)
            if probabilities.shape[1] > 1
            else 0.5 + abs(probabilities[:, 0] - 0.5)
        )
        return {"prediction": model.predict_classes(x), "probability": best}
    predictions = _flat(model.predict(x))
    columns = {"prediction": predictions[:, 0]}
    if predictions.shape[1] > 1:
        names = _targets_of(model) or range(1, predictions.shape[1] + 1)
        columns |= {f"prediction_{name}": y for name, y in zip(names, predictions.T, strict=True)}
    return columns


def copied_columns(table: Table, columns: Columns, taken: Collection[str]) -> dict[str, Any]:
    """Return columns to go beside predictions, with whole numbers as integers."""
    found = {name: table[name] for name in names_in(table, columns)}
    for name, values in found.items():
        if name in taken:
            raise DataError(f"The column {name!r} cannot be copied: predictions have that name.")
        if values.dtype.kind == "f" and are_whole(values) and np.abs(values).max() <= 2**53:
            found[name] = values.astype(np.int64)
    return found


def _targets_of(model: Model) -> Sequence[str]:
    return model.preprocessing.targets if isinstance(model.preprocessing, TableEncoder) else ()


def _classes_of(model: Model) -> list[Any] | None:
    (head,) = network_of(model).signature().heads
    return model.classes or (list(range(head.class_count)) if head.loss_link else None)


def _flat(y: Any) -> Any:
    return to_numpy(y).reshape(len(y), -1)


def inputs_of(model: Model, table: Table, target_names: Sequence[str]) -> Any:
    """Return x. Without an encoder, that is the columns that the model knows, or else all."""
    if isinstance(model.preprocessing, TableEncoder):
        return table
    header = next(iter(network_of(model).learned.headers), None)
    names = names_in(table, header) or table.drop(*target_names).names
    for name in names:
        if table.kinds[name] != "number" or table.is_missing(name).any():
            raise DataError(
                f"{table.where(int(table.is_missing(name).argmax()), name)} holds no number, and "
                "the model has no TableEncoder to make one."
            )
    x, row = np.stack([finite(table, name) for name in names], axis=1), model.inputs[0].shape[1:]
    if None in row or len(names) != np.prod(row):
        raise ShapeError(
            f"{table.source} has {len(names)} columns, but the model takes rows of shape {row}."
        )
    return x.reshape(-1, *row)
