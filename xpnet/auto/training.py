"""From a table and the name of its target to a scored model."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet import random
from xpnet.auto import doubts, leaks, repeats, targets
from xpnet.auto.answers import table_scores
from xpnet.auto.ensemble import Ensemble
from xpnet.auto.plan import Plan
from xpnet.auto.result import Result, Task
from xpnet.auto.scores import class_scores, number_scores
from xpnet.backends import Backend
from xpnet.data.encoding.encoder import Columns, TableEncoder, names_in
from xpnet.data.encoding.fields import codes
from xpnet.data.splitting import split_groups
from xpnet.data.tables.options import option
from xpnet.data.tables.table import Table, some
from xpnet.errors import DataError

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
            f"of {some(whole.names)}, or a position from 1 to {len(whole.names)}."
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
    vouched = names_in(table, keep)
    leaks.refuse_copies(encoder, x, y, vouched)
    first, on_columns = repeats.originals(x, y), leaks.of_columns(encoder, x, y)
    del x
    leaders, on_groups = leaks.groups(table.drop(*names, *vouched))
    share = min(_HELD_OUT, _MOST_HELD_OUT / len(table))
    kept, held = split_groups(leaders[first], share, seed, y if classes else None)

    def start(encoder: TableEncoder, rows: Any, message: str) -> Ensemble:
        part = table.take(rows)
        plan = Plan.of(len(kept), encoder.width, len(classes or names), not classes)
        if verbose:
            print(f"Training on {len(part):,} rows, {message}.", file=sys.stderr, flush=True)
        random.seed(seed)  # A resumed run draws fewer seeds in the first stage.
        return Ensemble(plan, encoder, part, y[rows], classes, backend, distributed)

    used = TableEncoder.fit(table.take(kept), names, ignore=ignore, keep=keep)
    ensemble = start(used, kept, f"with {len(held):,} more held out")
    tested, history, choice = ensemble.search(
        first[kept], epochs, seed, _in(checkpoint, "scored"), verbose
    )
    scores, baseline = (
        table_scores(tested, table.take(held), names),
        _baseline(y[kept], y[held], task),
    )
    model, remarks = tested, repeats.notes(first)
    if choice.penalty is not None:
        remarks.append(
            "One linear layer validated clearly better than deeper networks, and is used."
        )
    if refit:
        used, ensemble = encoder, start(encoder, slice(None), "the held-out ones too")
        model = ensemble.train(choice, _in(checkpoint, "final"), verbose)
        remarks.append(
            f"The scores are from {len(held):,} rows that were held out of training. The final "
            f"model was then trained on all {len(table):,} rows."
        )
    remarks += on_groups + on_columns
    if classes:
        remarks += doubts.of_classes(classes, y[held])
    else:
        remarks += doubts.of_outliers(table, y, names)
    remarks += doubts.of_scores(scores, baseline, len(held), "rows")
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


def _baseline(known: NDArray[Any], held: NDArray[Any], task: Task) -> dict[str, float]:
    if task == "classification":
        return class_scores(held, np.bincount(known).argmax(axis=0, keepdims=True))
    return number_scores(held, known.mean(axis=0))


def _in(checkpoint: Path | None, stage: str) -> Path | None:
    return checkpoint and checkpoint / stage
