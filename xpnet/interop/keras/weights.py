"""Finding each layer's weights in a file."""

import collections
import operator
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpnet.errors import ModelFileError
from xpnet.interop.keras.converters import floored
from xpnet.interop.keras.files import KerasFile, listed
from xpnet.interop.keras.parts import Part
from xpnet.interop.keras.vocabularies import IDF
from xpnet.layers import (
    RNN,
    Bidirectional,
    Layer,
    MultiHeadAttention,
    Normalization,
    SpectralNormalization,
    StackedRNNCells,
)
from xpnet.layers.internals import internals

Found: TypeAlias = Iterator[tuple[Layer, list[Any]]]


def load_weights(model: Part, file: KerasFile) -> None:
    if file.legacy is None:
        found = _by_class(model, _tree(file.datasets), set())
    else:
        found = _by_name(model, file.legacy)
    _assign(found)


def load_in_order(layers: Sequence[Layer], root: Any) -> None:
    """Give the layers that have weights those of an `.h5` group, whatever their names there."""
    groups = (root[name] for name in listed(root, "layer_names"))
    stored = [[group[name] for name in listed(group, "weight_names")] for group in groups]
    stored, owners = list(filter(None, stored)), [layer for layer in layers if layer.weights]
    if len(stored) != len(owners):
        raise ModelFileError(
            f"it has weights for {len(stored)} layers, not {len(owners)}. Is it for this network, "
            "and this include_top?"
        )
    _assign(zip(owners, stored, strict=True))


def _assign(found: Found) -> None:
    for layer, datasets in found:
        if isinstance(layer, SpectralNormalization):  # Its own vector comes last in the file.
            datasets = [*datasets[-1:], *datasets[:-1]]
        shapes, wanted = [d.shape for d in datasets], [weight.shape for weight in layer.weights]
        if shapes != wanted:
            raise ModelFileError(f"{layer.name!r} needs weights of shapes {wanted}, not {shapes}.")
        if any(d.dtype.kind not in "fiu" or not d.id.get_storage_size() for d in datasets):
            raise ModelFileError(f"it is damaged: a weight of {layer.name!r} holds no numbers.")
        arrays = [np.asarray(dataset[()]) for dataset in datasets]
        if isinstance(layer, Normalization):  # A count of 0 would mean that it is not adapted.
            arrays[1:] = floored(arrays[1].astype(float)), np.maximum(arrays[2], 1)
        layer.set_weights(arrays)


