"""Leaving in each loop only the work that must go step by step.

1. Loops that differ only in their results, as one and its gradient's copy do, become one.
2. Results that nothing reads are dropped, and so are the carries and operands that only they need.
   A carry that no step changes is captured instead.
3. A product that depends on no carry is done before the loop, for all steps at once, and so is
   the elementwise work behind it.
4. A product on which no carry depends is done after it, likewise.
5. So is a carry that only adds up products or sums, as the gradient of a weight does.

Rules 3 to 5 trade memory for speed, and so they spare a loop that is to `recompute`, and one
whose steps make far more than they take and give.
"""

import collections
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from xpnet.backends import Array
from xpnet.graph import recording, shaping
from xpnet.graph.batching import CONVOLUTIONS, Batching, has_own_kernels, tracer_of
from xpnet.graph.loops.body import Body, dependents, substituted
from xpnet.graph.nodes import Graph, Loop, Node, ancestors
from xpnet.graph.primitives import ELEMENTWISE, VIEWS, Primitive
from xpnet.graph.tracer import Tracer, emit

_PRODUCTS = (Primitive.MATMUL, *CONVOLUTIONS)
_FUSED = ELEMENTWISE | {Primitive.CONCAT}  # What costs nothing behind a product.
_WHOLE_VIEWS = (Primitive.BROADCAST, Primitive.RESHAPE, Primitive.TRANSPOSE)
_SPARE_BYTES = 2**26  # In an array for all steps. It may also be this many times the loop's own:
_GROWTH = 8
_Match = Callable[[Node], bool]
_Result = int | Node  # A carry's number, or the node of the body that is stacked.


def lean_loops(graph: Graph, batch: bool = True, stays: _Match = lambda product: False) -> Graph:
    """Return a graph that computes the same. Without `batch`, only rules 1 and 2 apply.

    Rules 3 and 4 spare a product by a captured matrix, if an engine says that it `stays`.
    """
    nodes = graph.nodes()
    if not any(node.op is Primitive.SCAN for node in nodes):
        return graph
    live, wanted = _live(graph, nodes)
    state = recording.Recording()
    new: dict[Node, Tracer] = {}
    made: dict[Hashable, dict[_Result, Array]] = {}
    with recording.recording(state):
        for node in filter(live.__contains__, nodes):
            state.origin, state.gradient_of = node.origin, node.gradient_of
            if node.op is Primitive.RESULT:
                new[node] = made[_family(node.operands[0])][_result(node)]
            elif node.op is not Primitive.SCAN:
                operands = [new[x] for x in node.operands]
                if operands:
                    new[node] = emit(node.op, operands, node.shape, node.dtype, node.param)
                else:
                    new[node] = Tracer(node, state)
            elif (family := _family(node)) not in made:
                pairs = zip(node.param.body.inputs, node.operands, strict=True)
                given = {x: new[operand] for x, operand in pairs if operand in live}
                made[family] = _rebuilt(node.param, given, list(wanted[family]), batch, stays)
    updates = {variable: new[node].node for variable, node in graph.updates.items()}
    return Graph(graph.inputs, [new[node].node for node in graph.outputs], updates)


def _family(scan: Node) -> Hashable:
    return tuple(scan.param.body.inputs), scan.operands, scan.param.length


def _result(node: Node) -> _Result:
    loop: Loop = node.operands[0].param
    return node.param if node.param < loop.carries else loop.body.outputs[node.param]  # type: ignore[no-any-return]


def _live(graph: Graph, nodes: list[Node]) -> tuple[set[Node], dict[Hashable, dict[_Result, None]]]:
    """Return the nodes that are really needed, and the results that are read of each family."""
    live = {*graph.outputs, *graph.updates.values()}
    wanted: dict[Hashable, dict[_Result, None]] = collections.defaultdict(dict)
    for node in filter(live.__contains__, reversed(nodes)):
        operands: Iterable[Node] = node.operands
        if node.op is Primitive.RESULT:
            wanted[_family(node.operands[0])][_result(node)] = None
        elif node.op is Primitive.SCAN:
            needed = _needed(node.param, wanted[_family(node)])
            pairs = zip(node.param.body.inputs, node.operands, strict=True)
            operands = (operand for x, operand in pairs if x in needed)
        live.update(operands)
    return live, wanted


def _needed(loop: Loop, wanted: Iterable[_Result]) -> set[Node]:
    """Return the nodes of the body that some results depend on, in this step or in earlier ones."""
    nexts = dict(zip(loop.body.inputs[: loop.carries], loop.body.outputs, strict=False))
    found: set[Node] = set()
    pending = [loop.body.inputs[each] if isinstance(each, int) else each for each in wanted]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [nexts[node]] if node in nexts else node.operands
    return found


def _rebuilt(
    loop: Loop, given: dict[Node, Tracer], wanted: list[_Result], batch: bool, stays: _Match
) -> dict[_Result, Array]:
    needed = _needed(loop, wanted)
    carries, sequences, captured = (
        [x for x in part if x in needed] for part in loop.parted(loop.body.inputs)
    )
    fixed = [x for x in carries if loop.body.outputs[x.param] is x]
    carries = [x for x in carries if x not in fixed]
    numbers, stacked = [x.param for x in carries], [y for y in wanted if isinstance(y, Node)]
    inner = functools.partial(lean_loops, batch=batch, stays=stays)
    body = Body(loop.length, loop.reverse, loop.recompute, inner)
    new = {x: body.carry(given[x]).node for x in carries}
    new |= {x: body.slice(given[x]).node for x in sequences}
    new |= {x: given[x].node for x in (*fixed, *captured)}
    ends = substituted([*(loop.body.outputs[n] for n in numbers), *stacked], new)
    close = functools.partial(_batched, body, stays) if batch and not loop.recompute else body.close
    lasts, stacks = close(ends[: len(carries)], ends[len(carries) :])
    found = dict(zip([*numbers, *stacked], [*lasts, *stacks], strict=True))
    return found | {x.param: given[x] for x in fixed}


