"""A kernel as the body of a C function."""

import collections
import contextlib
import math
from collections.abc import Sequence

from xpnet.compiler.kernels import Kernel
from xpnet.graph.nodes import Node, neutral
from xpnet.graph.primitives import REDUCERS, Primitive
from xpnet.interop.c.code import Code, numbered
from xpnet.interop.c.expressions import CANNOT_OVERFLOW, Expressions, c_type, literal
from xpnet.interop.c.layout import Layout
from xpnet.interop.c.roots import RESULT, Root
from xpnet.interop.c.sums import in_runs

_LONGEST = 60  # Characters in an expression that is not given a name.


def write_step(kernel: Kernel, layout: Layout, spell: Expressions) -> list[str]:
    _write(kernel, code := Code(), layout, spell)
    return code.lines


def _write(kernel: Kernel, code: Code, layout: Layout, spell: Expressions) -> None:
    if not kernel.tracks:
        _pass(kernel if kernel.roots else kernel.flattened(), code, layout, spell)
        return
    loop, s = kernel.roots[0].param, f"s{len(layout.positions)}"
    layout.positions[kernel] = s
    up, down = f"0; {s} < {loop.length}; {s}++", f"{loop.length - 1}; {s} >= 0; {s}--"
    with code.block(f"for (int32_t {s} = {down if loop.reverse else up})"):
        for inner in layout.bodies[kernel]:
            with code.block(""):
                _write(inner, code, layout, spell)
    del layout.positions[kernel]


def _pass(kernel: Kernel, code: Code, layout: Layout, spell: Expressions) -> None:
    """Loop over the kept axes and, within them, over the reduced ones."""
    names = numbered("i", len(kernel.shape))
    kept = [1 if axis in kernel.axes else n for axis, n in enumerate(kernel.shape)]
    reduced = [n if axis in kernel.axes else 1 for axis, n in enumerate(kernel.shape)]
    totals = list(zip(numbered("total", len(kernel.reductions)), kernel.reductions, strict=True))
    with code.loops(names, kept) as outer:
        with contextlib.ExitStack() as stack:
            counters = []
            for total, (node, _) in totals:
                code.assign(f"{c_type(node.dtype)} {total}", literal(neutral(node), node.dtype))
                terms = math.prod(reduced) if node.op is Primitive.SUM else 0
                counters.append(stack.enter_context(in_runs(code, total, node.dtype, terms)))
            inner = stack.enter_context(code.loops(names, reduced))
            index = list(map(max, outer, inner))  # A name comes after "0".
            for root in kernel.roots:
                Root(code, layout, spell, root, index).write(kernel.operands)
            values = _compute(kernel, index, code, layout, spell)
            for node, view in kernel.stores:
                code.assign(layout.element(view, index), values[node])
            for (total, (node, _)), count_term in zip(totals, counters, strict=True):
                operands = [total, values[node.operands[0]]]
                code.assign(total, spell.apply(REDUCERS[node.op], node.dtype, operands))
                count_term()
        for total, (_, view) in totals:
            code.assign(layout.element(view, outer), total)


def _compute(
    kernel: Kernel, index: Sequence[str], code: Code, layout: Layout, spell: Expressions
) -> dict[Node, str]:
    """Spell each value. Those that are long or used twice become variables."""
    users = [*kernel.body, *(node for node, _ in kernel.reductions)]
    uses = collections.Counter(x for node in users for x in node.operands)
    uses.update(node for node, _ in kernel.stores)
    values, named = dict.fromkeys(kernel.roots, RESULT), 0
    for node in (*kernel.loads, *kernel.body):
        if node in kernel.loads:
            text = layout.element(kernel.loads[node], index)
        else:
            text = _operation(node, [values[x] for x in node.operands], spell)
        is_number = node in kernel.loads and "[" not in text
        if not is_number and (uses[node] > 1 or len(text) > _LONGEST):
            code.assign(f"const {c_type(node.dtype)} v{named}", text)
            text, named = f"v{named}", named + 1
        values[node] = text
    return values


def _operation(node: Node, operands: Sequence[str], spell: Expressions) -> str:
    dtype = node.operands[-1].dtype
    if node.op is Primitive.CAST:
        return spell.cast(operands[0], dtype, node.dtype)
    return spell.apply(node.op, dtype, operands, wraps=node.param != CANNOT_OVERFLOW)
