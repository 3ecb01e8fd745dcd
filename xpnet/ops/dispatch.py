"""Applying a primitive to real and traced arrays alike."""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import NUMPY, Array, Backend, backend_of, dtype_of, is_array
from xpnet.graph import recording
from xpnet.graph.creation import asarray
from xpnet.graph.decomposition import decomposition_of
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive, Shape
from xpnet.graph.reference import REFERENCE
from xpnet.graph.tracer import array_namespace, emit
from xpnet.graph.variable import value_of

home: contextvars.ContextVar[Backend] = contextvars.ContextVar("home", default=NUMPY)
"""Where new arrays are made outside a trace: with the layer that is running, or else by NumPy."""


def apply(op: Primitive, operands: Sequence[Array], shape: Shape, param: Any = None) -> Array:
    """Record a primitive, or compute it now. The result has the first operand's dtype."""
    dtype = dtype_of(operands[0])
    dtypes = [dtype, None] if op is Primitive.SCATTER_ADD else [dtype] * len(operands)
    pairs = list(zip(operands, dtypes, strict=True))
    if recording.current() is not None:
        return emit(op, [asarray(x, dtype=each) for x, each in pairs], shape, dtype, param)
    backend = backend_of(operands[0])
    with backend.scope():
        arrays = [backend.asarray(x, each) for x, each in pairs]
        inputs = [
            Node(Primitive.INPUT, (), tuple(x.shape), dtype_of(x), n) for n, x in enumerate(arrays)
        ]
        node = Node(op, tuple(inputs), tuple(shape), dtype, param)
        if decomposition_of(node):
            return Interpreter(Graph(inputs, [node], {}), backend)(*arrays)[0]
        return REFERENCE[op](backend, node, *arrays)


def as_array(x: Any) -> Array:
    """Accept Variables, lists and numbers, which get 32 bits here as they do in a trace."""
    if recording.current() is not None:
        return asarray(x)
    if is_array(x := value_of(x)):
        return x
    host = np.asarray(x)
    if host.dtype == np.int64 and (host == (narrow := host.astype(np.int32))).all():
        return narrow
    return host.astype(np.float32) if host.dtype.kind == "f" else host


def floating(x: Any) -> Array:
    """Return `x` as an array of floats. Integers and booleans become float32."""
    x = as_array(x)
    xp = array_namespace(x)
    return x if dtype_of(x).kind == "f" else xp.astype(x, xp.float32)


def elementwise(op: Primitive, x: Array) -> Array:
    """Apply a primitive of one operand, whose result has that operand's shape."""
    return apply(op, [x], x.shape)