def _tree(datasets: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for path, dataset in datasets.items():
        if path.endswith(IDF):  # It belongs to a vocabulary.
            continue
        *groups, name = path.split("/")
        tree = root
        for group in groups:
            tree = tree.setdefault(group, {})
        tree[name] = dataset
    return root


def _by_class(model: Part, tree: dict[str, Any], seen: set[Part]) -> Found:
    """Search a `.keras` file, whose groups are named after classes: dense, dense_1, ...

    The numbers rise with the layers, but Keras 2.12 and 2.13 skip some.
    """
    stored = tree.get("layers") or tree.get("_layer_checkpoint_dependencies", {})
    if model.kind == "TimeDistributed":
        stored = {model.children[0][0].kind.lower(): tree["layer"]}
    queues = {stem: iter(groups) for stem, groups in _by_stem(stored).items()}
    for child, _ in model.children:
        if any(part not in seen for part, _ in child.weighted()):
            group = next(queues.get(child.kind.lower(), iter(())), None)
            if group is None:
                raise ModelFileError(f"it is damaged: it has no weights for {child.name!r}.")
            if child.converted:
                seen.add(child)
                datasets = _of_cells(child.converted.layer, group)
                if isinstance(child.converted.layer, SpectralNormalization):
                    datasets = [*_variables(group["layer"]), datasets[-1]]
                if isinstance(child.converted.layer, MultiHeadAttention):
                    datasets = _of_projections(group)
                yield child.converted.layer, datasets
            else:
                yield from _by_class(child, group, seen)
    if spare := [stem for stem, queue in queues.items() if next(queue, None)]:
        raise ModelFileError(f"it has weights for a {spare[0]!r} layer that it does not describe.")


def _variables(group: dict[str, Any]) -> list[Any]:
    found = group.get("vars", {})
    return [found[key] for key in sorted(found, key=int)]


def _of_cells(layer: Layer, group: dict[str, Any]) -> list[Any]:
    """List a recurrent layer's weights. Those of stacked cells are named after their classes."""
    if isinstance(layer, Bidirectional):
        inner = [(getattr(layer, key), group[key]) for key in ("forward_layer", "backward_layer")]
    elif isinstance(layer, RNN):
        inner = [(layer.cell, group["cell"])]
    elif isinstance(layer, StackedRNNCells):
        queues = _by_stem(group["cells"])
        inner = [(cell, queues[type(cell).__name__.lower()].pop(0)) for cell in layer.cells]
    else:
        return _variables(group)
    return [dataset for pair in inner for dataset in _of_cells(*pair)]


def _by_stem(stored: dict[str, Any]) -> dict[str, list[Any]]:
    """Sort groups such as dense, dense_1 and conv2d by their class, and then by their number."""
    groups = collections.defaultdict(list)
    for name, group in stored.items():
        stem, number = re.split(r"_(?=\d+$)", name) if re.search(r"_\d+$", name) else (name, "0")
        groups[stem.replace("_", "")].append((int(number), group))
    by_number = operator.itemgetter(0)
    return {stem: [g for _, g in sorted(found, key=by_number)] for stem, found in groups.items()}


def _of_projections(group: dict[str, Any]) -> list[Any]:
    """List an attention layer's weights. Some versions begin its groups' names with "_"."""
    inner = {name.strip("_"): each for name, each in group.items()}
    names = (f"{role}_dense" for role in ("query", "key", "gate", "value", "output"))
    return [dataset for name in names if name in inner for dataset in _variables(inner[name])]


def _by_name(model: Part, root: Any) -> Found:
    """Search an `.h5` file, which has a group for each layer of the outermost model."""
    for child, _ in model.children:
        if not any(child.weighted()):
            continue
        if child.name not in root:
            raise ModelFileError(f"it is damaged: it has no weights for {child.name!r}.")
        group = root[child.name]
        datasets = {name: group[name] for name in listed(group, "weight_names")}
        if child.converted:
            yield child.converted.layer, list(datasets.values())
        else:
            yield from _nested(child, datasets)


def _nested(model: Part, datasets: dict[str, Any]) -> Found:
    """Share out a nested model's weights, which are listed together, the trainable ones first."""
    scopes = collections.defaultdict(list)
    owners = dict(model.weighted())
    holders = {part.name for part, layer in owners.items() if internals(layer).sublayers()}
    for name, dataset in datasets.items():
        steps = name.split("/")[:-1]  # Those below a layer that holds others do not count.
        depth = max((n for n, step in enumerate(steps, 1) if step in holders), default=None)
        scopes["/".join(steps[:depth])].append(dataset)
    named = [[s for s in scopes if f"/{s}".endswith(f"/{part.name}")] for part in owners]
    if len(scopes) == len(owners) and all(len(found) == 1 for found in named):
        yield from zip(owners.values(), (scopes[found[0]] for found in named), strict=True)
        return
    # Names repeat at different depths, or TensorFlow has numbered them.
    order = sorted(owners, key=lambda part: not owners[part].trainable_weights)
    pairs = list(zip(order, scopes, strict=False))
    if len(scopes) != len(owners) or any(part.name not in scope for part, scope in pairs):
        raise ModelFileError(
            f"the weights of the nested model {model.name!r} cannot be matched with its layers. "
            "In Keras, save it as a .keras file."
        )
    yield from ((owners[part], scopes[scope]) for part, scope in pairs)
