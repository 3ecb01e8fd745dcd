"""Setting a model's answers beside the truth, for reports and plots."""

from typing import Any, NamedTuple

import numpy as np

from xpnet._base.arguments import choose
from xpnet.backends import to_numpy
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data import arrays, labels
from xpnet.data.lazy import Labelled
from xpnet.data.weights import as_weights
from xpnet.errors import DataError, ShapeError
from xpnet.graph.attached import spread
from xpnet.graph.tracing import leaves
from xpnet.layers.stateful import states_kept
from xpnet.losses import Hinge
from xpnet.measures.base import lacks_one_class
from xpnet.measures.pairing import same_but_for_last_axis
from xpnet.measures.tallies import Host
from xpnet.network import inputs
from xpnet.network.network import Network
from xpnet.network.predict import Wanted, predict, predict_classes


class Mistake(NamedTuple):
    """One row that a model gets wrong."""

    row: int
    truth: Any
    answer: Any
    confidence: float | None
    """The probability that a classifier gave its answer; for a hinge loss, its margin's sigmoid."""
    target: int
    """Which of a regression's values is furthest off."""
    inputs: Host
    """The row of the first input, as numbers: for a path, the image's pixels."""

    def __repr__(self) -> str:
        sure = "" if self.confidence is None else f", with confidence {self.confidence:.3f}"
        return f"<Row {self.row}: {self.truth!r} taken for {self.answer!r}{sure}>"


class ComparedLabels(NamedTuple):
    """Each row's true and predicted labels, and all classes."""

    truth: Any
    answers: Any
    classes: list[Any]


def is_regression(network: Network, x: Any, output: str | None = None) -> bool:
    """Tell whether an output's mistakes are distances, and not wrong classes."""
    index = _output_index(network, x, output)
    head = network.signature().heads[index]
    return not (head.classes or head.link) and (head.loss is None or head.is_regression)


def compare_values(
    network: Network, x: Any, y: Any, output: str | None = None
) -> tuple[Host, Host]:
    """Return a regression's true and predicted values, each as `(rows, targets)`."""
    index, (x, y) = _output_index(network, x, output), _unpacked(x, y)
    truth = to_numpy(arrays.as_numbers(arrays.as_array(y, "y"), "y"))
    arrays.check_fits(truth, "y")
    answers = to_numpy(_predicted(network, "outputs", x)[index])
    if len(truth) != len(answers) or truth.size != answers.size:
        raise ShapeError(f"y has shape {truth.shape}, but the predictions {answers.shape}.")
    return truth.reshape(len(truth), -1).astype(float), answers.reshape(len(truth), -1)


def compare_classes(network: Network, x: Any, y: Any, output: str | None = None) -> ComparedLabels:
    """Return each row's one true and one predicted class."""
    compared, multi_label = compare_labels(network, x, y, output, prefer_one=True)
    if multi_label:
        raise DataError(
            "This needs one class a row, but y marks several, or none. Use classification_report."
        )
    return compared


def compare_labels(
    network: Network, x: Any, y: Any, output: str | None, prefer_one: bool = False
) -> tuple[ComparedLabels, bool]:
    """Return the true and the predicted labels, and whether a row can have several.

    Sigmoid units with one-hot targets can be read either way, which `prefer_one` decides.
    """
    x, y = _unpacked(x, y)
    columns, y = inputs.columns_of(network, x), to_numpy(arrays.as_array(y, "y"))
    count, index = arrays.count_rows({"x": columns[0], "y": y}), _output_index(network, x, output)
    head = network.signature(columns).heads[index]
    classes = list(head.classes or range(head.class_count))

    if head.units > 1 and y.shape == (count, *head.shape):
        arrays.check_fits(y := arrays.as_numbers(y, "y"), "y")
        several = arrays.find(y, lacks_one_class) is not None
        if several or (head.loss_link == "sigmoid" and not prefer_one):
            flags = _classes(network, x, multi_label=True)[index]
            return ComparedLabels(y > 0.5, flags, classes), True
        truth = y.argmax(axis=-1)
    else:
        signs = isinstance(head.loss, Hinge) and classes == [0, 1] and not labels.is_text(y)
        truth = labels.to_indices(
            np.where(y == -1, 0, y) if signs else y, classes, len(classes), "y"
        )
    found = _classes(network, x, multi_label=False)[index]
    if not same_but_for_last_axis(truth.shape, found.shape):
        raise ShapeError(
            f"y has shape {y.shape}, but the predicted classes have {tuple(found.shape)}."
        )
    return ComparedLabels(np.asarray(classes)[truth], found, classes), False


