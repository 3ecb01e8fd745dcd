"""Turning the x, y and weights of `fit` and `evaluate` into checked samples and loaders."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from xpnet._base.tracebacks import warn
from xpnet.backends import Array
from xpnet.callbacks import CallbackList, Logs
from xpnet.data import arrays, split_rows
from xpnet.data.batch_parts import pack_x_y_sample_weight
from xpnet.data.frames import by_name
from xpnet.data.lazy import Labelled, LazyRows
from xpnet.data.splitting import split_windows
from xpnet.data.streams import BatchSource, is_source
from xpnet.data.windows import in_time
from xpnet.errors import DataError
from xpnet.network import advice, inputs, own_data
from xpnet.network.learned import PixelScale, checked_classes
from xpnet.network.network import Network
from xpnet.objectives import targets, weighting
from xpnet.objectives.head import OutputHead
from xpnet.storage.state import assign_changed
from xpnet.training.loaders import ArrayLoader, Loader, SourceLoader
from xpnet.training.samples import Samples


class RawData(NamedTuple):
    """Data as the user gave it. `x` may instead be a `Labelled` or a source of batches."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    class_weight: Any = None
    whole: bool = False
    """Whether `x` is a source's whole batch, for a model that takes any data."""

    @property
    def batched(self) -> bool:
        return self.y is None and not self.whole and is_source(self.x, lists=True)


class Split(NamedTuple):
    """The share of the rows to validate on, and whether those are the last ones."""

    fraction: float
    tail: bool
    resumes_at_random: Callable[[], bool] = lambda: False
    """Tells whether the fit goes on from a checkpoint that did not split its rows by time."""


class CheckedData(NamedTuple):
    """All rows, or the first batch of a source, and what they show about each output."""

    x: Any
    samples: Samples
    heads: list[OutputHead]
    """With the classes that the targets have."""
    loader: SourceLoader | None = None
    labels: Sequence[Any] | None = None
    """Those of the classes, for a model that takes any data, and so has no `heads`."""
    by_time: str = ""
    """How the rows were split, if they are windows that overlap."""

    @property
    def classes(self) -> list[Sequence[Any] | None]:
        return [head.classes for head in self.heads] or [self.labels]


def validation_examples(network: Network, given: Any) -> RawData:
    """Read `validation_data`."""
    if isinstance(given, Labelled) or is_source(given, lists=True):
        return RawData(given)
    if network.takes_any_data and not isinstance(given, tuple | list):
        return RawData(given)
    if network.takes_any_data and len(given) == 1:
        return RawData(given[0])
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise ValueError(
            "validation_data must be a pair, (x, y), or (x, y, sample_weight), or batches of those."
        )
    return RawData(*given)


@contextlib.contextmanager
def preparing_for(network: Network, x: Any) -> Iterator[None]:
    """Take on the preprocessing that `x` brings, and undo it and any build on an error."""
    brought = getattr(x, "preprocessing", None) if isinstance(x, Labelled) else None
    adopts = brought is not None and network.preprocessing is None
    with network.undone_on_error(adopts or network.wiring is None):
        _get_ready(network)
        if adopts:
            inputs.check_preprocessing(network, brought)
            network.preprocessing = brought
        yield


def _get_ready(network: Network) -> None:
    """Choose the step, and bring the layers to one backend, as a call of the model would."""
    network.review_step()
    if network.takes_any_data:
        network.adopt(network.sublayers())
        network.home(None)


