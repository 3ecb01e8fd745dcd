"""`to_onnx`: tracing a model at several sizes, and writing what the traces share."""

import collections
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xpnet._base.arguments import integer
from xpnet._base.extras import need
from xpnet._base.tracebacks import entry_point
from xpnet.compiler.simplify import simplify
from xpnet.errors import ShapeError, TraceError
from xpnet.graph.primitives import ELEMENTWISE, REDUCTIONS
from xpnet.graph.primitives import Primitive as Op
from xpnet.graph.tracing import Spec, trace
from xpnet.interop.description import Description, describe, quote
from xpnet.interop.frozen import FrozenModel, freeze, input_symbols, trace_prediction
from xpnet.interop.onnx.layout import plain
from xpnet.interop.onnx.reading.model import OnnxModel
from xpnet.interop.onnx.writing import arrays, loops, windows
from xpnet.interop.onnx.writing.builder import Builder, Stored, rename
from xpnet.interop.onnx.writing.elementwise import elementwise
from xpnet.interop.onnx.writing.patterns import PATTERNS
from xpnet.interop.onnx.writing.single_row import check_single_row
from xpnet.interop.onnx.writing.terms import Length, NotFree, Term, merge
from xpnet.interop.precision import need_float64
from xpnet.layers.internals import all_layers
from xpnet.layers.symbols import Symbol
from xpnet.models import Model
from xpnet.network.network import network_of
from xpnet.storage import atomic_write
from xpnet.storage.overwriting import check_overwrite

OPSET, _IR_VERSION = 18, 8
_LARGEST = 2**31 - 2**20  # Protocol buffers end at 2 GiB.
_BATCHES = (2, 13, 4099, 6)
_ROWS_APART = "Compute each row on its own, and use x.shape[0] only as a length."

WRITERS: dict[Op, Callable[[Builder, Term], Stored]] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(REDUCTIONS, arrays.reduce),
    Op.IOTA: arrays.iota,
    Op.RESHAPE: arrays.reshape,
    Op.TRANSPOSE: arrays.transpose,
    Op.SLICE: arrays.slice_,
    Op.PAD: arrays.pad,
    Op.CONCAT: arrays.concat,
    Op.TAKE: arrays.take,
    Op.SCATTER_ADD: arrays.scatter_add,
    Op.MATMUL: arrays.matmul,
    Op.CONV: windows.conv,
    Op.CONV_INPUT_GRAD: windows.conv_transpose,
    Op.CONV_KERNEL_GRAD: windows.conv_kernel_grad,
    Op.MAX_POOL: windows.max_pool,
    Op.SUM_POOL: windows.sum_pool,
    Op.POOL_ARGMAX: windows.pool_argmax,
    Op.UNPOOL: windows.unpool,
    Op.SCAN: lambda add, term: loops.scan(_write, add, term),
    Op.RESULT: loops.result,
}


@entry_point
def to_onnx(
    model: Model,
    path: str | os.PathLike[str],
    *,
    input_shape: Any = None,
    dtype: Any = None,
    overwrite: bool | None = None,
) -> None:
    """Write what `model.predict` computes as ONNX, with its numeric preprocessing and class names.

    The batch size stays free, and the file's `doc_string` and metadata say what each input and
    output means. This needs the `onnx` extra.

    Args:
        model: A model whose inputs' shapes are known.
        path: The file to write.
        input_shape: One row's shape, to fix the lengths that are `None`, which otherwise stay free.
            With several inputs, a dict by input name.
        dtype: What the file takes, or a dict by input name. By default it is the model's own or
            float32, but float64 if the model standardises values that float32 would blur.
        overwrite: `None` replaces only empty files and those that xpnet wrote, `True` any file, and
            `False` none. A refusal is a `FileExistsError`.
    """
    need("onnx", "onnx")
    check_overwrite(path, overwrite)
    trials = _trials(model, _inputs(model, input_shape, dtype))
    fix = "Pass input_shape= to fix the lengths that are None." if len(trials) > 3 else _ROWS_APART
    try:
        try:
            proto = _proto(model, [freeze(model, specs) for specs in trials])
        except NotFree:  # A constant may have been made from a range as long as the batch.
            proto = _proto(model, [freeze(model, s, keep_ranges=True) for s in trials])
        fix = _ROWS_APART
        single, *following = (
            trace_prediction(
                model, [Spec((rows, *spec.shape[1:]), spec.dtype) for spec in trials[0]]
            )
            for rows in (1, 2, 3, 4)
        )
        imported = {layer.name for layer in all_layers(model) if isinstance(layer, OnnxModel)}
        check_single_row(single, following, imported)
    except (NotFree, ShapeError) as error:
        tried, how = " and ".join(str(spec.shape) for spec in trials[0]), ""
        if isinstance(error, ShapeError):
            how = f", as it fails on made-up ones from {tried} up"
        raise TraceError(
            f"{model!r} cannot be exported for inputs of any size{how}: "
            f"{str(error).rstrip('.')}. {fix}"
        ) from None
    check_overwrite(path, overwrite)  # Tracing may have taken a while.
    with atomic_write(path, "wb") as file:
        file.write(proto.SerializeToString())


