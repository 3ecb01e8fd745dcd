"""One element of a product, a convolution, a pool or a lookup, as C loops."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from xpnet.compiler.kernels import View
from xpnet.graph.groups import count_groups
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive, Window, count_taps
from xpnet.interop.c.code import Code, numbered
from xpnet.interop.c.expressions import Expressions, c_type, literal
from xpnet.interop.c.layout import Layout, linear, stored_by
from xpnet.interop.c.sums import in_runs

RESULT = "acc"


class Root:
    """Writes code that leaves the element of `node` at `index` in the variable `RESULT`."""

    def __init__(
        self, code: Code, layout: Layout, spell: Expressions, node: Node, index: Sequence[str]
    ) -> None:
        self._code, self._spell, self._node, self._index = code, spell, node, index
        self._element = layout.element

    def write(self, operands: Sequence[View]) -> None:
        if self._node.op not in _WRITERS:
            raise ValueError(
                f"{self._node.origin or 'The model'} uses {self._node.op.name.lower()}, which "
                "belongs to taking gradients and has no C code. Keep it out of prediction."
            )
        _WRITERS[self._node.op](self, *operands)

    def matmul(self, left: View, right: View) -> None:
        *lead, row, column = self._index
        depth = left.shape[-1]
        with self._sum(depth) as add, self._code.loops(["k"], [depth]) as (k,):
            a = self._element(left, [*lead, row, k])
            add(a, self._element(stored_by(right, -1), [*lead, k, column]))

    def conv(self, x: View, kernel: View) -> None:
        batch, *_, out = self._index
        width = kernel.shape[-2]
        with (
            self._sum(count_taps(self._node.param) * width) as add,
            self._taps(x) as (taps, places),
            self._code.loops(["k"], [width]) as (k,),
        ):
            a = self._element(x, [batch, *places, self._grouped(k, width)])
            add(a, self._element(stored_by(kernel, -1), [*taps, k, out]))

    def conv_transpose(self, x: View, kernel: View) -> None:
        batch, *_, out = self._index
        groups = count_groups(self._node)
        width = kernel.shape[-1] // groups
        within = f"({out} % {kernel.shape[-2]})" if groups > 1 else out
        with (
            self._sum(count_taps(self._node.param) * width) as add,
            self._taps(x) as (taps, places),
            self._code.loops(["k"], [width]) as (k,),
        ):
            channel = self._grouped(k, width)
            a = self._element(x, [batch, *places, channel])
            add(a, self._element(stored_by(kernel, -2), [*taps, within, channel]))

    def sum_pool(self, x: View) -> None:
        batch, *_, channel = self._index
        with self._sum(count_taps(self._node.param)) as add, self._taps(x) as (_, places):
            add(self._element(x, [batch, *places, channel]))

    def max_pool(self, x: View) -> None:
        (batch, *_, channel), dtype = self._index, self._node.dtype
        self._start(-math.inf if dtype.kind == "f" else np.iinfo(dtype).min)
        with self._taps(x) as (_, places):
            value = self._element(x, [batch, *places, channel])
            self._code.assign(RESULT, self._spell.apply(Primitive.MAXIMUM, dtype, [RESULT, value]))

    def take(self, table: View, rows: View) -> None:
        first, *rest = self._index
        dtype, kind = self._node.dtype, rows.buffer.dtype
        self._code.assign(f"const {c_type(kind)} row", self._element(rows, [first]))
        checks = ["row >= 0"] if kind.kind == "i" else []
        checks += [f"row < {table.shape[0]}"] if table.shape[0] <= np.iinfo(kind).max else []
        if not table.strides[0] and not checks:
            self._code.add("(void)row;")
        value = self._element(table, ["row", *rest])
        if checks:
            missing = literal(math.nan if dtype.kind == "f" else 0, dtype)
            value = f"{' && '.join(checks)} ? {value} : {missing}"
        self._code.assign(f"const {c_type(dtype)} {RESULT}", value)

    def _start(self, value: float) -> None:
        dtype = self._node.dtype
        self._code.assign(f"{c_type(dtype)} {RESULT}", literal(value, dtype))

    @contextlib.contextmanager
    def _sum(self, terms: int) -> Iterator[Callable[..., None]]:
        """Start `RESULT` at 0. Yield a function that adds a value to it, or the product of two."""
        self._start(0)
        with in_runs(self._code, RESULT, self._node.dtype, terms) as count_term:

            def add(a: str, b: str | None = None) -> None:
                self._add(a, b)
                count_term()

            yield add

    def _add(self, a: str, b: str | None) -> None:
        node = self._node
        if b is None:
            self._code.add(f"{RESULT} += {a};")
        elif node.dtype.kind == "f":
            self._code.add(f"{RESULT} += {a} * {b};")
        elif node.dtype != node.operands[0].dtype:  # Quantized, with room for any sum.
            self._code.add(f"{RESULT} += ({c_type(node.dtype)}){a} * {b};")
        else:
            product = self._spell.apply(Primitive.MULTIPLY, node.dtype, [a, b])
            total = self._spell.apply(Primitive.ADD, node.dtype, [RESULT, product])
            self._code.assign(RESULT, total)

    def _grouped(self, k: str, width: int) -> str:
        """Spell the `k`th of the `width` channels that this element's group reads."""
        groups = count_groups(self._node)
        if groups == 1:
            return k
        share = self._node.shape[-1] // groups
        group = self._index[-1] if share == 1 else f"{self._index[-1]} / {share}"
        return f"({linear(0, [(group, width), (k, 1)])})"

    @contextlib.contextmanager
    def _taps(self, x: View) -> Iterator[tuple[list[str], list[str]]]:
        """Loop over the taps that read real input. Yield them, and the places that they read."""
        windows: Sequence[Window] = self._node.param
        locate = _spread_from if self._node.op is Primitive.CONV_INPUT_GRAD else _read_from
        sizes, places = [window.size for window in windows], []
        with self._code.loops(numbered("t", len(sizes)), sizes) as taps:
            conditions: list[str] = []
            for axis, (window, tap) in enumerate(zip(windows, taps, strict=True)):
                name, length = f"p{axis}", x.shape[axis + 1]
                start, place, inside = locate(window, self._index[axis + 1], tap, name, length)
                if inside or length > 1:
                    self._code.assign(f"const int32_t {name}", start)
                places.append(place)
                conditions += inside
            if not conditions:
                yield taps, places
                return
            with self._code.block(f"if ({' && '.join(conditions)})"):
                yield taps, places