def _batched(
    body: Body, stays: _Match, nexts: Sequence[Node], ys: Sequence[Node]
) -> tuple[list[Array], ...]:
    """Close a loop as `body.close` would, under rules 3 to 5."""
    firsts, updates = dict(body.carries), dict(zip(body.carries, nexts, strict=True))
    parts = [*body.carries, *body.slices]
    nodes = ancestors([*nexts, *ys], since := min((x.serial for x in parts), default=0))
    varying = dependents(nodes, parts)
    uses = collections.Counter([*nexts, *ys, *(x for node in nodes for x in node.operands)])
    totals = {
        carry: terms
        for carry, y in updates.items()
        if uses[carry] == uses[y] == 1 and (terms := _summed_terms(carry, y, varying))
    }
    for carry in totals:
        del updates[carry]
    later = [*ys, *(x for terms in totals.values() for term in terms for x in _factors(term))]
    nodes = [x for x in ancestors([*updates.values(), *later], since) if x in varying]
    staying = [x for x in nodes if _must_stay(x, varying)]
    by_weights = (x for x in nodes if x.op is Primitive.MATMUL and x.operands[1] not in varying)
    staying += filter(stays, by_weights) if updates else ()
    recurrent = dependents(nodes, [*updates, *staying])
    stepwise = {*ancestors([*updates.values(), *staying], since)}
    products = [x for x in nodes if x.op in _PRODUCTS]
    after = dependents(nodes, (x for x in products if x in recurrent and x not in stepwise))
    read_after = [*later, *(x for node in nodes if node in after for x in node.operands)]
    kept = list(dict.fromkeys(_viewed(x) for x in read_after if x in recurrent and x not in after))
    fused = dependents((x for x in nodes if x.op in _FUSED), products) | {*ys}
    before = [x for x in nodes if x in fused and x not in recurrent]
    moved = ancestors([*before, *later], since, ends_at={*kept})
    largest = _most_bytes(x for x in moved if x in varying and x.op not in VIEWS)
    if largest > max(_SPARE_BYTES / body.length, _GROWTH * _most_bytes([*body.slices, *ys])):
        return body.close(nexts, ys)

    each = Batching(body.length)
    body.carries = {carry: firsts[carry] for carry in updates}

    def stack(node: Node) -> Array:
        return shaping.reshape(each.real(tracer_of(node)), (body.length, *node.shape))

    for part, xs in body.slices.items():
        each.bind(part, xs)
    ends = substituted([*updates.values(), *kept], {x: body.slice(stack(x)).node for x in before})
    finals, stacks = body.close(ends[: len(updates)], ends[len(updates) :])
    for part, xs in zip(kept, stacks, strict=True):
        each.bind(part, xs)
    lasts = dict(zip(updates, finals, strict=True))
    for carry, terms in totals.items():
        sums = [_over_all_steps(term, each) for term in terms]
        lasts[carry] = functools.reduce(operator.add, sums, firsts[carry])
    return [lasts[carry] for carry in firsts], list(map(stack, ys))


def _must_stay(node: Node, varying: set[Node]) -> bool:
    """Match a loop, and a convolution that would become one node for each step."""
    return node.op is Primitive.SCAN or has_own_kernels(node, [x in varying for x in node.operands])


def _most_bytes(nodes: Iterable[Node]) -> int:
    return max((node.size * node.dtype.itemsize for node in nodes), default=0)


def _viewed(node: Node) -> Node:
    while node.op in _WHOLE_VIEWS:
        (node,) = node.operands
    return node


def _summed_terms(carry: Node, following: Node, varying: set[Node]) -> list[Node]:
    """Return what a step adds to a carry, if each term is a sum over its factors' first axis."""
    if following.op is not Primitive.ADD or carry not in following.operands:
        return []
    terms = list(_terms(following.operands[following.operands[0] is carry]))
    return terms if all(_factors(x) and varying >= {*_factors(x)} for x in terms) else []


def _terms(node: Node) -> Iterator[Node]:
    """Yield what a node adds up. Gradients are summed from the left, so this follows that side."""
    while node.op is Primitive.ADD:
        node, term = node.operands
        yield term
    yield node


def _factors(term: Node) -> Sequence[Node]:
    """Return the arrays over whose first axis a node sums, if it does."""
    match term.op, term.operands:
        case Primitive.MATMUL, (Node(op=Primitive.TRANSPOSE, param=(1, 0)) as left, right):
            return left.operands[0], right
        case Primitive.SUM, operands if 0 in term.param or term.shape[:1] == (1,):
            return operands
        case Primitive.CONV_KERNEL_GRAD | Primitive.SCATTER_ADD, operands:
            return operands
    return ()


def _over_all_steps(term: Node, each: Batching) -> Array:
    with recording.origin(term.origin, term.gradient_of):
        first, *others = (each.real(tracer_of(x)) for x in _factors(term))
        param = tuple(sorted({0, *term.param})) if term.op is Primitive.SUM else term.param
        operands = [first.mT if term.op is Primitive.MATMUL else first, *others]
        return emit(term.op, operands, term.shape, term.dtype, param)
