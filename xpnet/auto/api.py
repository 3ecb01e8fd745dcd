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
from xpnet.data.encoding import TableEncoder
from xpnet.data.encoding.encoder import Columns
from xpnet.data.tables import Table, read_table
from xpnet.distributed.strategy import fitting, strategy_for
from xpnet.models import Model
from xpnet.training.progress import verbosity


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

    The task, the network, the learning rate and the number of epochs are worked out from the data.
    A table's columns are given by name or by position from 1, either one or a list.

    Args:
        data: Whatever `read_table` takes; a folder with a subfolder of images for each class, or an
            `ImageFolder`; or a `Dataset` or its name.
        target: The column to predict, which a table needs. A regression may have several.
        task: "classification" or "regression". By default it follows from the target.
        ignore: Columns that are not inputs.
        keep: Columns to use although they look like identifiers, groups, free text or a copy of the
            target.
        epochs: Train for exactly this many epochs.
        refit: Whether a table's model is trained anew on all rows once it has been scored.
        seed: Fixes the split and the weights. Your own `xpnet.seed` is left as it was.
        backend: Where to train, as for a model.
        checkpoint: A folder in which progress is saved, and from which a stopped run resumes.
        pretrained: For images, a network to fine-tune: "resnet18" or "resnet50".
        image_size: For images, the height and width to read them at, from 8 pixels.
        distributed: `True` trains on all ranks of an MPI job, as for `fit`.
        verbose: 0 is silent. "auto", 1 and 2 show progress on standard error.
        **reading: Options of `read_table`, such as `missing=-200`. Only for a table.

    Returns:
        A `Result` with the model, its scores on held-out rows, and notes on what was decided.

    Examples:
        >>> homes = {"area": np.linspace(30, 200, 50), "price": np.linspace(30, 200, 50) ** 2}
        >>> result = xpnet.auto.train(homes, "price", epochs=1, refit=False, verbose=0)
        >>> result.task, list(result.scores)
        ('regression', ['r2', 'mae', 'rmse'])
        >>> result.model.predict({"area": 80}).shape
        (1, 1)
    """
    if task is not None:
        choose(task, dict.fromkeys(["classification", "regression"]), "task")
    ranks, level = strategy_for(distributed), verbosity(verbose)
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
    """Score a model on labelled data. Rows that lack a target are left out with a warning.

    Args:
        model: A model with one input and one output, such as `result.model`.
        data: A table, a folder of classes or a data set, as for `train`. Of a data set or a divided
            folder, only the test images are scored.
        target: A table's target columns. A model from `train` knows them.
        **reading: Options of `read_table`, such as `missing=-200`. Only for a table.

    Returns:
        "accuracy" and "balanced_accuracy" for classes. For a regression "r2", "mae" and "rmse",
        averaged over the targets.
    """
    if _are_images(model, data):
        _refuse("images", target=target, **reading)
        return images.evaluate_images(model, data)
    return tables.evaluate_table(model, tables.read_for(model, data, reading), target)


@entry_point
def predict(model: Model, data: Any, *, copy: Columns = None, **reading: Any) -> dict[str, Any]:
    """Predict each row of a table, or the class of each image.

    Args:
        model: A model with one input and one output, such as `result.model`.
        data: A table; an image file, a folder or a list of them; or a data set, of which the test
            images are used.
        copy: A table's columns to put before the predictions, such as an identifier.
        **reading: Options of `read_table`, such as `missing=-200`. Only for a table.

    Returns:
        Columns by name: "prediction", for classes its "probability", and for image files each
        "file". Several targets each get "prediction_<name>", and "prediction" is the first.
    """
    if _are_images(model, data):
        _refuse("images", copy=copy, **reading)
        return images.predict_images(model, data)
    table = tables.read_for(model, data, reading)
    predicted = tables.predict_table(model, table)
    return tables.copied_columns(table, copy, predicted) | predicted


@entry_point
def inputs(model: Model, data: Any, **reading: Any) -> Any:
    """Return `data` as the `x` that the model's own methods take.

    Args:
        model: A model with one input and one output, such as `result.model`.
        data: A table; an image file, a folder or a list of them; or a data set, of which the test
            images are used.
        **reading: Options of `read_table`, such as `missing=-200`. Only for a table.
    """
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