def _read_from(
    window: Window, out: str, tap: str, name: str, length: int
) -> tuple[str, str, list[str]]:
    """Return the value of the variable `name`, the place read, and the conditions for reading."""
    last = window.source(window.outputs(length) - 1, window.size - 1)
    inside = [f"{name} >= 0"] * (window.before > 0) + [f"{name} < {length}"] * (last >= length)
    return linear(-window.before, [(out, window.stride), (tap, window.dilation)]), name, inside


def _spread_from(
    window: Window, out: str, tap: str, name: str, length: int
) -> tuple[str, str, list[str]]:
    """Do as `_read_from` for the transpose, in which the window moves over the output."""
    inside, place = [f"{name} >= 0", f"{name} < {length * window.stride}"], name
    if window.stride > 1:
        inside, place = [*inside, f"{name} % {window.stride} == 0"], f"{name} / {window.stride}"
    return linear(window.before, [(out, 1), (tap, -window.dilation)]), place, inside


_WRITERS: dict[Primitive, Callable[..., None]] = {
    Primitive.MATMUL: Root.matmul,
    Primitive.CONV: Root.conv,
    Primitive.CONV_INPUT_GRAD: Root.conv_transpose,
    Primitive.MAX_POOL: Root.max_pool,
    Primitive.SUM_POOL: Root.sum_pool,
    Primitive.TAKE: Root.take,
}
