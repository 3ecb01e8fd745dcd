"""`from_onnx`."""

import collections
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from xpnet._base.arguments import flag, suggestion
from xpnet._base.tracebacks import entry_point, warn
from xpnet.backends import BackendLike, get_backend
from xpnet.data.labels import listed
from xpnet.errors import ModelFileError, ShapeError, XpnetError
from xpnet.graph.nodes import DType
from xpnet.interop.onnx.reading import building, classifiers, files, parameters
from xpnet.interop.onnx.reading.first_axis import FirstAxis, judge, multiple_for, with_baked_length
from xpnet.interop.onnx.reading.model import OnnxModel, as_written
from xpnet.interop.onnx.reading.tensors import Unsupported, dtype_for
from xpnet.layers.symbols import OpenShape
from xpnet.models import Model
from xpnet.network.network import network_of

_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


@entry_point
def from_onnx(
    path: str | os.PathLike[str],
    *,
    outputs: str | Sequence[str] | None = None,
    learned: Mapping[str, bool] | None = None,
    batched: bool = False,
    backend: BackendLike = None,
) -> Model:
    """Read an ONNX file as a model. This needs the `onnx` extra.

    Args:
        path: The `.onnx` file.
        outputs: The names of tensors to end at in place of the file's outputs, as for putting a new
            head on them.
        learned: By a constant's name in the file, whether it is a weight that trains. A warning
            names those for which that had to be guessed.
        batched: Whether to take a free first axis as a batch even if its rows affect each other.
            Results then depend on the batch size.
        backend: Where the model computes, such as "numpy" or "cupy". By default,
            `xpnet.get_backend()`.

    Returns:
        A model, not yet compiled, that takes the file's own input layout in batches of any size.
        If the file's first axis is no batch, the model runs each input whole.
    """
    path, chosen = Path(path).expanduser(), None if backend is None else get_backend(backend)
    if not isinstance(learned, Mapping | None):
        raise TypeError(f"learned must be a dict such as {{'pos': True}}, not {learned!r}.")
    settled = {name: flag(value, f"learned[{name!r}]") for name, value in (learned or {}).items()}
    batched = flag(batched, "batched")
    try:
        source = files.read(path)
        if outputs is not None:
            _cut(source, [outputs] if isinstance(outputs, str) else list(outputs))
        classifiers.rewrite(source)
        building.check_names(source)
        guesses = parameters.choose(source, settled)
        building.fold(source)
        building.check_supported(source)
        model = _model(source, chosen, batched)
    except (XpnetError, *_MALFORMED) as error:
        reason = str(error) if isinstance(error, XpnetError) else f"it is not valid: {error!r}"
        raise ModelFileError(f"Cannot import {str(path)!r}: {reason.rstrip('.')}.") from error
    if guesses:
        warn(
            f"{path.name!r} does not say which of its constants are learned, which matters if you "
            f"train it. These were guessed: learned={guesses}. Pass that to from_onnx, with any "
            "corrections, to settle it."
        )
    if source.replaced:
        warn(
            f"{path.name!r} holds what was computed from {listed(sorted(source.replaced))}, and "
            "not those parameters. Training changes those results instead, and so differs from "
            "PyTorch's. To avoid that, export with optimize=False."
        )
    if source.dropped:
        warn(
            f"{path.name!r} lists the parameters {listed(sorted(source.dropped))}, but does not "
            "use them, so they cannot train. PyTorch's exporter drops a factor of 1 or a term of "
            "0. To keep those, export with optimize=False."
        )
    return model


def _cut(source: files.OnnxGraph, outputs: list[str]) -> None:
    names = list(source.producers())
    for name in outputs or [""]:
        if name not in names:
            hint = suggestion(name, filter(str.isprintable, names))
            raise ModelFileError(f"it has no tensor {name!r}.{hint} Its last are {names[-8:]}")
    source.outputs = {name: name for name in outputs}


def _model(source: files.OnnxGraph, backend: BackendLike, batched: bool) -> Model:
    if not source.inputs:
        raise Unsupported("its outputs depend on no input")
    declared, dtypes = [], []
    for name, (shape, kind) in source.inputs.items():
        if shape is None:
            raise Unsupported(f"the input {name!r} must be a tensor of a stated shape")
        declared.append(tuple(shape))
        dtypes.append(dtype_for(kind))
    if batched and any(shape[:1] != (None,) for shape in declared):
        raise Unsupported(f"batched=True needs a free first axis, and its inputs are {declared}")
    steps = list(building.layers_of(source))
    run = as_written(steps, list(source.inputs), list(source.outputs.values()))
    titles = dict(zip(source.outputs, _layer_names(source.outputs), strict=True))
    outputs = {titles[name]: tensor for name, tensor in source.outputs.items()}

    def typed(shapes: Sequence[OpenShape]) -> list[tuple[OpenShape, DType]]:
        return list(zip(shapes, map(np.dtype, dtypes), strict=True))

    def model_for(shapes: Sequence[OpenShape], multiple: int = 0) -> Model:
        whole, keep_rows = FirstAxis("") if batched else judge(run, typed(shapes), multiple)
        rows = shapes if whole else [shape[1:] for shape in shapes]
        ports = zip(source.inputs, rows, dtypes, strict=True)
        inputs = dict(zip(_layer_names(source.inputs), ports, strict=True))
        (name,), batch = _layer_names([source.name]), next(iter(shapes[0]), None)
        return OnnxModel(
            inputs, outputs, steps, batch, name=name, backend=backend, whole=whole,
            keep_rows=keep_rows, multiple=multiple,
        )  # fmt: skip

    try:
        model = model_for(declared)
    except ShapeError:
        if not any(None in shape for shape in declared):
            raise
        if multiple := multiple_for(run, typed(declared), _lengths_in(source)):
            model = model_for(declared, multiple)
        elif fixed := with_baked_length(run, typed(declared), _lengths_in(source)):
            model = model_for(fixed)
        else:
            raise
    if classes := {titles[name]: c for name, c in source.classes.items() if name in titles}:
        model.classes = classes if len(titles) > 1 else next(iter(classes.values()))
    network_of(model).signature()
    return model


def _lengths_in(source: files.OnnxGraph) -> list[int]:
    """List the lengths that the file's shapes and constants mention most, longest first."""
    found = collections.Counter[int]()
    for array in (source.constants.get(name) for step in source.steps for name in step.inputs):
        if array is not None:
            is_shape = array.dtype.kind == "i" and array.size <= 8
            found.update(array.ravel().tolist() if is_shape else array.shape)
    return sorted((n for n, _ in found.most_common(64) if 0 < n < 2**20), reverse=True)


def _layer_names(names: Iterable[str]) -> list[str]:
    """Spell names as those of layers may be, and keep them distinct."""
    titles: list[str] = []
    for name in names:
        title = re.sub(r"[^\w.:\- ]", "_", name.strip("/")) or "onnx"
        while title in titles:
            title += "_"
        titles.append(title)
    return titles