def without_padding(
    network: Network, x: Any, output: str | None, compared: ComparedLabels, sample_weight: Any
) -> tuple[ComparedLabels, Any]:
    """Return the labels and the weights of the steps that the output's mask keeps."""
    if (mask := _mask(network, x, output)) is None:
        return compared, sample_weight
    truth, answers = (to_numpy(each) for each in compared[:2])
    if sample_weight is not None:
        weights = as_weights(sample_weight, (*mask.shape, 1))
        sample_weight = np.broadcast_to(spread(weights, mask), mask.shape)[mask]
    return ComparedLabels(truth[mask], answers[mask], compared.classes), sample_weight


def worst_mistakes(
    network: Network, x: Any, y: Any, count: int, output: str | None
) -> list[Mistake]:
    """Return the wrong answers that the model is surest of, or a regression's furthest off."""
    index, (x, y) = _output_index(network, x, output), _unpacked(x, y)
    if regression := is_regression(network, x, output):
        truth, answers = compare_values(network, x, y, output)
        if (mask := _mask(network, x, output)) is not None:
            kept = np.repeat(mask, truth.size // mask.size).reshape(truth.shape)
            answers = np.where(kept, answers, truth)
        targets = np.abs(answers - truth).argmax(axis=1)
        truth, answers = (each[np.arange(len(each)), targets] for each in (truth, answers))
        sizes = np.abs(answers - truth)
    else:
        truth, answers = (to_numpy(each) for each in compare_classes(network, x, y, output)[:2])
        if truth.size != len(truth):
            raise ShapeError(f"worst_mistakes needs one class a row, not shape {truth.shape}.")
        truth, answers, targets = truth.ravel(), answers.ravel(), np.zeros(len(truth), int)
        found = _predicted(network, "confidences", x)[index]
        found = to_numpy(found).reshape(len(truth), -1)
        sizes = found.max(axis=1) if found.shape[1] > 1 else 0.5 + np.abs(found[:, 0] - 0.5)
        if network.learned.threshold:  # The answer need not be the likeliest class.
            chosen = to_numpy(_predicted(network, "one class", x)[index])
            sizes = found[np.arange(len(found)), chosen]
    wrong = np.flatnonzero(truth != answers)
    rows = wrong[np.argsort(-sizes[wrong], kind="stable")[:count]]
    if not len(rows):
        return []
    sure = [None] * len(rows) if regression else sizes[rows].tolist()
    first = to_numpy(arrays.take(inputs.columns_of(network, x)[0], rows))
    labelled = (each.tolist() for each in (rows, truth[rows], answers[rows]))
    return list(map(Mistake, *labelled, sure, targets[rows].tolist(), first))


def _mask(network: Network, x: Any, output: str | None) -> Any:
    columns = inputs.columns_of(network, x := x.x if isinstance(x, Labelled) else x)
    return inputs.output_masks(network, columns).get(_output_index(network, x, output))


def _output_index(network: Network, x: Any, name: str | None) -> int:
    if network.wiring is None:
        inputs.columns_of(network, x)
    names = network.wired().outputs.names
    if name is None and len(names) > 1:
        raise ValueError(f"The model has the outputs {names}. Choose one with output=.")
    return choose(name or names[0], {each: i for i, each in enumerate(names)}, "output")


def _unpacked(x: Any, y: Any) -> tuple[Any, Any]:
    """Take a `Labelled` apart, with its classes' names in place of their indices."""
    if not isinstance(x, Labelled):
        return x, y
    if y is not None:
        raise DataError("x has its own labels, so leave y out.")
    return x.x, x.y if x.classes is None else np.asarray(off_the_gpu(x.classes))[off_the_gpu(x.y)]


def _predicted(network: Network, wanted: Wanted, x: Any) -> list[Any]:
    with states_kept(network.layer):
        return leaves(predict(network, wanted, x, None))


def _classes(network: Network, x: Any, multi_label: bool) -> list[Any]:
    with states_kept(network.layer):
        return predict_classes(network, x, None, multi_label)
