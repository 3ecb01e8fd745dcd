"""A model's inference graph with its weights as constants, which exporters start from."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpnet.backends import NUMPY
from xpnet.compiler.simplify import Rewriter, Rule, simplify
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.loops.motion import lean_loops
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import ELEMENTWISE, Primitive
from xpnet.graph.tracing import Spec, trace
from xpnet.layers.internals import is_stateful
from xpnet.layers.symbols import Symbol
from xpnet.models import Model
from xpnet.network.network import network_of
from xpnet.ops.attention import all_at_once

Values: TypeAlias = np.ndarray[Any, Any]

_LARGEST_MADE = 2**24  # Elements that are computed ahead from fewer, as a mask of all pairs is.


@dataclasses.dataclass(frozen=True)
class FrozenModel:
    """A simplified graph without Variables, and what its inputs and outputs are called.

    What depends on no input is a CONSTANT, or computed from the BROADCAST of one or in a loop.
    Convolutions may be grouped.
    """

    graph: Graph
    input_names: list[str]
    output_names: list[str]
    classes: list[Sequence[Any] | None]  # For each output.
    features: Sequence[str]  # The columns that the preprocessing takes, if they have names.


def input_symbols(model: Model) -> list[Symbol]:
    """Describe what an exported model takes: its inputs, before any preprocessing."""
    if not isinstance(model, Model):
        raise TypeError(f"Only an xpnet.Model or Sequential can be exported, not {model!r}.")
    return network_of(model).raw_inputs()


def fixed_specs(model: Model) -> list[Spec]:
    """Describe a batch of one row, for an export that cannot leave lengths free."""
    symbols = input_symbols(model)
    for place, symbol in enumerate(symbols):
        if None in symbol.shape[1:]:
            fix = "Call the model on an xpnet.Input that gives them."
            if place in network_of(model).text_inputs():
                fix = "Give its TextVectorization an output_sequence_length."
            raise ValueError(
                f"The input {symbol.name!r} has shape {symbol.shape}, but this export needs every "
                f"length after the first. {fix}"
            )
    return [symbol.spec(1, 0) for symbol in symbols]


def freeze(model: Model, specs: Sequence[Spec], *, keep_ranges: bool = False) -> FrozenModel:
    """Freeze `model.predict`, after `preprocessing.numbers`, for these shapes and dtypes.

    `keep_ranges` leaves IOTA nodes as they are.
    """
    network = network_of(model)
    graph = trace_prediction(model, specs)
    if graph.updates:
        raise ValueError(
            f"The model changes {next(iter(graph.updates))!r} whenever it predicts, as it does by "
            "drawing random numbers, and an exported model has no state. Do that only when "
            "`training` is true."
        )
    rules: list[Rule] = [_read, _fold] if keep_ranges else [_read, _fold, _count]
    rules.append(functools.partial(_simplify_body, rules))
    graph = simplify(lean_loops(graph, batch=False), rules)
    inputs, outputs = network.wired().inputs, network.wired().outputs
    features = model.preprocessing.features if model.preprocessing else ()
    classes = network.classes_by_output()
    return FrozenModel(graph, inputs.names, outputs.names, classes, features)


def trace_prediction(model: Model, specs: Sequence[Spec]) -> Graph:
    """Return the graph of a prediction as it is recorded."""
    if is_stateful(model):
        raise ValueError(
            f"{model!r} is stateful, and an exported model has no state. Copy the weights to a "
            "model that takes the states as initial_state, and gives them with return_state=True."
        )
    with all_at_once():
        return trace(lambda *batch: network_of(model).forward(batch, False), specs).graph


def constant_value(node: Node) -> Values | None:
    """Return the values of a constant, which broadcast to its shape. Otherwise return `None`."""
    node = node.operands[0] if node.op is Primitive.BROADCAST else node
    return node.param if node.op is Primitive.CONSTANT else None


def _read(new: Rewriter, node: Node) -> Node | None:
    return new.constant(node.param.numpy()) if node.op is Primitive.READ else None


def _fold(new: Rewriter, node: Node) -> Node | None:
    # `simplify` leaves elementwise work only the broadcasts that its operands need to meet.
    narrowed = (Primitive.BROADCAST,) if node.op in ELEMENTWISE else ()
    sources = [x.operands[0] if x.op in narrowed else x for x in node.operands]
    constant = sources and all(x.op is Primitive.CONSTANT for x in sources)
    if not constant or node.op in (Primitive.BROADCAST, Primitive.SCAN):
        return None
    small = node.size <= max(_LARGEST_MADE, sum(x.size for x in sources))
    return _computed(new, node) if small else None


def _simplify_body(rules: Sequence[Rule], new: Rewriter, node: Node) -> Node | None:
    if node.op is not Primitive.SCAN:
        return None
    loop = dataclasses.replace(node.param, body=simplify(node.param.body, rules))
    return dataclasses.replace(node, param=loop)


def _count(new: Rewriter, node: Node) -> Node | None:
    return _computed(new, node) if node.op is Primitive.IOTA else None


def _computed(new: Rewriter, node: Node) -> Node:
    return new.constant(Interpreter(Graph([], [node], {}), NUMPY)()[0])
