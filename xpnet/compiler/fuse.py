"""Grouping a graph's nodes into kernels, so that few intermediate arrays reach memory.

The rules, none of which knows about layers:

1. A view costs nothing: it only changes how a buffer is addressed. A result whose rows are then
   transposed and reshaped is stored in that order, which spares a copy.
2. Elementwise nodes wait until something else needs them. The waiting expression then joins the
   latest kernel that computes one of its operands. This puts a bias and an activation, an
   activation's gradient, or an optimizer's update behind the product that feeds it. Only a very
   long chain, such as an unrolled loop, is placed before it is needed.
3. Failing that, it joins a kernel of its shape that reads the same data or is tiny.
4. A reduction joins as in 2 and 3, but only a kernel without a root, reducing the same axes.
5. Nothing joins a kernel that is full, or if it needs a result that comes after that kernel.
6. A cheap expression over at most two stored arrays is computed again rather than stored.
7. So are several values that all come from one, such as the inner values of an activation.
8. A Variable is written in place, after all its readers, unless that would make a cycle.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from xpnet.compiler.kernels import Buffer, Kernel, Storage, Track, View
from xpnet.compiler.simplify import Rule, simplify
from xpnet.graph.nodes import Graph, Loop, Node
from xpnet.graph.primitives import ELEMENTWISE, LEAVES, MATH_FUNCTIONS, REDUCTIONS, VIEWS, Primitive

_TINY = 1024  # Elements.
_KEPT_CARRY = 4  # Elements. A counter keeps all its values, so threads may be at different steps.
_CHEAP = 12  # Operations.
_REPEATED = 24  # Operations, to store one array in place of several.
# Without these three limits, the time to compile an unrolled loop would grow with its square.
_LONGEST_WAIT = 256  # Operations in a chain. Each new link walks all those that still wait.
_FULL = 1536  # Operations in a kernel. LLVM is slow on very long functions.
_LONGEST_SEARCH = 1024  # Kernels.
_QUICK = ELEMENTWISE - MATH_FUNCTIONS
# What reads an array as it lies. For anything else, each step of a loop might have to copy it.
_STRIDED = ELEMENTWISE | REDUCTIONS | VIEWS | {Primitive.MATMUL}
_STORAGE = {
    Primitive.INPUT: Storage.INPUT,
    Primitive.READ: Storage.VARIABLE,
    Primitive.CONSTANT: Storage.CONSTANT,
    Primitive.IOTA: Storage.IOTA,
}


def fuse(graph: Graph, tiny: int = _TINY, kept_carry: int = _KEPT_CARRY) -> list[Kernel]:
    """Return the kernels that compute a simplified graph, in an order in which they can run."""
    fuser = _Fuser(tiny, kept_carry)
    nodes = fuser.visit_all(graph.nodes())
    for position, node in enumerate(graph.outputs):
        if node.size:
            output = Buffer(node.size, node.dtype, Storage.OUTPUT, position)
            fuser.store(fuser.place(node), node, output.view(node.shape))
    updates = [(v, node, fuser.place(node)) for v, node in graph.updates.items() if node.size]
    buffers = {node.param: fuser.views[node].buffer for node in nodes if node.op is Primitive.READ}
    for variable, node, kernel in updates:
        buffer = buffers.get(variable) or Buffer(node.size, node.dtype, Storage.VARIABLE, variable)
        fuser.update(kernel, node, buffer.view(node.shape))
    return _in_order(fuser.kernels)


def fuse_step(kernel: Kernel, rules: Sequence[Rule] = (), tiny: int = _TINY) -> list[Kernel]:
    """Return the kernels of one step of a SCAN's kernel, simplified with a generator's `rules`.

    Besides constants and the step's own temporaries, they use buffers whose storage is TRACK. Such
    a buffer starts where its `Track` is in that step. It is `invariant` if the loop captured it.
    """
    loop: Loop = kernel.roots[0].param
    body, fuser = simplify(loop.body, rules), _Fuser(tiny)
    captured, targets = loop.parted(body.inputs)[2], []
    for number, node in enumerate([*body.inputs, *body.outputs]):
        if track := kernel.tracks[number]:
            buffer = Buffer(track.view.elements, node.dtype, Storage.TRACK, track)
            view = View(buffer, node.shape, track.view.strides)
            if number < len(body.inputs):
                fuser.views[node], buffer.invariant = view, node in captured
            else:
                targets.append((node, view))
    fuser.targets = dict(targets)
    fuser.visit_all(node for node in body.nodes() if node.op is not Primitive.INPUT)
    for node, view in targets:
        if fuser.views.get(node) != view:
            fuser.store(fuser.place(node), node, view)
    return _in_order(fuser.kernels)


class _Fuser:
    def __init__(self, tiny: int, kept_carry: int = _KEPT_CARRY) -> None:
        self._tiny, self._kept_carry = tiny, kept_carry
        self.targets: dict[Node, View] = {}  # Where nodes go, if they must be in memory anyway.
        self._results: dict[Node, list[View]] = {}  # Of each SCAN.
        self.kernels: dict[Kernel, int] = {}  # Each with its number.
        self.views: dict[Node, View] = {}  # The nodes that are in memory.
        self._homes: dict[Node, Kernel] = {}  # The kernel that first computes a node.
        self._writers: dict[Buffer, list[Kernel]] = collections.defaultdict(list)
        self._readers: dict[Buffer, list[Kernel]] = collections.defaultdict(list)
        self._followers: dict[Kernel, list[Kernel]] = collections.defaultdict(list)
        self._latest: dict[tuple[int, ...], Kernel] = {}  # The last rootless kernel of each shape.
        self._max_pools: dict[object, Kernel] = {}
        self._chains: dict[Node, int] = {}  # The longest chain of waiting nodes that ends in each.

    def visit_all(self, nodes: Iterable[Node]) -> list[Node]:
        """Visit the nodes that have elements, and return those."""
        nodes = [node for node in nodes if node.size]
        uses = collections.Counter(operand for node in nodes for operand in set(node.operands))
        self.targets = dict(_transposed_rooms(nodes)) | self.targets
        for node in nodes:
            self._visit(node, shared=uses[node] > 1)
        return nodes

    def _visit(self, node: Node, shared: bool) -> None:
        if node.op in LEAVES:
            buffer = Buffer(node.size, node.dtype, _STORAGE[node.op], node.param)
            self.views[node] = buffer.view(node.shape)
        elif node.op in VIEWS:
            self.views[node] = self._derived_view(node)
        elif node.op in ELEMENTWISE:
            self._wait(node, shared)
        elif node.op in REDUCTIONS:
            self._reduce(node)
        elif node.op in (Primitive.PAD, Primitive.CONCAT):
            self._assemble(node)
        elif node.op is Primitive.ALL_REDUCE:
            self._exchange(node)
        elif node.op is Primitive.SCAN:
            self._loop(node)
        elif node.op is Primitive.RESULT:
            self.views[node] = self._results[node.operands[0]][node.param]
        else:
            self._start_root(node)

    def place(self, node: Node, axes: tuple[int, ...] = ()) -> Kernel:
        """Return a kernel that has the value of `node`, and that can reduce `axes` if given."""
        kernel = self._host(node, axes) or self._new(Kernel(node.shape))
        self._compute(kernel, node)
        return kernel

    def store(self, kernel: Kernel, node: Node, view: View) -> View:
        kernel.stores.append((node, view))
        self._writers[view.buffer].append(kernel)
        return view

    def update(self, kernel: Kernel, node: Node, target: View) -> None:
        readers = [reader for reader in self._readers[target.buffer] if reader is not kernel]
        own = [view for view in kernel.loads.values() if view != target] + kernel.operands
        if any(view.buffer is target.buffer for view in own) or self._leads_to(kernel, readers):
            staged = self.store(kernel, node, View.fresh(node.shape, node.dtype))
            readers.append(kernel)
            kernel = self._new(Kernel(node.shape, loads={node: staged}))
        self._order(readers, kernel)
        kernel.stores.append((node, target))

    def _wait(self, node: Node, shared: bool) -> None:
        self._chains[node] = 1 + max(self._chains.get(x, 0) for x in node.operands)
        if self._chains[node] > _LONGEST_WAIT:
            self.place(node)
        # If its first user were a reduction, the root's raw result would be stored instead.
        elif shared and (kernel := self._host(node, ())) and kernel.roots:
            self._compute(kernel, node)

    def _new(self, kernel: Kernel) -> Kernel:
        self.kernels[kernel] = len(self.kernels)
        if not kernel.roots:
            self._latest[kernel.shape] = kernel
        for view in kernel.reads():
            self._note_read(kernel, view)
        return kernel

    def _note_read(self, kernel: Kernel, view: View) -> None:
        self._readers[view.buffer].append(kernel)
        self._order(self._writers[view.buffer], kernel)

    def _order(self, earlier: Iterable[Kernel], later: Kernel) -> None:
        for kernel in earlier:
            if kernel not in later.after:
                later.after[kernel] = None
                self._followers[kernel].append(later)

    def _leads_to(self, start: Kernel, targets: Iterable[Kernel]) -> bool:
        """Tell whether any of `targets` is `start` or may have to wait for it."""
        wanted, seen, stack = set(targets), {start}, [start]
        while wanted and stack:
            kernel = stack.pop()
            if kernel in wanted or len(seen) + len(self._followers[kernel]) > _LONGEST_SEARCH:
                return True
            stack.extend(k for k in self._followers[kernel] if k not in seen)
            seen.update(self._followers[kernel])
        return False

    def _in_memory(self, node: Node) -> View:
        if node not in self.views:
            kernel = self._homes.get(node) or self.place(node)
            self.views[node] = self.store(kernel, node, self._room_for(node))
        return self.views[node]

    def _room_for(self, node: Node) -> View:
        return self.targets.get(node) or View.fresh(node.shape, node.dtype)

    def _contiguous(self, node: Node, strided: bool = False) -> View:
        """Return `node` in real memory, row-major unless `strided` is allowed."""
        view = self._in_memory(node)
        if view.buffer.storage is Storage.IOTA or not (strided or view.contiguous):
            copier = self._new(Kernel(node.shape, loads={node: view}))
            view = self.views[node] = self.store(copier, node, View.fresh(node.shape, node.dtype))
        return view

    def _derived_view(self, node: Node) -> View:
        view = self._in_memory(node.operands[0])
        if node.op is Primitive.BROADCAST:
            return view.broadcast(node.shape)
        if node.op is Primitive.TRANSPOSE:
            return view.transpose(node.param)
        if node.op is Primitive.SLICE:
            return view.slice(node.param)
        return view.reshape(node.shape) or self._contiguous(node.operands[0]).buffer.view(
            node.shape
        )

    def _start_root(self, node: Node) -> None:
        key = (node.operands, node.param)
        if node.op is Primitive.POOL_ARGMAX and key in self._max_pools:
            kernel = self._max_pools[key]
        else:
            operands = [self._contiguous(x, node.op is Primitive.MATMUL) for x in node.operands]
            kernel = self._new(Kernel(node.shape, [node], operands))
        if node not in kernel:
            kernel.roots.append(node)
        if node.op is Primitive.MAX_POOL:
            self._max_pools[key] = kernel
        self._homes[node] = kernel

    def _exchange(self, node: Node) -> None:
        """A library sums over the ranks, from one temporary buffer into another. Nothing joins."""
        (x,) = node.operands
        if (source := self._contiguous(x)).buffer.storage is not Storage.ARENA:
            source = self.store(
                self._new(Kernel(x.shape, loads={x: source})), x, View.fresh(x.shape, x.dtype)
            )
        kernel = self._new(Kernel(node.shape, [node], [source]))
        self.views[node] = self.store(kernel, node, View.fresh(node.shape, node.dtype))

    def _loop(self, scan: Node) -> None:
        """Give each carry two slots, or if it is stacked too, one more than there are steps."""
        loop: Loop = scan.param
        (firsts, sequences, captured), body = loop.parted(scan.operands), loop.body
        ys, reads, writes = body.outputs[loop.carries :], list[Track](), list[Track | None]()
        results, stacks, operands = [], dict[Node, View](), []
        start, end = (loop.length, 0) if loop.reverse else (0, loop.length)
        for first, old, new in zip(firsts, body.inputs, body.outputs, strict=False):
            wraps = old not in ys and new not in ys and first.size > self._kept_carry
            slots = View.fresh((2 if wraps else loop.length + 1, *first.shape), first.dtype)
            track = Track(slots.buffer.view(first.shape), first.size, wraps=wraps)
            self.store(self.place(first), first, track.at(start))
            operands.append(slots)
            results.append(track.at(end))
            for node, tracks, ahead in (
                (old, reads, loop.reverse),
                (new, writes, not loop.reverse),
            ):
                tracks.append(dataclasses.replace(track, ahead=int(ahead)))
                if not wraps:
                    shape = (loop.length, *first.shape)
                    stacks[node] = View.of(slots.buffer, shape, slots.strides, ahead * first.size)
        stores = [(scan, slots) for slots in operands]
        for x in sequences:
            operands.append(view := self._contiguous(x, strided=True))
            reads.append(Track.along(view))
        row_major = {x for node in body.nodes() if node.op not in _STRIDED for x in node.operands}
        for x, part in zip(captured, loop.parted(body.inputs)[2], strict=True):
            operands.append(view := self._contiguous(x, strided=part not in row_major))
            reads.append(Track(view))
        for y in ys:
            if y in stacks:
                writes.append(None)
            else:
                stacks[y] = View.fresh((loop.length, *y.shape), y.dtype)
                writes.append(Track.along(stacks[y]))
                stores.append((scan, stacks[y]))
        kernel = self._new(Kernel((), [scan], operands, tracks=[*reads, *writes]))
        for _, view in stores:
            self.store(kernel, scan, view)
        self._results[scan] = [*results, *(stacks[y] for y in ys)]

    def _reduce(self, node: Node) -> None:
        kernel = self.place(node.operands[0], node.param)
        self.views[node] = view = View.fresh(node.shape, node.dtype)
        kernel.axes = node.param
        kernel.reductions.append((node, view.broadcast(kernel.shape)))
        self._writers[view.buffer].append(kernel)

    def _assemble(self, node: Node) -> None:
        """Have each part of a PAD or a CONCAT written straight into its place."""
        whole = View.fresh(node.shape, node.dtype)
        if node.op is Primitive.PAD:
            kernel = self.place(node.operands[0])
            value = np.zeros((), node.dtype)
            zero = Node(Primitive.CONSTANT, (), (), node.dtype, value)
            zeros = View(
                Buffer(1, node.dtype, Storage.CONSTANT, value), node.shape, (0,) * len(node.shape)
            )
            filler = self._new(Kernel(node.shape, loads={zero: zeros}))
            self.store(filler, zero, whole)
            self.store(kernel, node.operands[0], whole.slice(node.param))
            self._order([filler], kernel)
        else:
            whole = self._room_for(node)
            spans, start = [range(length) for length in node.shape], 0
            for part in node.operands:
                spans[node.param] = range(start, start := start + part.shape[node.param])
                self.store(self.place(part), part, whole.slice(spans))
            # Otherwise each reader of the whole would have to be ordered after each writer.
            barrier = Kernel(())
            self._order(self._writers[whole.buffer], barrier)
            self._writers[whole.buffer] = [barrier]
        self.views[node] = whole

    def _host(self, node: Node, axes: tuple[int, ...]) -> Kernel | None:
        """Find an existing kernel that `node` may join."""
        for kernel in self._candidates(node):
            if len(kernel.body) >= _FULL and node not in kernel:
                continue
            if axes and (kernel.roots or kernel.axes not in ((), axes)):
                continue
            _, loads = self._expression(node, kernel)
            if not self._leads_to(kernel, (k for load in loads for k in self._producers(load))):
                return kernel
        return None

    def _candidates(self, node: Node) -> Iterator[Kernel]:
        computed, loads = self._expression(node, None)
        homes = {self._homes[each] for each in (*computed, *loads) if each in self._homes}
        yield from sorted(homes, key=self.kernels.__getitem__, reverse=True)
        for view in (self.views[load] for load in loads if load in self.views):
            if view.elements == node.size:
                for reader in self._readers[view.buffer][-1:]:
                    if reader.shape == node.shape and not reader.roots:
                        yield reader
        if node.size <= self._tiny and node.shape in self._latest:
            yield self._latest[node.shape]

    def _producers(self, node: Node) -> list[Kernel]:
        return self._writers[self.views[node].buffer] if node in self.views else [self._homes[node]]

    def _expression(self, node: Node, kernel: Kernel | None) -> tuple[list[Node], list[Node]]:
        """Return what `kernel` would have to compute, operands first, and to load, for `node`."""
        computed, loads = self._walk(node, kernel, set())
        unstored = collections.defaultdict(set)
        for load in loads:
            if load not in self.views and load.size > self._tiny:
                unstored[self._homes[load]].add(load)
        again = {each for group in unstored.values() for each in self._since_one_source(group)}
        return self._walk(node, kernel, again) if again else (computed, loads)

    def _walk(
        self, node: Node, kernel: Kernel | None, again: set[Node]
    ) -> tuple[list[Node], list[Node]]:
        computed, loads, seen, stack = [], [], set(), [node]
        while stack:
            each = stack.pop()
            if each in seen or (kernel and each in kernel):
                continue
            seen.add(each)
            known = each in self._homes and each not in again and not self._cheap(each)
            if known or each in self.views:
                loads.append(each)
            else:
                computed.append(each)
                stack.extend(each.operands)
        return sorted(computed, key=lambda each: each.serial), loads

    def _since_one_source(self, values: set[Node]) -> set[Node]:
        """Return the few operations that lead to `values` from a single array, if there are."""
        operations: set[Node] = set()
        while len(values) > 1:
            latest = max(values, key=lambda each: each.serial)
            if latest in self.views or latest.op not in ELEMENTWISE or len(operations) > _REPEATED:
                return set()
            operations.add(latest)
            values = values - {latest} | {x for x in latest.operands if not self._is_small(x)}
        return operations

    def _is_small(self, node: Node) -> bool:
        return node in self.views and self.views[node].elements < node.size

    def _cheap(self, node: Node) -> bool:
        """Tell whether computing `node` again beats storing and loading it."""
        operations: set[Node] = set()
        arrays, stack = set(), [node]
        while stack:
            each = stack.pop()
            if each in self.views:
                if not self._is_small(each):
                    arrays.add(each)
            elif each.op not in _QUICK or len(operations) > _CHEAP:
                return False
            elif each not in operations:
                operations.add(each)
                stack.extend(each.operands)
        return len(arrays) <= 2

    def _compute(self, kernel: Kernel, node: Node) -> None:
        computed, loads = self._expression(node, kernel)
        for load in loads:
            kernel.loads[load] = self._in_memory(load)
            self._note_read(kernel, kernel.loads[load])
        for each in computed:
            kernel.body[each] = None
            self._homes.setdefault(each, kernel)
            self._chains.pop(each, None)


def _transposed_rooms(nodes: Iterable[Node]) -> Iterator[tuple[Node, View]]:
    """Yield the nodes that could not be transposed and reshaped if they were stored row-major."""
    for node in nodes:
        if node.op is Primitive.RESHAPE and (moved := node.operands[0]).op is Primitive.TRANSPOSE:
            (x,), order = moved.operands, moved.param
            usual = View.fresh(x.shape, x.dtype).transpose(order)
            if order[-1] == len(order) - 1 and x.shape[-1] > 1 and not usual.reshape(node.shape):
                yield x, View.fresh(moved.shape, x.dtype).transpose(np.argsort(order).tolist())


def _in_order(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Keep the graph's order, but pull what a kernel waits for in front of it."""
    ordered: dict[Kernel, None] = {}
    stack = list(kernels)[::-1]
    while stack:
        if waiting := [kernel for kernel in stack[-1].after if kernel not in ordered]:
            stack.extend(reversed(waiting))
        else:
            ordered[stack.pop()] = None
    # A barrier writes nothing. Nor does the end of a long chain, that its users computed again.
    return [kernel for kernel in ordered if kernel.writes()]
