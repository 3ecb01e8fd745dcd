"""Checking data for a model's own step, which takes any arrangement of arrays as it is given."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array, dtype_of, to_numpy
from xpnet.data import arrays, labels
from xpnet.data.frames import header_of
from xpnet.data.lazy import Labelled
from xpnet.data.weights import as_weights, balanced, class_weights
from xpnet.errors import DataError
from xpnet.graph.tracing import leaves
from xpnet.layers.internals import all_layers
from xpnet.layers.stateful import fixed_batch
from xpnet.network import inputs
from xpnet.network.network import Network
from xpnet.training.samples import Layout, Samples

Classes = Sequence[Any] | None
_TITLES = ("x", "y", "sample_weight")


def check(
    network: Network, data: Any, classes: Classes, prefix: str, for_training: bool
) -> tuple[Samples, Classes]:
    """Return the arrays in `data`, with indices in place of class labels, and those classes."""
    parts = list(data) if (several := isinstance(data, tuple | list)) else [data]
    if isinstance(given := parts[0], Labelled):
        if parts[1:] and parts[1] is not None:
            raise DataError(f"{prefix}x has its own labels, so leave {prefix}y out.")
        y, classes = given.y, classes or given.classes
        if given.classes is not None and list(given.classes) != list(classes or ()):
            y = np.asarray(given.classes)[to_numpy(y)]
        elif given.classes is not None:
            y, classes = to_numpy(y), [str(name) for name in given.classes]
        parts, several = [given.x, y, *parts[2:]], True
    titles = [prefix + (_TITLES[n] if n < 3 else f"item {n}") for n in range(len(parts))]
    columns: dict[str, Array] = {}

    def keep(value: Any, what: str, finite: bool) -> Any:
        """Return the same arrangement, with the dtype that the step is to see of each array."""
        if isinstance(value, Mapping):
            return {k: keep(v, f"{what}[{k!r}]", finite) for k, v in value.items()}
        if isinstance(value, tuple | list) and any(getattr(x, "ndim", 0) for x in leaves(value)):
            items = [keep(v, f"{what}[{n}]", finite) for n, v in enumerate(value)]
            return tuple(items) if isinstance(value, tuple) else items
        if value is None and what != titles[0]:
            return None
        array = arrays.as_array(value, what)
        columns[what] = column = arrays.as_inputs(array, what)
        if finite:
            arrays.check_fits(column, what)
        if dtype_of(array).kind == "b":
            return "bool"
        return "float32" if dtype_of(column).kind == "f" else dtype_of(column).name

    template = [keep(_inputs(network, parts[0], titles[0]), titles[0], not network.accepts_nan)]
    if len(parts) > 1:
        parts[1], classes = _targets(parts[1], classes, titles[1], for_training)
    template += [keep(part, what, False) for part, what in zip(parts[1:], titles[1:], strict=True)]
    arrays.count_rows(columns)
    samples = inputs.placed(list(columns.values()), network.backend)
    samples = samples.fixed(fixed_batch(all_layers(network.layer)))
    layout = Layout.of(tuple(template) if several else template[0])
    return dataclasses.replace(samples, layout=layout), classes


def _inputs(network: Network, x: Any, what: str) -> Any:
    """Do the host's part of any preprocessing, and match data frames by name."""
    x = inputs.preprocessed(network, x, what)
    if network.wiring is None or network.preprocessing is not None:
        return x
    if header_of(x) and len(network.wiring.inputs.names) == 1:
        (x,) = inputs.in_order(network, x, network.learned.headers, what).values()
    return x


def _targets(y: Any, classes: Classes, what: str, for_training: bool) -> tuple[Any, Classes]:
    """Turn class labels into indices, in the shape that they have."""
    if y is None or isinstance(y, Mapping | tuple):
        return y, classes
    if isinstance(y, list) and any(getattr(part, "ndim", 0) for part in leaves(y)):
        return y, classes
    y = arrays.as_array(y, what)
    if labels.is_text(y):
        if classes is None and for_training:
            classes = np.unique(labels.as_text(y, what)).tolist()
    elif classes is None or isinstance(classes[0], str) or y.shape[1:] not in ((), (1,)):
        return y, classes
    return labels.to_indices(y, classes, len(classes or ()), what), classes


def _one_target(samples: Samples) -> int | None:
    """Return the place of y among the columns, if it is one array."""
    template = samples.layout and samples.layout.template
    if isinstance(template, tuple) and template[1:] and isinstance(template[1], str):
        return sum(leaf is not None for leaf in leaves(template[0]))
    return None


def weighted(samples: Samples, by_class: Any, classes: Classes) -> Samples:
    """Return the samples with each row's class weight in its sample weight."""
    if by_class is None:
        return samples
    assert samples.layout is not None
    place, template = _one_target(samples), samples.layout.template
    if place is None or len(samples.columns) > place + 2 or samples.columns[place].ndim > 2:
        raise DataError("class_weight needs y to be one array, with a class for each row.")
    y = to_numpy(samples.columns[place]).reshape(samples.columns[0].shape[0], -1)
    y = y[:, 0] if y.shape[1] == 1 else y.argmax(axis=1)
    keys = by_class if isinstance(by_class, Mapping) else ()
    highest = max([y.max(), *(key for key in keys if isinstance(key, int | np.integer))])
    count = len(classes) if classes else int(highest) + 1
    indices, given = labels.to_indices(y, None, count, "y"), samples.columns[place + 1 :]
    weights = as_weights(given[0], (len(y), 1)) if given else np.ones(len(y), np.float32)
    if isinstance(by_class, str) and by_class == "balanced":
        table = balanced(indices[samples.rows], weights[samples.rows], count).astype(np.float32)
    else:
        table = class_weights(by_class, classes, count)
    columns = [*samples.columns[: place + 1], table[indices] * weights]
    layout = Layout.of((*template[:2], "float32"))
    return dataclasses.replace(samples, columns=columns, layout=layout)


def strata(samples: Samples) -> Any:
    """Return each row's class, if y is one integer for each row, and those repeat."""
    if (place := _one_target(samples)) is None:
        return None
    if dtype_of(y := samples.columns[place]).kind == "f" or y.shape[1:] not in ((), (1,)):
        return None
    found, indices = np.unique(to_numpy(y).reshape(-1), return_inverse=True)
    return indices if 2 * len(found) <= len(indices) else None


def learn_from(network: Network, x: Any, classes: Classes) -> None:
    """Keep the names of the columns, and of the classes if the model has a unit for each."""
    learned = network.learned
    if (classes is None or learned.classes is not None) and not header_of(x):
        return
    if not network.is_called:
        return
    wiring = network.wired()
    if not learned.headers and header_of(x) and len(wiring.inputs.names) == 1:
        learned.headers = inputs.headers_in(network, x)
    units = [max(2, symbol.shape[-1] or 0) for symbol in wiring.outputs.symbols if symbol.ndim]
    if classes is not None and learned.classes is None and units == [len(classes)]:
        learned.classes = labels.as_classes(classes)
