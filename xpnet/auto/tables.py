"""Training on a table, and scoring and predicting its rows."""

import functools
import math
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from xpnet import random
from xpnet._base.arguments import number
from xpnet._base.text import first_few
from xpnet._base.tracebacks import warn
from xpnet.auto import budget, conformal, decisions, leakage, targets, timing
from xpnet.auto.decisions import ClassWeight, Threshold, ThresholdLike
from xpnet.auto.ensemble import Ensemble, Settings
from xpnet.auto.holdout import Split, clusters_in, hold_out
from xpnet.auto.result import Result, Task
from xpnet.auto.scores import (
    Scores,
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
from xpnet.data.tables import Table, read_table
from xpnet.data.tables.options import option
from xpnet.data.tables.table import match
from xpnet.errors import DataError, ShapeError
from xpnet.models import Model
from xpnet.network.inputs import preprocessed
from xpnet.network.network import network_of
from xpnet.network.predict import predict_preprocessed

_FEWEST_ROWS = 10
_COVERAGE = 0.9
_MOST_SCALING_INPUTS = 50


class Answering(TypedDict, total=False):
    """What `train` leaves in a model's attribute `auto`, in plain values that are saved with it."""

    split: tuple[Any, ...]
    errors: list[conformal.Errors]


def train_table(
    whole: Table,
    target: Columns,
    *,
    index: Any,
    task: Task | None,
    ignore: Columns,
    keep: Columns,
    split: str | int | None,
    class_weight: ClassWeight,
    threshold: ThresholdLike,
    max_bytes: int | None,
    epochs: int | None,
    refit: bool,
    seed: int,
    backend: Backend,
    checkpoint: Path | None,
    distributed: bool,
    verbose: int,
) -> Result:
    """Do what `xpnet.auto.train` does for a table. `index` is that of a pandas frame."""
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
    cutoff = decisions.threshold_of(threshold, classes)
    weights = decisions.weights_of(class_weight, classes, y)

    def encoder_of(rows: Table) -> TableEncoder:
        fit = functools.partial(TableEncoder.fit, rows, names, ignore=ignore, keep=keep)
        return budget.fitting_encoder(fit, classes, max_bytes)

    encoder = encoder_of(table)
    x = encoder.numbers(table)
    keep_names = names_in(table, keep)
    leakage.refuse_target_copies(encoder, x, y, keep_names)
    first = leakage.first_duplicates(x, y)
    holdout = hold_out(timing.with_index(table, index), split, names, keep_names, y, first, seed)
    known = holdout.split.column if holdout.split.kind == "time" else None
    on_columns = leakage.column_notes(encoder, x, y, known)
    del x
    kept, held = holdout.kept, holdout.held
    settings = Settings(len(kept), backend, distributed, weights, max_bytes)

    def start(encoder: TableEncoder, rows: Any, message: str) -> Ensemble:
        part = table.take(rows)
        if verbose:
            print(f"Training on {len(part):,} rows, {message}.", file=sys.stderr, flush=True)
        random.seed(seed)  # A resumed run draws fewer seeds in the first stage.
        return Ensemble(encoder, part, y[rows], classes, settings)

    used = encoder_of(table.take(kept))
    ensemble = start(used, kept, f"with {len(held):,} more held out")
    tested, history, chosen = ensemble.search(
        holdout.first, holdout.later, epochs, seed, _stage_folder(checkpoint, "search"), verbose
    )
    held_x = table.take(held)
    if classes:
        found = decisions.probabilities_of(tested, held_x)
        scores = class_scores(y[held], decisions.decide(found, cutoff), found, holdout.clusters)
    else:
        found = _flat(tested.predict(held_x))
        scores = number_scores(y[held], found, names, holdout.clusters)
    baseline = baseline_scores(y[kept], y[held], names, holdout.clusters)
    model, remarks = tested, holdout.notes
    if not (is_deep := chosen.blend.networks.any()):
        remarks.append("One linear layer validated better than deeper networks, and is used.")
    if refit:
        used, ensemble = encoder, start(encoder, slice(None), "the held-out ones too")
        model = ensemble.train(chosen, _stage_folder(checkpoint, "refit"), verbose)
        remarks.append(
            f"The scores are from {len(held):,} rows that were held out of training. The final "
            f"model was then trained on all {len(table):,} rows."
        )
    for each in {tested, model}:
        answering: Answering = {"split": tuple(holdout.split)}
        network_of(each).learned.threshold = cutoff
        if not classes:
            answering["errors"] = _calibrated(each, held_x, y[held], found, y.min(axis=0))
        each.auto = answering
    remarks += on_columns
    if classes:
        remarks += _class_notes(classes, y[kept], y[held], weights is not None, cutoff)
    else:
        remarks += targets.outlier_notes(table, y, names)
        if conformal.highest_coverage(answering["errors"][0]) < _COVERAGE:
            remarks.append("Too few rows were held out to give predictions an interval.")
    remarks += score_notes(scores, baseline, len(held), "rows")
    return Result(
        model=model,
        tested=tested,
        task=task,
        history=history,
        scores=scores,
        baseline=baseline,
        held_x=held_x,
        held_y=np.take(classes, y[held].astype(int)) if classes else y[held],
        training_rows=len(kept),
        source=table.source,
        targets=tuple(names),
        notes=(*whole.notes, *unlabelled, *reasons, *on_target, *used.notes, *remarks),
        split=holdout.split.kind,
        split_column=holdout.split.column,
        kept_epoch=chosen.epochs if is_deep else None,
    )


def _calibrated(
    model: Model, table: Table, y: NDArray[Any], predictions: NDArray[Any], least: NDArray[Any]
) -> list[conformal.Errors]:
    """Describe each target's held-out errors. Later rows will have other dates and months."""
    encoder = model.preprocessing
    assert isinstance(encoder, TableEncoder)
    x, recurring = encoder.numbers(table), ("number", "category", "weekday", "hour")
    inputs = [n for n, part in enumerate(encoder.parts) if part in recurring][:_MOST_SCALING_INPUTS]
    return [
        conformal.calibrate(truth, answers, x, inputs, 0.0 if low >= 0 else -math.inf)
        for truth, answers, low in zip(y.T, predictions.T, least, strict=True)
    ]


def _class_notes(
    classes: Sequence[Any],
    kept: NDArray[Any],
    held: NDArray[Any],
    weighted: bool,
    threshold: Threshold | None,
) -> list[str]:
    notes = absent_class_notes(classes, held)
    if unseen := [classes[index] for index in np.setdiff1d(held, kept)]:
        notes.append(
            f"The model that was scored never saw classes that were all held out: "
            f"{first_few(unseen)}."
        )
    if weighted:
        notes.append(
            "Class weights raise the probabilities of the heavier classes above how often they "
            "occur. The scores count every row the same."
        )
    return [*notes, threshold.describe(classes)] if threshold else notes


def _stage_folder(checkpoint: Path | None, stage: str) -> Path | None:
    return checkpoint and checkpoint / stage


def read_for(model: Model, data: Any, reading: dict[str, Any]) -> Table:
    """Read a table as the model's training rows were read."""
    if len(model.inputs) > 1 or len(model.outputs) > 1:
        raise ShapeError(f"{model!r} has several inputs or outputs. Call its own methods instead.")
    if not isinstance(encoder := model.preprocessing, TableEncoder):
        return read_table(data, **reading)
    table = read_table(data, like=encoder.layout, **reading)
    records = table.take(~np.isin(table.lines, table.emptied)) if table.emptied else table
    for note in encoder.surprises(records):
        warn(note)
    return table


def evaluate_table(model: Model, table: Table, target: Columns, threshold: ThresholdLike) -> Scores:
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
    return _scores(model, table, names, threshold_for(model, threshold))


def _scores(
    model: Model, table: Table, names: Sequence[str], threshold: Threshold | None
) -> Scores:
    """Score rows that all have their targets."""
    x = inputs_of(model, table, names)
    clusters = clusters_in(table.drop(*names), Split(*_answering(model).get("split", ["random"])))
    if not (classes := _classes_of(model)):
        truth, predictions = targets.quantities(table, names), _flat(model.predict(x))
        if predictions.shape != truth.shape:
            raise ShapeError(f"The model gives {predictions.shape[1]} numbers, not {len(names)}.")
        return number_scores(truth, predictions, names, clusters)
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
    probabilities = decisions.probabilities_of(model, x)
    return class_scores(truth, decisions.decide(probabilities, threshold), probabilities, clusters)


def predict_table(
    model: Model, table: Table, threshold: ThresholdLike, coverage: float | None
) -> dict[str, Any]:
    """Return columns with a row for each of the table's."""
    x, cutoff = inputs_of(model, table, ()), threshold_for(model, threshold)
    coverage = _coverage_for(model, coverage)
    if classes := _classes_of(model):
        probabilities = decisions.for_each_class(model.predict_proba(x))
        columns = decisions.class_columns(probabilities, classes, cutoff)
        if any(network_of(model).learned.several_labels.values()):
            columns["prediction"] = model.predict_classes(x)
        return columns
    numbers = preprocessed(network_of(model), x, "x")
    predictions = _flat(predict_preprocessed(network_of(model), "outputs", numbers, None)).T
    found = {"prediction": predictions}
    if coverage:
        pairs = zip(_answering(model)["errors"], predictions, strict=True)
        ends = [conformal.bounds(errors, answers, numbers, coverage) for errors, answers in pairs]
        found["lower"], found["upper"] = zip(*ends, strict=True)
    if len(predictions) == 1:
        return {kind: values[0] for kind, values in found.items()}
    names = _targets_of(model) or range(1, len(predictions) + 1)
    return {"prediction": predictions[0]} | {
        f"{kind}_{name}": values[place]
        for kind, values in found.items()
        for place, name in enumerate(names)
    }


def without_answers(columns: dict[str, Any], table: Table) -> dict[str, Any]:
    """Blank the predictions for emptied rows: NaN among floats, and otherwise None."""
    if not (emptied := np.isin(table.lines, table.emptied)).any():
        return columns
    blanked = {
        n: each.astype(each.dtype if each.dtype.kind == "f" else object)
        for n, each in columns.items()
    }
    for values in blanked.values():
        values[emptied] = None
    return blanked


def threshold_for(model: Model, given: ThresholdLike) -> Threshold | None:
    """Return the threshold that is given, or else any that the model was trained with."""
    if given is not None:
        return decisions.threshold_of(given, _classes_of(model))
    saved = network_of(model).learned.threshold
    return Threshold(*saved) if saved else None


def _answering(model: Model) -> Answering:
    return getattr(model, "auto", Answering())


def _coverage_for(model: Model, given: float | None) -> float | None:
    """Return the coverage of the model's prediction intervals, or None if it is to give none."""
    errors = _answering(model).get("errors")
    highest = conformal.highest_coverage(errors[0]) if errors else 0
    if given is None:
        return _COVERAGE if highest >= _COVERAGE else None
    if not errors:
        raise ValueError(
            "coverage is for a regression that `train` has given prediction intervals. Leave it "
            "out, or train such a model."
        )
    if number(given, "coverage", 0.01, below=1) > highest:
        raise ValueError(
            f"The model's held-out rows vouch for a coverage of at most "
            f"{math.floor(1000 * highest) / 1000:g}, not {given:g}. Ask for less."
        )
    return given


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
