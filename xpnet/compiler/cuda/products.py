"""Matrix products, convolutions and their gradients, all as one kind of product."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpnet.compiler.cuda import phases, windows
from xpnet.compiler.cuda.code import Address, CudaCode, Position, alignment, digits, width_for
from xpnet.compiler.cuda.instructions import multiply_add
from xpnet.compiler.cuda.loops import Sum
from xpnet.compiler.cuda.phases import Phases
from xpnet.compiler.cuda.tasks import GpuTarget
from xpnet.compiler.kernels import Buffer, Kernel, View
from xpnet.graph.primitives import Primitive


class Factor(NamedTuple):
    """A matrix with a row for each of the product's rows, or columns, and a term in each column.

    `locate(row, term)` gives an element's offset, and the condition under which it is not padding.
    It may use the variable `matrix`. Neighbours in memory are a row's terms if `along_k`, and else
    a term's rows; `width` of them can be read at once. A right factor's rows are `step` apart.
    """

    buffer: Buffer
    locate: Callable[[str, str], tuple[str, str]]
    along_k: bool
    width: int
    step: int = 0


class Product(NamedTuple):
    """`result[matrix, i, j]` is the sum of `left[i, t] * right[j, t]` over the `k` terms `t`.

    If `by_row`, position `i` along the result's first axis needs only that of the first operand.
    """

    matrices: int
    m: int
    n: int
    k: int
    left: Factor
    right: Factor
    by_row: bool = True

    @property
    def work(self) -> int:
        return self.matrices * self.m * self.n * self.k


def _strided(view: View, transposed: bool = False) -> Factor:
    *batch, rows, terms = range(len(view.shape))
    if transposed:
        rows, terms = terms, rows

    def locate(row: str, term: str) -> tuple[str, str]:
        position = Position({"matrix": batch, row: [rows], term: [terms]})
        return position.address(view).offset, "true"

    along_k = view.strides[rows] != 1
    inner = terms if along_k else rows
    others = [stride for axis, stride in enumerate(view.strides) if axis != inner]
    counts = alignment(view), view.shape[inner], *others
    width = width_for(*counts) if view.strides[inner] == 1 else 1
    return Factor(view.buffer, locate, along_k, width, view.strides[rows])


def _matrix(view: View) -> View:
    """See a contiguous array as a matrix whose columns are its last axis."""
    shape = (math.prod(view.shape[:-1]), view.shape[-1])
    return View.of(view.buffer, shape, (shape[1], 1), view.offset)


def _patches(images: View, find: Callable[[str, str], windows.Pixel]) -> Factor:
    """A row for each pixel, with a term for each tap and channel of what `find` gives for it."""
    channels = images.shape[-1]

    def locate(pixel: str, term: str) -> tuple[str, str]:
        number, real = find(pixel, f"{term} / {channels}")
        return f"{images.offset} + {number} * {channels} + {term} % {channels}", real

    # With very few channels, the next pixel is nearer than the next tap.
    return Factor(images.buffer, locate, channels >= 4, width_for(alignment(images), channels))


def _matmul(kernel: Kernel) -> Product:
    left, right = kernel.operands
    *batch, m, n = kernel.shape
    return Product(math.prod(batch), m, n, left.shape[-1], _strided(left), _strided(right, True))


def _conv(kernel: Kernel) -> Product:
    (x, weights), sliding = kernel.operands, kernel.roots[0].param
    left = _patches(x, lambda o, tap: windows.source(sliding, x.shape, kernel.shape, o, tap))
    k, n = _matrix(weights).shape
    return Product(1, math.prod(kernel.shape[:-1]), n, k, left, _strided(_matrix(weights), True))


def _conv_input_grad(part: Kernel, axes: Sequence[Phases]) -> Product:
    """Each phase is a matrix of its own."""
    dy, weights = part.operands
    *size, n, filters = weights.shape
    pixels, sliding = part.shape[-len(dy.shape) :], tuple(axis.window for axis in axes)
    left = _patches(dy, lambda i, tap: windows.source(sliding, dy.shape, pixels, i, tap))
    counts, taps = [axis.number for axis in axes], [len(axis.taps) for axis in axes]

    def locate(channel: str, term: str) -> tuple[str, str]:
        places = zip(
            axes, digits("matrix", counts), digits(f"{term} / {filters}", taps), strict=True
        )
        tap = [f"({axis.taps.start} + {p} + {t} * {axis.taps.step})" for axis, p, t in places]
        row = f"{windows.row_major(tap, size)} * {n} + {channel}"
        return f"{weights.offset} + ({row}) * {filters} + {term} % {filters}", "true"

    right = Factor(weights.buffer, locate, True, width_for(alignment(weights), filters), filters)
    m, k = math.prod(pixels[:-1]), math.prod(taps) * filters
    return Product(math.prod(counts), m, n, k, left, right, by_row=max(counts) == 1)


def _conv_kernel_grad(kernel: Kernel) -> Product:
    (x, dy), sliding = kernel.operands, kernel.roots[0].param
    patches = _patches(x, lambda o, tap: windows.source(sliding, x.shape, dy.shape, o, tap))
    left = patches._replace(
        locate=lambda row, pixel: patches.locate(pixel, row), along_k=not patches.along_k
    )
    k, n = _matrix(dy).shape
    right = _strided(_matrix(dy), True)
    return Product(1, math.prod(kernel.shape[:-1]), n, k, left, right, by_row=False)


_WHOLE = {
    Primitive.MATMUL: _matmul,
    Primitive.CONV: _conv,
    Primitive.CONV_KERNEL_GRAD: _conv_kernel_grad,
}


def as_products(kernel: Kernel) -> list[tuple[Kernel, Product]]:
    """Return the parts of a kernel whose root is a contraction, each with its product."""
    if (op := kernel.roots[0].op) is Primitive.CONV_INPUT_GRAD:
        return [(part, _conv_input_grad(part, axes)) for part, axes in phases.split(kernel)]
    return [(kernel, _WHOLE[op](kernel))]


class DirectProduct(Sum):
    """A product of any dtype, read straight from global memory. It suits small ones."""

    def __init__(self, kernel: Kernel, target: GpuTarget, product: Product) -> None:
        super().__init__(kernel, target, product.k)
        self.product = product
        by_row = int(product.by_row)
        self.uses(kernel.operands[:by_row], kernel.operands[by_row:], width_for(product.n))

    def add_term(self, code: CudaCode, width: int, totals: Sequence[str]) -> None:
        _, m, n, _, left, right, _ = self.product
        code.line(f"const Index matrix = o / {m * n}, m = o / {n} % {m}, n = o % {n};")
        offset, real = left.locate("m", "r")
        a = code.let(f"{real} ? {code.array(left.buffer)}.at<1>({offset})[0] : 0")
        aligned = right.width > 1 and not right.along_k
        b = code.load(Address(right.buffer, right.locate("n", "r")[0], right.step, aligned), width)
        dtype, total = self.totals[0].dtype, f"{totals[0]}[j]"
        code.line(f"EACH(j, {width}) {total} = {multiply_add(dtype, a, f'{b}[j]', total)};")
