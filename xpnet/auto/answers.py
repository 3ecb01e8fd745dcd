"""Applying a trained model to a table's rows."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from xpnet._base.tracebacks import warn
from xpnet.auto import targets
from xpnet.auto.scores import class_scores, number_scores
from xpnet.backends import to_numpy
from xpnet.data.encoding import TableEncoder
from xpnet.data.encoding.encoder import Columns, names_in
from xpnet.data.encoding.fields import OTHER, codes, finite
from xpnet.data.encoding.roles import are_whole
from xpnet.data.tables import Table, read_table
from xpnet.data.tables.table import match, some
from xpnet.errors import DataError, ShapeError
from xpnet.models import Model
from xpnet.network.network import network_of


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
        truth, answers = targets.quantities(table, names), _flat(model.predict(x))
        if answers.shape != truth.shape:
            raise ShapeError(f"The model gives {answers.shape[1]} numbers, not {len(names)}.")
        return number_scores(truth, answers)
    values = table[names[0]]
    truth = codes(values, classes)
    if len(new := np.flatnonzero(truth == OTHER)):
        message = (
            f"{table.where(new[0], names[0])} holds {values[new].tolist()[0]!r}, which is not "
            f"among the model's classes {some(classes)}."
        )
        if len(new) == len(table):
            raise DataError(f"{message} Nor is the target of any other row.")
        warn(f"{message} Such rows, {len(new):,} in all, count as wrong.")
    return class_scores(truth, codes(to_numpy(model.predict_classes(x)), classes))


def predict_table(model: Model, table: Table) -> dict[str, Any]:
    """Return columns with a row for each of the table's."""
    x = inputs_of(model, table, ())
    if _classes_of(model):
        chances = _flat(model.predict_proba(x))
        best = chances.max(axis=1) if chances.shape[1] > 1 else 0.5 + abs(chances[:, 0] - 0.5)
        return {"prediction": model.predict_classes(x), "probability": best}
    answers = _flat(model.predict(x))
    columns = {"prediction": answers[:, 0]}
    if answers.shape[1] > 1:
        names = _targets_of(model) or range(1, answers.shape[1] + 1)
        columns |= {f"prediction_{name}": y for name, y in zip(names, answers.T, strict=True)}
    return columns


def copied(table: Table, columns: Columns, taken: Collection[str]) -> dict[str, Any]:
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
