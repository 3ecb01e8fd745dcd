"""Training on, scoring and classifying a folder of images or a built-in data set."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from xpnet import datasets, layers
from xpnet._base.arguments import choose, integer
from xpnet.auto import image_models
from xpnet.auto.decisions import class_columns, for_each_class, probabilities_of
from xpnet.auto.result import Result
from xpnet.auto.scores import Scores, absent_class_notes, baseline_scores, class_scores, score_notes
from xpnet.backends import Backend, use_backend
from xpnet.data.images import ImageFolder, ImagePreprocessing
from xpnet.data.images.folder import shrunk
from xpnet.data.images.listing import class_name, has_classes, is_image, parts_of, top_of
from xpnet.data.images.rows import ImageRows
from xpnet.data.images.tones import FULL
from xpnet.data.labels import listed
from xpnet.data.lazy import Labelled
from xpnet.data.tables.options import option
from xpnet.errors import DataError, ShapeError
from xpnet.layers.internals import all_layers
from xpnet.models import Model
from xpnet.network.network import network_of

_LONGEST = 64  # Pixels a side, for a network that is trained from scratch.
_MOST_VALIDATED = 2000  # The most held-out images that are scored after every epoch.
_FEW = 5000


def is_images(data: Any) -> bool:
    """Tell a folder, an image file or a data set from a table."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(x, str | os.PathLike) and is_images(x) for x in data)
    if isinstance(data, str | os.PathLike):
        path = os.path.expanduser(data)
        return _is_dataset(data) or os.path.isdir(path) or is_image(path)
    return isinstance(data, ImageFolder | datasets.Dataset)


def train_images(
    data: Any,
    *,
    epochs: int | None,
    seed: int,
    backend: Backend,
    checkpoint: Path | None,
    pretrained: str | None,
    image_size: int | None,
    distributed: bool,
    verbose: int,
) -> Result:
    """Do what `xpnet.auto.train` does for images."""
    networks = image_models.PRETRAINED
    network = None if pretrained is None else choose(pretrained, networks, "pretrained network")
    wanted = None if image_size is None else integer(image_size, "image_size", 8)
    source, training, held = _parts(data, seed)
    if len(np.unique(training.y)) < 2:
        raise DataError(
            f"{source!r} has images of only one class. Put those of each class in a folder of its "
            "name, such as photos/cat and photos/dog."
        )
    *size, channels = training.x.shape[1:]
    tones = training.x.tones._asdict() if isinstance(training.x, ImageRows) else {}
    if network:
        preprocessing = ImagePreprocessing(wanted or (128 if max(size) <= 128 else 224), **tones)
    else:
        preprocessing = ImagePreprocessing(wanted or shrunk(size, _LONGEST), channels, **tones)
    count, shape = len(training.y), "x".join(map(str, preprocessing.shape))
    if verbose:
        message = f"Training on {count:,} images at {shape}, with {len(held.y):,} more held out."
        print(message, file=sys.stderr, flush=True)
    training, held = _read(training, preprocessing, not distributed), _read(held, preprocessing)

    mirror = image_models.can_mirror(training)
    with use_backend(backend):
        if network:
            plan = image_models.fine_tuned(training, mirror, epochs, network)
        else:
            plan = image_models.from_scratch(training, mirror, epochs)
    model, classes = plan.model, np.asarray(training.classes)
    model.preprocessing = preprocessing
    validation = image_models.balanced_sample(held.y, min(_MOST_VALIDATED, count))
    with contextlib.redirect_stdout(sys.stderr):
        history = model.fit(
            training,
            epochs=plan.epochs,
            batch_size=plan.batch_size,
            validation_data=(image_models.pixels(held.x, validation), held.y[validation]),
            checkpoint=checkpoint,
            distributed=distributed,
            verbose=verbose,
        )

    changes = "shifted and mirrored at random" if mirror else "shifted at random, but not mirrored"
    notes = [f"Images are read at {shape}. In training they are {changes}."]
    if preprocessing.levels:
        black, white = preprocessing.levels
        notes.append(
            f"In images of more than 8 bits, {black} is read as black and {white} as white."
        )
    if not network and count < _FEW:
        better = option("pretrained", "resnet18")
        notes.append(f"With only {count:,} images to learn from, try {better}.")
    probabilities = probabilities_of(model, held.x)
    scores = class_scores(held.y, probabilities.argmax(axis=1), probabilities)
    baseline = baseline_scores(training.y, held.y)
    notes += absent_class_notes(classes.tolist(), held.y)
    notes += score_notes(scores, baseline, len(held.y), "images")
    return Result(
        model=model,
        tested=model,
        task="classification",
        history=history,
        scores=scores,
        baseline=baseline,
        held_x=held.x,
        held_y=classes[held.y],
        training_rows=count,
        source=source,
        notes=tuple(notes),
    )


