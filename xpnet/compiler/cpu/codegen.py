"""From a graph to its stages."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from xpnet.compiler.cpu import exchange, loops, pooling, rows, stacks
from xpnet.compiler.cpu.conv_kernel_grad import pad_few_channels
from xpnet.compiler.cpu.convolutions import convolution
from xpnet.compiler.cpu.lookahead import Lookahead
from xpnet.compiler.cpu.matmul import mark_far_weights, matmul
from xpnet.compiler.cpu.narrow_conv import widen
from xpnet.compiler.cpu.scan import scan
from xpnet.compiler.cpu.small_matmul import is_small, small_matmul
from xpnet.compiler.cpu.split_k import halve_depth
from xpnet.compiler.cpu.stage import Stage
from xpnet.compiler.cpu.target import Target
from xpnet.compiler.fuse import fuse, fuse_step
from xpnet.compiler.invariants import mark_invariant
from xpnet.compiler.kernels import Kernel
from xpnet.compiler.simplify import Rule, simplify
from xpnet.graph.nodes import Graph
from xpnet.graph.primitives import Primitive

# The least work in a step that pays for one more thread, by whether the step updates Variables.
# Weights that nobody writes stay in each core's cache.
_THREAD_CYCLES = {True: 100_000, False: 50_000}

Generator = Callable[[Kernel, Target], Iterator[Stage]]

GENERATORS: dict[Primitive, Generator] = {
    Primitive.CONV: convolution,
    Primitive.CONV_INPUT_GRAD: convolution,
    Primitive.CONV_KERNEL_GRAD: convolution,
    Primitive.MAX_POOL: pooling.pool,
    Primitive.SUM_POOL: pooling.pool,
    Primitive.POOL_ARGMAX: pooling.pool,
    Primitive.UNPOOL: pooling.unpool,
    Primitive.TAKE: rows.take,
    Primitive.SCATTER_ADD: rows.scatter_add,
    Primitive.ALL_REDUCE: exchange.all_reduce,
}


def _is_product(kernel: Kernel) -> bool:
    return bool(kernel.roots) and kernel.roots[0].op is Primitive.MATMUL


def kernel_stages(
    kernel: Kernel, target: Target, lookahead: Lookahead | None = None
) -> Iterator[Stage]:
    invariant = all(view.buffer.invariant for view in kernel.writes())
    if _is_product(kernel):
        product = small_matmul if is_small(kernel) else matmul
        stages = product(kernel, target, None if invariant else lookahead)
    elif kernel.tracks:
        step = fuse_step(kernel, _rules(target))
        stages = iter([scan(kernel, step, functools.partial(kernel_stages, target=target), target)])
    elif kernel.roots:
        stages = GENERATORS[kernel.roots[0].op](kernel, target)
    else:
        stages = (loops.reduction if kernel.reductions else loops.elementwise)(kernel, target)
    work = kernel.work()
    for stage in stages:
        stage.work, stage.invariant = work, stage.invariant or invariant
        yield stage


def _rules(target: Target) -> list[Rule]:
    return [functools.partial(widen, target.lanes()), pad_few_channels]


def generate(graph: Graph, target: Target) -> list[Stage]:
    """Return the stages that compute `graph`, in order."""
    rules: list[Rule] = [*_rules(target), functools.partial(halve_depth, graph.updates)]
    kernels = fuse(simplify(graph, rules))
    mark_invariant(kernels, graph.updates)
    mark_far_weights(filter(_is_product, kernels))
    runs = list(stacks.runs(kernels))
    groups = list(stacks.run_stages(runs, functools.partial(kernel_stages, target=target), target))
    stages = list(itertools.chain(*groups))
    if useful_threads(graph, stages) > 1 or not (lookahead := Lookahead.find(kernels)):
        return stages
    for number, (kernel, *others) in enumerate(runs):
        if _is_product(kernel) and not others:
            groups[number] = list(kernel_stages(kernel, target, lookahead))
    return [lookahead.rewind(target), *itertools.chain(*groups)]


def useful_threads(graph: Graph, stages: Sequence[Stage]) -> int:
    """Count the threads that a step has enough work for."""
    shared = sum(stage.cycles for stage in stages if stage.chunks > 1 and not stage.invariant)
    return max(1, int(shared / _THREAD_CYCLES[bool(graph.updates)]))
