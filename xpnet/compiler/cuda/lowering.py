"""Choosing the tasks that compute each of the fuser's kernels, by shapes and options alone."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from xpnet.compiler.cuda import cublas
from xpnet.compiler.cuda.exchange import Exchange
from xpnet.compiler.cuda.gather import Take
from xpnet.compiler.cuda.loops import Map, Reduce
from xpnet.compiler.cuda.pooling import Pool, Unpool
from xpnet.compiler.cuda.products import DirectProduct, Product, as_products
from xpnet.compiler.cuda.scatter import scatter_add
from xpnet.compiler.cuda.schedule import is_short
from xpnet.compiler.cuda.tasks import GpuTarget, Task
from xpnet.compiler.cuda.tiles import tiled
from xpnet.compiler.cuda.tiling import choose_tiling
from xpnet.compiler.kernels import Buffer, Kernel, Storage, View
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive

# Limits on a product's multiplications.
_DIRECT_UP_TO = 2**22
_LIBRARY_FROM = 2**30
_LIBRARY_FROM_WITH_TENSOR_CORES = 2**26  # They serve TF32 and float64.

_SMALL = 2**18  # Elements that take less time to read again than a launch takes.
_MAPS = {
    Primitive.TAKE: Take,
    Primitive.MAX_POOL: Pool,
    Primitive.POOL_ARGMAX: Pool,
    Primitive.SUM_POOL: Pool,
    Primitive.UNPOOL: Unpool,
}


def lower(kernel: Kernel, target: GpuTarget) -> Sequence[Task]:
    """Return the tasks that compute `kernel`, in an order in which they can run."""
    if kernel.reductions:
        return _reduction(kernel, target)
    if not kernel.roots:
        return [Map(kernel, target)]
    op = kernel.roots[0].op
    if op is Primitive.ALL_REDUCE:
        return [Exchange(kernel)]
    if op is Primitive.SCATTER_ADD:
        return scatter_add(kernel, target)
    return [_MAPS[op](kernel, target)] if op in _MAPS else _products(kernel, target)


def _reduction(kernel: Kernel, target: GpuTarget) -> Sequence[Task]:
    whole = Reduce(kernel, target)
    if not kernel.stores or 0 not in kernel.axes or whole.outputs * whole.terms > _SMALL:
        return whole.split()
    # Without its sums across the rows, the elementwise work can join a chain of rows.
    terms = {
        x: View.fresh(x.shape, x.dtype) for x in (node.operands[0] for node, _ in kernel.reductions)
    }
    stores = [*kernel.stores, *terms.items()]
    elementwise = dataclasses.replace(kernel, stores=stores, axes=(), reductions=[])
    rest = Kernel(kernel.shape, loads=terms, axes=kernel.axes, reductions=kernel.reductions)
    return [Map(elementwise, target), *Reduce(rest, target).split()]


def _products(kernel: Kernel, target: GpuTarget) -> Sequence[Task]:
    parts = as_products(kernel)
    # The parts run side by side.
    share = max(1, target.processors // max(1, sum(product.k > 0 for _, product in parts)))
    return [task for part in parts for task in _product(*part, target._replace(processors=share))]


def _product(kernel: Kernel, product: Product, target: GpuTarget) -> Sequence[Task]:
    root = kernel.roots[0]
    if not product.k:  # No tap reaches these positions.
        zero = Buffer(1, root.dtype, Storage.CONSTANT, np.zeros(1, root.dtype))
        zeros = zero.view((1,) * len(kernel.shape)).broadcast(kernel.shape)
        return [_remainder(kernel, zeros, kernel.stores, target)]
    if root.op is Primitive.MATMUL and root.dtype.kind == "f":
        tensor_cores = target.tf32 or root.dtype == np.float64
        if product.work >= (_LIBRARY_FROM_WITH_TENSOR_CORES if tensor_cores else _LIBRARY_FROM):
            return list(_by_library(kernel, target))
    direct = DirectProduct(kernel, target, product)
    coalesced = not product.right.along_k or product.k <= 32
    if root.dtype != np.float32 or (
        product.work <= _DIRECT_UP_TO and coalesced and is_short(direct, direct.rows)
    ):
        return [direct]
    return tiled(kernel, target, product, choose_tiling(product, target))


def _remainder(
    kernel: Kernel, root: View, stores: list[tuple[Node, View]], target: GpuTarget
) -> Map:
    """Return the elementwise work of a kernel whose root is already in memory."""
    loads = {kernel.roots[0]: root, **kernel.loads}
    return Map(Kernel(kernel.shape, loads=loads, body=kernel.body, stores=stores), target)


def _by_library(kernel: Kernel, target: GpuTarget) -> Iterator[Task]:
    root, operands = kernel.roots[0], []
    for node, view in zip(root.operands, kernel.operands, strict=True):
        operands.append(view)
        if cublas.transposed(view) is None:
            operands[-1] = View.fresh(node.shape, node.dtype)
            yield Map(Kernel(node.shape, loads={node: view}, stores=[(node, operands[-1])]), target)
    result = View.fresh(root.shape, root.dtype)
    for node, view in kernel.stores:
        whole = view == view.buffer.view(root.shape) and view.buffer.size == root.size
        if node is root and whole and view.buffer.storage is Storage.ARENA:
            result = view
    yield cublas.LibraryProduct(operands[0], operands[1], result, target.tf32)
    if stores := [store for store in kernel.stores if store != (root, result)]:
        yield _remainder(kernel, result, stores, target)