def evaluate_images(model: Model, data: Any) -> Scores:
    """Score a folder of classes, or the test images of a data set or a divided folder."""
    preprocessing = _preprocessing_of(model)
    known = model.classes or list(range(network_of(model).signature().heads[0].class_count))
    if dataset := _dataset(data):
        names = dataset.classes if isinstance(known[0], str) else range(len(dataset.classes))
        data = Labelled(dataset.x_test, dataset.y_test, list(names))
    elif not isinstance(data, ImageFolder):
        data = ImageFolder(_to_score(data), classes=known, levels=preprocessing.levels or FULL)
    texts = np.vectorize(class_name, [object])
    truth = texts(data.classes)[data.y]
    if unknown := sorted(set(truth) - set(texts(known))):
        raise DataError(
            f"The images' classes {listed(unknown)} are not the model's {listed(known)}."
        )
    probabilities = probabilities_of(model, preprocessing.numbers(data.x))
    places = {name: place for place, name in enumerate(texts(known))}
    return class_scores(np.vectorize(places.get)(truth), probabilities.argmax(1), probabilities)


def predict_images(model: Model, data: Any) -> dict[str, Any]:
    """Classify image files, every image in a folder, or a data set's test images."""
    x = image_inputs(model, data)
    columns = {} if _is_dataset(data) else {"file": np.array(x.sources)}
    probabilities = for_each_class(model.predict_proba(x))
    return columns | class_columns(probabilities, model.classes or range(probabilities.shape[1]))


def image_inputs(model: Model, data: Any) -> Any:
    """Return the pixels of the images that `predict_images` classifies."""
    preprocessing = _preprocessing_of(model)
    if dataset := _dataset(data):
        return preprocessing.numbers(dataset.x_test)
    return preprocessing.numbers(data.x if isinstance(data, ImageFolder) else data)


def _is_dataset(data: Any) -> bool:
    """A data set's name gives way to a folder of classes that is called the same."""
    if isinstance(data, str) and data in datasets.names():
        return not (os.path.isdir(data) and has_classes(data))
    return isinstance(data, datasets.Dataset)


def _dataset(data: Any) -> datasets.Dataset | None:
    if not _is_dataset(data):
        return None
    return data if isinstance(data, datasets.Dataset) else datasets.load(data)


def _parts(data: Any, seed: int) -> tuple[str, Labelled, Labelled]:
    """Return the data's name, the images to train on, and those to hold out."""
    if found := _dataset(data):
        training = Labelled(found.x_train, found.y_train, found.classes)
        return found.name, training, Labelled(found.x_test, found.y_test, found.classes)
    if isinstance(data, ImageFolder):
        return data.root, *data.split(seed=seed)
    return str(data), *ImageFolder.train_test(_folder(data), seed=seed)


def _folder(data: Any) -> str:
    if isinstance(data, list | tuple) or is_image(os.fspath(data)):
        raise DataError("Single images have no classes. Pass a folder with a subfolder for each.")
    return str(os.fspath(data))


def _to_score(data: Any) -> str:
    parts = parts_of(top_of(root := _folder(data)))
    held = (parts[p] for p in ("test", "validation") if p in parts and has_classes(parts[p]))
    return next(held, root)


def _read(part: Labelled, preprocessing: ImagePreprocessing, now: bool = True) -> Labelled:
    """Decode now what fits in memory, so that a damaged file is found before any training."""
    if isinstance(x := preprocessing.numbers(part.x), ImageRows) and now:
        x.load()
    return Labelled(x, part.y, part.classes)


def _preprocessing_of(model: Model) -> ImagePreprocessing:
    """Return the model's own way to read images, or else one that fits its input."""
    if isinstance(model.preprocessing, ImagePreprocessing):
        return model.preprocessing
    row: Any = model.inputs[0].shape[1:]
    if len(model.inputs) + len(model.outputs) > 2 or None in row or row[2:] not in ((1,), (3,)):
        raise ShapeError(
            f"{model!r} takes {model.input_shape}. For images it needs one output, and one input "
            "of shape (height, width, 1 or 3)."
        )
    scaling = layers.Rescaling | layers.Normalization
    if not any(isinstance(layer, scaling) for layer in all_layers(model)):
        raise DataError(
            f"{model!r} has no Rescaling layer, so it may not expect pixels from 0 to 255. Put the "
            "scaling that it was trained with into such a layer. If it had none, set "
            f"model.preprocessing = xpnet.data.ImagePreprocessing({row[:2]}, {row[2]})."
        )
    return ImagePreprocessing(row[:2], row[2])