def _inputs(model: Model, shapes: Any, dtypes: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Return the shape of a row and the dtype for each of the file's inputs."""
    symbols, ports, rows = input_symbols(model), network_of(model).wired().inputs, []
    shapes, dtypes = [
        ports.by_name(given, what, None) if isinstance(given, Mapping) else [given] * len(symbols)
        for what, given in (("input_shape", shapes), ("dtype", dtypes))
    ]
    for name, symbol, shape in zip(ports.names, symbols, shapes, strict=True):
        row = symbol.shape[1:]
        shape = row if shape is None else shape
        if (
            not isinstance(shape, tuple | list)
            or len(shape) != len(row)
            or any(wanted not in (None, n) for wanted, n in zip(row, shape, strict=True))
        ):
            raise ShapeError(f"input_shape={shape!r} does not fit {name!r}, whose rows are {row}.")
        rows.append(
            tuple(n if n is None else integer(n, "Each length in input_shape") for n in shape)
        )
    declared = [(row, symbol.dtype) for row, symbol in zip(rows, symbols, strict=True)]
    precise = need_float64(model, _trials(model, declared)[0])
    return [
        (row, np.dtype(_usual(model, symbol, needed) if dtype is None else dtype))
        for row, symbol, dtype, needed in zip(rows, symbols, dtypes, precise, strict=True)
    ]


def _usual(model: Model, symbol: Symbol, precise: bool) -> Any:
    """Take a preprocessing's numbers as float32, as is usual, unless they vary too little."""
    if precise and symbol.dtype.kind == "f":
        return np.float64
    if model.preprocessing is None:
        return symbol.dtype
    graph = simplify(trace(model.preprocessing.transform, [symbol.spec(1, 256)]).graph)
    if graph.outputs == graph.inputs:
        return model.inputs[0].dtype
    return np.float32 if symbol.dtype.kind == "f" else symbol.dtype


def _trials(model: Model, inputs: Sequence[tuple[tuple[Any, ...], Any]]) -> list[list[Spec]]:
    """Keep the free lengths apart, unless they must be equal, as a mask's and its sequence's."""

    def fits(groups: Sequence[int]) -> bool:
        try:
            trace_prediction(model, _sized(inputs, groups)[0])
        except ShapeError:
            return False
        return True

    places = [place for shape, _ in inputs for place in range(shape.count(None))]
    axes, groups = range(len(places)), [0] * len(places)
    if len(axes) < 2 or fits(axes) or not fits(groups):
        return _sized(inputs, axes)
    # From all being equal, split off each subset that can be: first all heights, all widths, etc.
    alike = ([n for n in axes if places[n] == place] for place in range(1, max(places) + 1))
    few = (each for size in (1, 2, 3) for each in itertools.combinations(axes, size))
    for group, subset in enumerate(itertools.islice(itertools.chain(alike, few), 64), start=1):
        apart = [group if n in subset else old for n, old in enumerate(groups)]
        groups = apart if len({groups[n] for n in subset}) == 1 and fits(apart) else groups
    return _sized(inputs, groups)


def _sized(inputs: Sequence[tuple[Any, Any]], groups: Sequence[int]) -> list[list[Spec]]:
    """Give each group of free axes lengths: odd and even at every stride, and one far longer."""
    most = max(shape.count(None) for shape, _ in inputs)
    long, trials = {1: 2**16, 2: 2**10}.get(most, 0), list[list[Spec]]()
    for trial, batch in enumerate(_BATCHES[: 4 if most else 3]):
        unit = 64 if most > 2 else 256
        lengths = (
            unit * (n + 1) + (-1, 0, 1, long + 2)[(trial + n) % 4] for n in itertools.count()
        )
        drawn = map(collections.defaultdict[int, int](lengths.__next__).__getitem__, groups)
        trials.append([Spec((batch, *(n or next(drawn) for n in s)), d) for s, d in inputs])
    return trials


def _proto(model: Model, traces: Sequence[FrozenModel]) -> Any:
    frozen, (inputs, outputs, terms) = traces[0], merge([each.graph for each in traces])
    taken = frozen.input_names
    results = [f"{each}_output" if each in taken else each for each in frozen.output_names]
    add = Builder([*taken, *results])
    free: dict[Length, str] = {inputs[0].shape[0]: "batch"}
    for title, term in zip(taken, inputs, strict=True):
        add.keep(term, Stored(title, plain(term.rank)))
        free = {n: f"{title}_{a}" for a, n in enumerate(term.shape) if isinstance(n, tuple)} | free
    _write(add, terms)
    nodes, constants = add.finish(dict(zip(results, map(add.get, outputs), strict=True)))
    if (size := sum(array.nbytes for array in constants.values())) > _LARGEST:
        raise ValueError(f"The weights take {size / 2**30:.1f} GiB, and an ONNX file holds 2.")
    helper, port = add.onnx.helper, functools.partial(add.port, free=free)
    weights = [add.onnx.numpy_helper.from_array(x, title) for title, x in constants.items()]
    ports = list(map(port, taken, inputs)), list(map(port, results, outputs))
    proto = helper.make_model(
        helper.make_graph(nodes, model.name, *ports, weights),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="xpnet",
    )
    named = {title: list(c) for title, c in zip(results, frozen.classes, strict=True) if c}
    notes: dict[str, Any] = {"classes": named if len(results) > 1 else named.get(results[0])}
    notes["features"] = list(frozen.features)
    if whole := isinstance(model, OnnxModel) and bool(model.whole):
        _unstack(proto.graph, add.onnx)
    description = describe(model, frozen, [term.dtype for term in inputs])
    notes |= _document(proto, description, batched=not whole)
    helper.set_model_props(proto, {k: json.dumps(v, default=str) for k, v in notes.items() if v})
    return proto


def _write(add: Builder, terms: Sequence[Term]) -> None:
    for add.term in terms:
        if (term := add.term).op in WRITERS:  # Constants and broadcasts are written where used.
            matches = filter(None, (pattern(add, term) for pattern in PATTERNS))
            add.keep(term, next(matches, None) or WRITERS[term.op](add, term))


def _unstack(graph: Any, onnx: Any) -> None:
    """Take one whole input, as the file that the model came from did, and not a stack of them."""
    inner = {port.name: f"stack/{port.name}" for port in (*graph.input, *graph.output)}
    for node in graph.node:
        rename(node, inner)
    graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1, "int64"), axis := "stack:0"))
    make = onnx.helper.make_node
    for port in graph.input:
        graph.node.insert(0, make("Unsqueeze", [port.name, axis], [inner[port.name]]))
    for port in graph.output:
        graph.node.append(make("Squeeze", [inner[port.name], axis], [port.name]))
    for port in (*graph.input, *graph.output):
        del port.type.tensor_type.shape.dim[0]


def _document(proto: Any, description: Description, batched: bool) -> dict[str, Any]:
    """Write the description into the `doc_string`s, and return it as metadata entries."""
    headings, entries = [], {}
    for role, ports, meanings in (
        ("input", proto.graph.input, description.inputs),
        ("output", proto.graph.output, description.outputs),
    ):
        pairs: list[tuple[Any, Any]] = list(zip(ports, meanings, strict=True))
        for port, meaning in pairs:
            port.doc_string = "\n".join(meaning.lines())
            first = ", with the batch as its first axis" if batched else ""
            headings.append(f"{role} {quote(port.name)}{first}:")
        entries[f"{role}s"] = [dataclasses.asdict(m) | {"name": port.name} for port, m in pairs]
    proto.doc_string = "\n".join(description.lines(headings))
    return entries
