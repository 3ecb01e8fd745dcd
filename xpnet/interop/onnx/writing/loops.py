"""A loop as ONNX's Scan. Its body reads the captured arrays by their names outside it."""

from collections.abc import Callable, Sequence

from xpnet.graph.nodes import Loop
from xpnet.interop.onnx.layout import plain
from xpnet.interop.onnx.writing.builder import Builder, Stored
from xpnet.interop.onnx.writing.terms import Term, length_of, merge


def scan(write: Callable[[Builder, Sequence[Term]], None], add: Builder, term: Term) -> Stored:
    """`write` adds the nodes for a graph's terms."""
    loop: Loop = term.nodes[0].param
    body = merge([node.param.body for node in term.nodes])
    (firsts, sequences, captured), own = loop.parted(term.operands), loop.carries + loop.sequences
    operands = [add.get(x) for x in (*firsts, *sequences)]
    stored = [Stored(add.name("step"), plain(x.rank)) for x in body.inputs[:own]]
    inputs = [add.port(name, x) for (name, _), x in zip(stored, body.inputs, strict=False)]
    stored += [Stored(add.get(x, order := add.order(x)), order) for x in captured]
    if not sequences:  # Scan has no other way to count its steps.
        length = add.integers([length_of(node.param.length for node in term.nodes)])
        operands.append(add("Expand", add.constant(0, "int32"), length))
        inputs.append(add.onnx.helper.make_tensor_value_info(add.name("step"), 6, ()))
    with add.subgraph():
        for part, tensor in zip(body.inputs, stored, strict=True):
            add.keep(part, tensor)
        write(add, body.terms)
        ends = {add.name("next"): y for y in body.outputs}
        nodes, _ = add.finish({name: add.get(y) for name, y in ends.items()})
    add.term, count = term, len(operands) - loop.carries
    outputs = [add.port(name, y) for name, y in ends.items()]
    settings = {
        "scan_input_directions": [1] * count,
        "scan_output_directions": [1] * (len(outputs) - loop.carries),
    }
    name = add(
        "Scan",
        *operands,
        body=add.onnx.helper.make_graph(nodes, add.name("body"), inputs, outputs),
        num_scan_inputs=count,
        **{key: backwards for key, backwards in settings.items() if backwards and loop.reverse},
    )
    add.nodes[name].output.extend(add.name("Scan") for _ in outputs[1:])
    return Stored(name, ())


def result(add: Builder, term: Term) -> Stored:
    return Stored(add.nodes[add.stored[term.operands[0]].name].output[term.param], plain(term.rank))
