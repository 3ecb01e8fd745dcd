"""`from_onnx`."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from xpnet._base.arguments import suggestion
from xpnet._base.tracebacks import entry_point
from xpnet.backends import BackendLike, get_backend
from xpnet.errors import ModelFileError, ShapeError, XpnetError
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive
from xpnet.interop.frozen import trace_prediction
from xpnet.interop.onnx.reading import building, classifiers, files
from xpnet.interop.onnx.reading.model import OnnxModel
from xpnet.interop.onnx.reading.tensors import DTYPES, Unsupported
from xpnet.models import Model
from xpnet.network.network import network_of

_PRIME = 7919  # A batch size that shows in any length which it is a factor of.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


@entry_point
def from_onnx(
    path: str | os.PathLike[str],
    *,
    outputs: str | Sequence[str] | None = None,
    backend: BackendLike = None,
) -> Model:
    """Read an ONNX file as a model. This needs the `onnx` extra.

    Args:
        path: The `.onnx` file.
        outputs: The names of tensors to end at in place of the file's outputs, as for putting a new
            head on them.
        backend: Where the model computes, such as "numpy" or "cupy". By default,
            `xpnet.get_backend()`.

    Returns:
        A model, not yet compiled, that takes the file's own input layout in batches of any size.
    """
    path, chosen = Path(path).expanduser(), None if backend is None else get_backend(backend)
    try:
        source = files.read(path)
        if outputs is not None:
            _cut(source, [outputs] if isinstance(outputs, str) else list(outputs))
        return _model(source, chosen)
    except (XpnetError, *_MALFORMED) as error:
        reason = str(error) if isinstance(error, XpnetError) else f"it is not valid: {error!r}"
        raise ModelFileError(f"Cannot import {str(path)!r}: {reason.rstrip('.')}.") from error


def _cut(source: files.OnnxGraph, outputs: list[str]) -> None:
    names = list(source.producers())
    for name in outputs or [""]:
        if name not in names:
            hint = suggestion(name, filter(str.isprintable, names))
            raise ModelFileError(f"it has no tensor {name!r}.{hint} Its last are {names[-8:]}")
    source.outputs = {name: name for name in outputs}


def _model(source: files.OnnxGraph, backend: BackendLike) -> Model:
    classifiers.rewrite(source)
    building.check(source)
    building.fold(source)
    if not source.inputs or not source.constants.keys().isdisjoint(source.outputs.values()):
        raise Unsupported("an output depends on no input, and a model gives one row for each row")
    inputs, sizes = {}, set()
    for title, (name, (shape, kind)) in zip(
        _layer_names(source.inputs), source.inputs.items(), strict=True
    ):
        if not shape or kind not in DTYPES:
            raise Unsupported(f"the input {name!r} must be numbers of a stated shape, rows first")
        inputs[title] = name, tuple(shape[1:]), DTYPES[kind]
        sizes.add(shape[0])
    if len(sizes - {None}) > 1:
        raise Unsupported("its inputs do not agree on the number of rows, which must come first")
    titles = dict(zip(source.outputs, _layer_names(source.outputs), strict=True))
    outputs = {titles[name]: tensor for name, tensor in source.outputs.items()}
    batch, steps = max(sizes, key=bool), list(building.layers_of(source))
    try:
        model = OnnxModel(
            inputs, outputs, steps, batch, name=_layer_names([source.name])[0], backend=backend
        )
    except ShapeError as error:
        hint = f" The file is written for batches of {batch}: try one with a free batch size."
        raise ShapeError(f"{error}{hint if batch else ''}") from error
    if classes := {titles[name]: c for name, c in source.classes.items() if name in titles}:
        model.classes = classes if len(titles) > 1 else next(iter(classes.values()))
    network_of(model).signature()
    if batch:
        _check_rows(model, batch)
    return model


def _layer_names(names: Iterable[str]) -> list[str]:
    """Spell names as those of layers may be, and keep them distinct."""
    titles: list[str] = []
    for name in names:
        title = re.sub(r"[^\w.:\- ]", "_", name.strip("/")) or "onnx"
        while title in titles:
            title += "_"
        titles.append(title)
    return titles


def _check_rows(model: Model, batch: int) -> None:
    """Refuse a file for one batch size whose rows would be mixed up at any other."""

    def place(node: Node) -> list[int]:
        return [axis for axis, n in enumerate(node.shape) if n and n % _PRIME == 0]

    def before(node: Node) -> int:
        return math.prod(node.shape[: place(node)[0]])

    graph = trace_prediction(model, [symbol.spec(_PRIME, 384) for symbol in model.inputs])
    rows = set(graph.inputs)
    for node in graph.nodes():
        if rows.intersection(node.operands):
            rows.add(node)
            if (
                not place(node)
                or (node.op is Primitive.RESHAPE and before(node) != before(node.operands[0]))
                or (node.op is Primitive.CONCAT and node.param == place(node)[0])
            ):
                raise Unsupported(
                    f"it is written for batches of {batch}, and at other sizes {node.origin!r} "
                    "would mix rows up. Export it again with a free batch size"
                )
