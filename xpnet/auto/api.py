"""The public functions of `xpnet.auto`, which hand their work to `tables` or `images`."""

import os
import re
from pathlib import Path
from typing import Any

from xpnet import random
from xpnet._base.arguments import choose, flag, integer
from xpnet._base.tracebacks import entry_point
from xpnet.auto import images, tables
from xpnet.auto.decisions import ClassWeight, ThresholdLike
from xpnet.auto.result import Result, Task
from xpnet.auto.scores import Scores
from xpnet.backends import BackendLike, get_backend
from xpnet.data.encoding import TableEncoder
from xpnet.data.encoding.encoder import Columns
from xpnet.data.tables import Table, read_table
from xpnet.distributed.strategy import fitting, strategy_for
from xpnet.models import Model
from xpnet.training.progress import verbosity

_BYTES = {"": 1, "k": 1000, "m": 1000**2, "ki": 1024, "mi": 1024**2}


@entry_point
def train(
    data: Any,
    target: Columns = None,
    *,
    task: Task | None = None,
    ignore: Columns = None,
    keep: Columns = None,
    split: str | int | None = None,
    class_weight: ClassWeight = None,
    threshold: ThresholdLike = None,
    max_size: int | str | None = None,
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
        keep: Columns to use although they look like identifiers, groups, names or a copy of the
            target.
        split: How a table's rows are held out and validated: "random", "time", or a column of
            groups or of dates. By default, by time if the rows are in date order.
        class_weight: "balanced", or a dict of weights by class, in which any other class has 1.
        threshold: The probability from which the second of two classes is the answer, or
            `{class: probability}`. The model remembers it for `predict` and `evaluate`.
        max_size: The most that a table's model may take as C: bytes, or text such as "16KB".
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
    for_tables: dict[str, Any] = {
        "ignore": ignore,
        "keep": keep,
        "split": split,
        "class_weight": class_weight,
        "threshold": threshold,
    }
    if images.is_images(data):
        regression = task if task == "regression" else None
        _refuse(
            "images", target=target, task=regression, max_size=max_size, **for_tables, **reading
        )
        with fitting(ranks, distributed), random.seeded(seed):
            return images.train_images(data, pretrained=pretrained, image_size=image_size, **common)
    _refuse("a table", pretrained=pretrained, image_size=image_size)
    max_bytes = None if max_size is None else _bytes_in(max_size)
    with fitting(ranks, distributed), random.seeded(seed):
        table = data if isinstance(data, Table) and not reading else read_table(data, **reading)
        for_tables |= {"index": getattr(data, "index", None), "task": task, "max_bytes": max_bytes}
        return tables.train_table(table, target, refit=refit, **for_tables, **common)


@entry_point
def evaluate(
    model: Model,
    data: Any,
    target: Columns = None,
    *,
    threshold: ThresholdLike = None,
    **reading: Any,
) -> Scores:
    """Score a model on labelled data. Rows that lack a target are left out with a warning.

    Args:
        model: A model with one input and one output, such as `result.model`.
        data: A table, a folder of classes or a data set, as for `train`. Of a data set or a divided
            folder, only the test images are scored.
        target: A table's target columns. A model from `train` knows them.
        threshold: The probability from which the second of two classes is the answer, or
            `{class: probability}`. By default the model's own, or else the likeliest class.
        **reading: Options of `read_table`, such as `missing=-200`. Only for a table.

    Returns:
        A dict with "accuracy", "balanced_accuracy" and "auc" for classes, and for a regression
        "r2", "mae" and "rmse", averaged over the targets. It also has `intervals` and `by_target`.
    """
    if _are_images(model, data):
        _refuse("images", target=target, threshold=threshold, **reading)
        return images.evaluate_images(model, data)
    return tables.evaluate_table(model, tables.read_for(model, data, reading), target, threshold)


@entry_point
def predict(
    model: Model,
    data: Any,
    *,
    copy: Columns = None,
    threshold: ThresholdLike = None,
    coverage: float | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Predict each row of a table, or the class of each image.

    Args:
        model: A model with one input and one output, such as `result.model`.
        data: A table; an image file, a folder or a list of them; or a data set, of which the test
            images are used.
        copy: A table's columns to put before the predictions, such as an identifier.
        threshold: The probability from which the second of two classes is the answer, or
            `{class: probability}`. By default the model's own, or else the likeliest class.
        coverage: The share of true values that a regression's intervals hold. By default 0.9.
        **reading: Options of `read_table`, such as `missing=-200`. Only for a table.

    Returns:
        Columns by name: "prediction", and for image files each "file". Classes add the answer's
        "probability" and each "probability_<class>", and a regression "lower" and "upper". Several
        targets each get "prediction_<name>", "lower_<name>" and "upper_<name>", and "prediction"
        is the first.
    """
    if _are_images(model, data):
        _refuse("images", copy=copy, threshold=threshold, coverage=coverage, **reading)
        return images.predict_images(model, data)
    table = tables.read_for(model, data, reading)
    predicted = tables.without_answers(
        tables.predict_table(model, table, threshold, coverage), table
    )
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


def _bytes_in(size: int | str) -> int:
    if not isinstance(size, str):
        return integer(size, "max_size")
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([km]i?|)b?", size.strip().lower())
    if not found or (count := int(float(found[1]) * _BYTES[found[2]])) < 1:
        raise ValueError(f"The size limit must be like 16KB, 16KiB, 1.5MB or 16000, not {size!r}.")
    return count


def _are_images(model: Model, data: Any) -> bool:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, such as result.model, not {model!r}.")
    return not isinstance(model.preprocessing, TableEncoder) and images.is_images(data)


def _refuse(kind: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value not in ((), []):
            raise ValueError(f"{name}={value!r} does not apply to {kind}. Leave it out.")
