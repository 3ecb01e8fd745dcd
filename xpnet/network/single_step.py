"""`train_on_batch`, which a loop calls on the same kind of batch again and again.

The first batch of a kind gets every check. A note in the model's cache then says what is left to
check in the next ones: only their values.
"""

import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from xpnet.backends.gpu import CupyBackend
from xpnet.callbacks import Logs
from xpnet.data import arrays
from xpnet.graph.nodes import DType
from xpnet.graph.primitives import Shape
from xpnet.graph.program import Rows
from xpnet.graph.tracing import leaves
from xpnet.network import examples, inputs
from xpnet.network.augmenting import read_augmented
from xpnet.network.moved_inputs import refuse_moved_inputs
from xpnet.network.network import Network, Signature
from xpnet.objectives import targets
from xpnet.objectives.head import OutputHead
from xpnet.objectives.objective import OutputObjective
from xpnet.training.device_checks import BatchCheck, ColumnCheck, can_encode, target_check
from xpnet.training.samples import Samples


class _HostNote(NamedTuple):
    """What is left to do for one kind of NumPy batch."""

    dtype: DType
    rows: Rows
    head: OutputHead
    objective: OutputObjective


class _DeviceNote(NamedTuple):
    """The same for one kind of batch on a GPU. Targets with a shape here are class indices."""

    signature: Signature
    index_shapes: list[Shape | None]


def train_on_batch(
    network: Network, x: Any, y: Any, by_sample: Any, by_class: Any, augmented: Any
) -> Logs:
    """Check a batch and take a step. On a GPU the step checks the values, to save a wait."""
    if network.takes_any_data:
        with examples.preparing_for(network, x):
            given = examples.RawData(x, y, by_sample, by_class)
            data = examples.check(network, given, for_training=True)
            network.trainer.step.prepare(data.samples, rows := len(data.samples.rows), True)
        examples.learn_from(network, data)
        (samples,) = data.samples.blocks(rows)
        return network.trainer.train_once(samples)
    weighted = by_sample is not None or by_class is not None
    raw = None if type(x) is np.ndarray or weighted else _on_the_gpu(network, x, y)
    if raw and (logs := _step_with_checks(network, raw)):
        return logs
    samples = _checked_on_the_host(network, x, y, by_sample, by_class, augmented)
    # The first batch of its kind takes that step too, so that only one has to be compiled.
    if raw and _note_checks(network, raw, samples) and (logs := _step_with_checks(network, raw)):
        return logs
    return network.trainer.train_once(samples)


def _checked_on_the_host(
    network: Network, x: Any, y: Any, by_sample: Any, by_class: Any, augmented: Any
) -> Samples:
    plain = type(x) is type(y) is np.ndarray and by_sample is None and by_class is None
    key = ("batch", x.shape, x.dtype, y.shape, y.dtype) if plain else None
    if key and (known := network.cache.recall(key)):
        arrays.check_fits(x, "x", known.dtype)
        return Samples([x, targets.encode(y, known.head, known.objective, "y")], known.rows)
    with network.unbuilt_on_error():
        data = examples.check_rows(network, examples.RawData(x, y, by_sample), for_training=True)
        refuse_moved_inputs(network, data.samples.columns, read_augmented(network, augmented))
        samples = examples.weighted(network, data.samples, data, by_sample, by_class)
    examples.learn_from(network, data)
    if samples.streamed:
        (samples,) = samples.blocks(len(samples.rows))
    if key and samples.columns[0] is x and len(samples.columns) == 2 and y.dtype.kind != "O":
        symbol, signature = network.raw_inputs()[0], network.signature([x])
        simple = network.preprocessing is None and inputs.is_checked(network, symbol)
        if simple and not (signature.takes_ids or network.learned.several_labels):
            (head,), (objective,) = signature.heads, network.objective.per_output
            note = _HostNote(symbol.dtype, samples.rows, head, objective)
            network.cache.remember(key, note, signature.assumptions)
    return samples


def _on_the_gpu(network: Network, x: Any, y: Any) -> Samples | None:
    """Return the batch as it came, if all of it is on this model's GPU and may be read so."""
    backend, wiring = network.backend, network.wiring
    if not isinstance(backend, CupyBackend) or network.preprocessing is not None:
        return None
    if wiring is None or wiring.inputs.has_text or not all(map(backend.owns, leaves((x, y)))):
        return None
    if network.trainer.step.keeps_state:  # A suspect batch would leave its mark on the metrics.
        return None
    columns = [*wiring.inputs.match(x, "x"), *wiring.outputs.match(y, "y")]
    rows, *others = {len(c) if backend.owns(c) and c.ndim else 0 for c in columns}
    return Samples(columns, np.arange(rows)) if rows and not others else None


def _kind_of(raw: Samples) -> Hashable:
    return "batch on the GPU", *raw.specs(len(raw.rows))


def _note_checks(network: Network, raw: Samples, checked: Samples) -> bool:
    """Note how `raw` became `checked`, if that is news and a step can do the same."""
    count = len(network.raw_inputs())
    signature = network.signature(raw.columns[:count])
    given, encoded = raw.columns[count:], checked.columns[count:]
    if (
        network.cache.recall(_kind_of(raw))
        or any(map(operator.is_not, raw.columns[:count], checked.columns))
        or not all(map(can_encode, given, encoded, signature.heads))
    ):
        return False
    shapes = [
        None if y is new else (-1, *new.shape[1:]) for y, new in zip(given, encoded, strict=True)
    ]
    network.cache.remember(_kind_of(raw), _DeviceNote(signature, shapes), signature.assumptions)
    return True


def _step_with_checks(network: Network, raw: Samples) -> Logs:
    """Train on a batch of a known kind, unless it is suspect. Then there are no logs."""
    if (known := network.cache.recall(_kind_of(raw))) is None:
        return {}
    (signature, index_shapes), trainer = known, network.trainer
    inputs.check_ready(signature)
    checks = [
        ColumnCheck(symbol.dtype if inputs.is_checked(network, symbol) else None)
        for symbol in network.raw_inputs()
    ]
    for head, objective, shape in zip(
        signature.heads, network.objective.per_output, index_shapes, strict=True
    ):
        several = network.learned.several_labels.get(head.name, False)
        checks.append(target_check(head, objective, shape, several))
    return trainer.train_once(raw, BatchCheck(tuple(checks)))
