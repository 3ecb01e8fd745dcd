"""The public functions of `xpnet.auto`, which hand their work to `tables` or `images`."""

import os
from pathlib import Path
from typing import Any

from xpnet import random
from xpnet._base.arguments import choose, flag, integer
from xpnet._base.tracebacks import entry_point
from xpnet.auto import images, tables
from xpnet.auto.result import Result, Task
from xpnet.backends import BackendLike, get_backend
from xpnet.backends.mpi import ranks_for
from xpnet.data.encoding import TableEncoder
from xpnet.data.encoding.encoder import Columns
from xpnet.data.tables import Table, read_table
from xpnet.models import Model
from xpnet.models.predictor import verbosity
from xpnet.training.agreement import fitting


@entry_point
def train(
    data: Any,
    target: Columns = None,
    *,
    task: Task | None = None,
    ignore: Columns = None,
    keep: Columns = None,
    epochs: int | None = None,
    refit: bool = True,
    seed: int = 0,
    backend: BackendLike = None,
    checkpoint: str | os.PathLike[str] | None = None,
    pretrained: str | None = None,
    image_size: int | None = None,
    distributed: bool | None = None,
    verbose: Any = "auto",
    **reading: Any,
) -> Result:
    """Train a model on a table, a folder of images or a named data set, and score it.

    A table needs its `target`: a column's name, its position from 1, or a list of them. The task,
    the network, the learning rate and the number of epochs are worked out unless they are given.
    With `refit`, a table's model is trained anew on all rows once it has been scored. `reading`,
    such as `missing=-200`, goes to `read_table`. Progress goes to standard error. `distributed`
    is as for `fit`.
    """
    if task is not None:
        choose(task, dict.fromkeys(["classification", "regression"]), "task")
    ranks, level = ranks_for(distributed), verbosity(verbose)
    common: dict[str, Any] = {
        "epochs": None if epochs is None else integer(epochs, "epochs"),
        "seed": integer(seed, "seed", 0),
        "backend": get_backend(backend),
        "checkpoint": None if checkpoint is None else Path(checkpoint),
        "distributed": ranks.size > 1,
        "verbose": 0 if ranks.rank else level,
    }
    refit = flag(refit, "refit")
    if images.is_images(data):
        regression = task if task == "regression" else None
        _refuse("images", target=target, task=regression, ignore=ignore, keep=keep, **reading)
        with fitting(ranks, distributed), random.seeded(seed):
            return images.train_images(data, pretrained=pretrained, image_size=image_size, **common)
    _refuse("a table", pretrained=pretrained, image_size=image_size)
    with fitting(ranks, distributed), random.seeded(seed):
        table = data if isinstance(data, Table) and not reading else read_table(data, **reading)
        return tables.train_table(
            table, target, task=task, ignore=ignore, keep=keep, refit=refit, **common
        )


@entry_point
def evaluate(model: Model, data: Any, target: Columns = None, **reading: Any) -> dict[str, float]:
    """Score a model on labelled data. The first score is "accuracy" or "r2".

    A model from `train` knows its `target`. Rows that lack it are left out with a warning.
    """
    if _are_images(model, data):
        _refuse("images", target=target, **reading)
        return images.evaluate_images(model, data)
    return tables.evaluate_table(model, tables.read_for(model, data, reading), target)


@entry_point
def predict(model: Model, data: Any, *, copy: Columns = None, **reading: Any) -> dict[str, Any]:
    """Return columns by name, "prediction" among them, with one row for each row or image.

    A table's columns in `copy`, such as an identifier, come first.
    """
    if _are_images(model, data):
        _refuse("images", copy=copy, **reading)
        return images.predict_images(model, data)
    table = tables.read_for(model, data, reading)
    predicted = tables.predict_table(model, table)
    return tables.copied_columns(table, copy, predicted) | predicted


@entry_point
def inputs(model: Model, data: Any, **reading: Any) -> Any:
    """Return `data` as the x that the model's own methods take."""
    if _are_images(model, data):
        _refuse("images", **reading)
        return images.image_inputs(model, data)
    return tables.inputs_of(model, tables.read_for(model, data, reading), ())


def _are_images(model: Model, data: Any) -> bool:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, such as result.model, not {model!r}.")
    return not isinstance(model.preprocessing, TableEncoder) and images.is_images(data)


def _refuse(kind: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value not in ((), []):
            raise ValueError(f"{name}={value!r} does not apply to {kind}. Leave it out.")