def loaders_for(
    network: Network,
    given: RawData,
    held: RawData | Split | None,
    batch_size: int | None,
    validation_batch_size: int | None,
    shuffle: bool,
    first_epoch: int,
    steps: int | None,
    validation_steps: int | None,
) -> tuple[CheckedData, list[Loader]]:
    """Check the data of a `fit`. Return it, a loader to train on, and any to validate on.

    The steps apply to arrays, whose rows they share out unless there is a batch size.
    """

    def training(samples: Samples) -> Loader:
        order = network.learned.shuffled if shuffle else None
        divided = -(-len(samples.rows) // steps) if steps else samples.natural_batch
        size = batch_size or samples.fixed_batch or divided
        titles = _titles(network, samples)
        return ArrayLoader(samples.resident(network.backend), size, titles, order, steps)

    def validation(samples: Samples) -> Loader:
        if validation_steps and (
            size := validation_batch_size or batch_size or samples.fixed_batch
        ):
            samples = dataclasses.replace(samples, rows=samples.rows[: validation_steps * size])
        natural = batch_size or samples.natural_batch
        samples = dataclasses.replace(samples, natural_batch=natural).resident(network.backend)
        return ArrayLoader(samples, validation_batch_size, _titles(network, samples, "validation "))

    if isinstance(held, Split):
        if given.batched:
            raise ValueError("validation_split cannot split batches. Pass validation_data.")
        data = check_rows(network, given, for_training=True)
        kept, rest, by_time = _split(network, data, held)
        rest = weighted(network, rest, data, given.sample_weight)
        kept = weighted(network, kept, data, given.sample_weight, given.class_weight)
        return data._replace(by_time=by_time), [training(kept), validation(rest)]
    data = check(network, given, for_training=True, epoch=first_epoch, repeated=True)
    loader = data.loader or training(data.samples)
    if held is None:
        return data, [loader]
    if data.loader:
        data.loader.source.make_way_for(held.x)
    other = check(network, held, data, repeated=True)
    if other.loader:
        other.loader.source.make_way_for(given.x)
    return data, [loader, other.loader or validation(other.samples)]


def score(
    network: Network,
    given: RawData,
    batch_size: int | None,
    hooks: CallbackList,
    one_batch: bool = False,
) -> Logs:
    """Check data, and return its scores. `one_batch` matters only to code that compares rows."""
    network.require_settings()
    with network.unbuilt_on_error():
        _get_ready(network)
        data = check(network, given)
        samples = data.samples.as_one_batch() if one_batch or data.loader else data.samples
        network.trainer.step.prepare(samples, samples.first_rows(batch_size), False)
    advice.check_same_scale(network.learned.pixel_scale, given.x, "x")
    if data.loader:
        with contextlib.closing(data.loader.once()) as blocks:
            return network.trainer.score(blocks, batch_size, hooks)
    return network.trainer.score([samples.resident(network.backend)], batch_size, hooks)


def check(
    network: Network,
    given: RawData,
    training: CheckedData | None = None,
    *,
    for_training: bool = False,
    epoch: int | None = None,
    repeated: bool = False,
) -> CheckedData:
    """Check and weigh data, which is for validation if there is `training` data.

    A source is read from `epoch` on, and must allow several passes if it is to be `repeated`.
    """
    prefix = "validation " if training else ""
    if not given.batched:
        data = check_rows(network, given, training, prefix, for_training=for_training)
        weights = given.sample_weight, given.class_weight
        return data._replace(samples=weighted(network, data.samples, data, *weights, prefix))
    if given.sample_weight is not None or isinstance(given.class_weight, str):
        raise ValueError(
            "With batches, class_weight must be a dict, and sample weights come with each "
            "batch, as (x, y, sample_weight)."
        )
    source = BatchSource(given.x, "validation_data" if training else "x", repeated=repeated)
    batch = _parts_of(network, source.peek(epoch), source.what)
    batch = batch._replace(class_weight=given.class_weight)
    first = check(network, batch, training, for_training=for_training)

    def prepare(batch: Any) -> Samples:
        raw = _parts_of(network, batch, source.what)
        data = check_rows(network, raw, training or first, prefix)
        if for_training:
            learn_from(network, data)  # Only a later batch may have a row with several labels.
        return weighted(network, data.samples, data, raw.sample_weight, given.class_weight, prefix)

    return first._replace(loader=SourceLoader(source, prepare, first.samples.as_one_batch(), epoch))


def _parts_of(network: Network, batch: Any, what: str) -> RawData:
    """Read one batch of a source."""
    if network.takes_any_data:
        return RawData(batch, whole=True)
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise DataError(
            f"Each batch of {what} must be a pair, (x, y), or (x, y, sample_weight), not a "
            f"{type(batch).__name__}. For arrays, pass x and y apart."
        )
    return RawData(*batch)


def check_rows(
    network: Network,
    raw: RawData,
    like: CheckedData | None = None,
    prefix: str = "",
    *,
    for_training: bool = False,
) -> CheckedData:
    """Check arrays and change nothing. Columns and classes are read as those of `like` are.

    Data `for_training` may bring new class names, and needs a model that is fit to train.
    """
    if network.takes_any_data:
        whole = raw.x if raw.whole else pack_x_y_sample_weight(raw.x, raw.y, raw.sample_weight)
        labels = like.labels if like else network.learned.classes
        labels = None if isinstance(labels, dict) else labels
        samples, labels = own_data.check(network, whole, labels, prefix, for_training)
        return CheckedData(raw.x, samples, [], labels=labels)
    x, y, names = raw.x, raw.y, None
    if isinstance(x, Labelled):
        if y is not None:
            raise DataError(f"{prefix}x has its own labels, so leave {prefix}y out.")
        x, y, names = x.x, x.y, x.classes
    if y is None:
        raise DataError(f"{prefix}y must be an array of targets, not None. Pass x and y apart.")
    if like is not None:
        x = inputs.in_order(network, x, inputs.headers_in(network, like.x), f"{prefix}x")
    columns = inputs.columns_of(network, x, f"{prefix}x")
    ports, per_output = network.wired().outputs, network.objective.per_output
    titles, signature = ports.titles(f"{prefix}y"), network.signature(columns)
    if for_training and signature.logits_in_training:
        raise ValueError(
            f"The output {signature.logits_in_training[0]!r} gives probabilities, but not in "
            "training, as with a Dropout after the last activation. Make that activation the last "
            "step."
        )
    heads = signature.heads
    if network.preprocessing and len(known := list(network.preprocessing.targets)) > 1:
        y = by_name(y, known, f"{prefix}y")
    given = list(map(_as_targets, ports.match(y, f"{prefix}y"), titles))
    arrays.count_rows({f"{prefix}x": columns[0], **dict(zip(titles, given, strict=True))})
    if like is not None:
        heads = list(map(OutputHead.with_classes, heads, like.classes))
    if names is not None and len(given) == 1:
        given[0], classes = targets.from_indices(given[0], names, heads[0], titles[0])
        heads = [heads[0].with_classes(classes)]
    weights = _by_output(network, raw.sample_weight, "sample_weight", prefix)
    if for_training:
        heads = [
            head if head.classes else head.with_classes(weighting.classes_in(column, head, *more))
            for column, head, *more in zip(given, heads, titles, weights, strict=True)
        ]
    encoded = map(weighting.encode_targets, given, heads, per_output, titles, weights)
    return CheckedData(
        x, inputs.placed([*columns, *encoded], network.backend).fixed(signature.fixed_batch), heads
    )


def weighted(
    network: Network,
    samples: Samples,
    data: CheckedData,
    by_sample: Any,
    by_class: Any = None,
    prefix: str = "",
) -> Samples:
    """Return `samples` of `data` with a column of weights for each output, if there are any."""
    if network.takes_any_data:  # Its sample weights are among the columns already.
        return own_data.weighted(samples, by_class, data.labels)
    if by_sample is None and by_class is None:
        return samples
    ports = network.wired().outputs
    given = [
        _by_output(network, weights, what, prefix)
        for weights, what in ((by_sample, "sample_weight"), (by_class, "class_weight"))
    ]
    titles = ports.titles(f"{prefix}sample_weight")
    masks = {}
    if any(isinstance(each, str) for each in given[1]):  # "balanced" must not count padding.
        masks = inputs.output_masks(network, samples.columns[: len(network.wired().inputs.names)])
    per_output = zip(_targets_in(network, samples), data.heads, *given, titles, strict=True)
    columns = [
        weighting.row_weights(y, head, of_rows, of_classes, samples.rows, title, masks.get(i))
        for i, (y, head, of_rows, of_classes, title) in enumerate(per_output)
    ]
    return dataclasses.replace(samples, columns=[*samples.columns, *columns])


def learn_from(network: Network, data: CheckedData) -> None:
    """Keep the names of the columns and classes, and the kind of labels, that training uses."""
    if network.takes_any_data:
        own_data.learn_from(network, data.x, data.labels)
        return
    learned = network.learned
    found = map(targets.has_several_labels, _targets_in(network, data.samples), data.heads)
    several_labels = {
        head.name: several or learned.several_labels.get(head.name, False)
        for head, several in zip(data.heads, found, strict=True)
        if several is not None
    }
    assign_changed(learned, {"several_labels": several_labels})
    if not learned.headers and any(headers := inputs.headers_in(network, data.x)):
        learned.headers = headers
    if data.classes != network.classes_by_output():
        named = {head.name: head.classes for head in data.heads if head.classes}
        learned.classes = checked_classes(named if len(data.heads) > 1 else data.classes[0])


def advise(network: Network, data: CheckedData, validation_x: Any) -> PixelScale:
    """Warn of likely mistakes in the scale of x and in the last layer. Return that scale."""
    if network.takes_any_data:
        return None
    for head in data.heads:
        advice.check_last_layer(head)
    plain = len(network.wired().inputs.names) == 1 and network.preprocessing is None
    scale = advice.pixel_scale(data.samples.columns[0]) if plain else None
    advice.check_first_layer(network, scale)
    advice.check_padding(network)
    advice.check_same_scale(scale, validation_x, "validation x")
    return scale


def _by_output(network: Network, weights: Any, what: str, prefix: str) -> list[Any]:
    """Return each output's part of the argument `what`, or `None`."""
    ports = network.wired().outputs
    return ports.by_name(weighting.by_output(weights, ports.names, what), prefix + what, None)


def _split(network: Network, data: CheckedData, split: Split) -> tuple[Samples, Samples, str]:
    """Hold rows out, keeping each class's share in the first output that has classes.

    The last result is `CheckedData.by_time`.
    """
    strata = None
    if network.takes_any_data and not split.tail:
        strata = own_data.strata(data.samples)
    elif not split.tail:
        columns, per_output = (
            _targets_in(network, data.samples),
            network.objective.per_output,
        )
        found = map(targets.strata, columns, data.heads, per_output)
        strata = next((each for each in found if each is not None), None)
    count, by_time = len(data.samples.rows), ""
    windows = None if split.tail else in_time(data.samples.columns)
    if windows and split.resumes_at_random():
        windows = None
        warn(
            "The rows are windows that overlap, but the run in the checkpoint split them at "
            "random. It goes on so, and its validation scores are too hopeful. To split them by "
            "time, start afresh in another folder."
        )
    if windows:
        kept, held = split_windows(*windows, split.fraction, strata)
        by_time = (
            f"by time: {len(kept):,} to train on, {len(held):,} to validate on, and "
            f"{count - len(kept) - len(held):,} left out between those"
        )
    else:  # No seed of the model's: one that reuses another's layers would validate on their rows.
        kept, held = split_rows(count, split.fraction, strata=strata, tail=split.tail)
    samples = data.samples.resident(network.backend)
    if (size := samples.fixed_batch) and len(kept) > size:  # Each held row must meet its state.
        cut = len(kept) // size * size
        kept, held = samples.rows[:cut], samples.rows[cut:]
    return dataclasses.replace(samples, rows=kept), dataclasses.replace(samples, rows=held), by_time


def _targets_in(network: Network, samples: Samples) -> Sequence[Array]:
    wiring = network.wired()
    return samples.columns[len(wiring.inputs.names) :][: len(wiring.outputs.names)]


def _titles(network: Network, samples: Samples, prefix: str = "") -> list[str]:
    """Name the columns of samples."""
    if network.takes_any_data:
        return [f"array {n} of the {prefix}data" for n in range(1, len(samples.columns) + 1)]
    entries, exits = network.wired().inputs, network.wired().outputs
    return [
        f"{prefix}{what}{f'[{index}]' if len(ports.names) > 1 else ''}"
        for ports, what in ((entries, "x"), (exits, "y"), (exits, "sample and class weights"))
        for index in range(len(ports.names))
    ]


def _as_targets(given: Any, what: str) -> Any:
    if isinstance(given, LazyRows):
        raise DataError(f"{what} must be an array, which may be memory-mapped, not a LazyRows.")
    return arrays.as_array(given, what)
