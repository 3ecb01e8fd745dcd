"""A loop's gradient, which is a loop in the other direction."""

import dataclasses
from collections.abc import Callable, Container, Iterator, Sequence

from xpnet.backends import Array
from xpnet.graph import creation
from xpnet.graph.batching import tracer_of
from xpnet.graph.loops.body import Body, results, substituted
from xpnet.graph.loops.residuals import residuals
from xpnet.graph.nodes import Graph, Loop, Node, ancestors

PullBack = Callable[[Sequence[tuple[Node, Array]], Sequence[Node]], dict[Node, Array]]
"""Takes some nodes with their gradients, and gives those of the sources that they depend on."""


def loop_parts(
    scan: Node, dys: dict[int, Array], active: Container[Node], pull_back: PullBack
) -> Iterator[tuple[Node, Array]]:
    """Yield a SCAN's `active` operands with their gradients, from its results' by number."""
    loop: Loop = scan.param
    given = dict(zip(loop.body.inputs, scan.operands, strict=True))
    (carries, slices, captured), outputs = loop.parted(loop.body.inputs), loop.body.outputs
    sources = [*carries, *(x for x in (*slices, *captured) if given[x] in active)]
    numbers = [n for n in range(loop.carries) if n in dys]
    while True:  # A carry that a step's gradient reaches has one in the step before, too.
        back = Body(loop.length, not loop.reverse, loop.recompute)
        seeds = [(outputs[n], back.carry(_or_zeros(dys.get(n), carries[n]))) for n in numbers]
        seeds += [(outputs[n], back.slice(dy)) for n, dy in dys.items() if n >= loop.carries]
        found = pull_back(seeds, [x for x in sources if x.dtype.kind == "f"])
        if not (more := [n for n, x in enumerate(carries) if x in found and n not in numbers]):
            break
        numbers += more
    carried, summed = [carries[n] for n in numbers], [x for x in captured if x in found]
    stacked = [x for x in slices if x in found]
    ends = [_or_zeros(found.get(x), x).node for x in carried]
    ends += [(back.carry(_or_zeros(None, x)) + found[x]).node for x in summed]
    ends = _from_stored(scan, back, [*ends, *(found[x].node for x in stacked)])
    lasts, stacks = back.close(ends[: (count := len(carried) + len(summed))], ends[count:])
    for x, part in zip([*carried, *summed, *stacked], [*lasts, *stacks], strict=True):
        if given[x] in active:
            yield given[x], part


def _or_zeros(dy: Array, like: Node) -> Array:
    return creation.zeros_like(tracer_of(like)) if dy is None else dy


def _from_stored(scan: Node, back: Body, ends: list[Node]) -> list[Node]:
    """Record `ends` again, on values that the forward loop stores in place of its own nodes.

    The SCAN that stores them has the first one's inputs and operands, so engines run only one.
    """
    loop: Loop = scan.param
    carries, slices, captured = loop.parted(loop.body.inputs)
    forward = {*loop.body.inputs, *loop.body.nodes()}
    needed = [x for x in ancestors(ends, ends_at=forward) if x in forward]
    if loop.recompute:
        stored = [x for x in ancestors(needed) if x in carries]
    else:
        stored = residuals(needed, carries)
    body = Graph(loop.body.inputs, [*loop.body.outputs, *stored], {})
    operands = list(map(tracer_of, scan.operands))
    stacks = results(dataclasses.replace(loop, body=body), operands)[len(loop.body.outputs) :]
    _, sequences, constants = loop.parted(operands)
    parts = map(back.slice, [*stacks, *sequences])
    new = zip([*stored, *slices, *captured], [*parts, *constants], strict=True)
    return substituted(ends, {old: x.node for old, x in new})
