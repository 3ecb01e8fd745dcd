"""An ONNX graph under construction."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpnet._base.extras import need
from xpnet.graph.primitives import Primitive
from xpnet.interop.onnx.layout import Order, places, plain
from xpnet.interop.onnx.writing.terms import Length, Term, length_of


class Stored(NamedTuple):
    """The tensor that holds a term, and the order of its axes."""

    name: str
    order: Order


class Builder:
    """Collects nodes and constants. Those that no output needs are left out in the end.

    Terms stay in whichever order their operator gives them, and are transposed only on demand.
    """

    def __init__(self, reserved: Sequence[str]) -> None:
        self.onnx = need("onnx", "onnx")
        self.nodes: dict[str, Any] = {}  # By the name of the first output.
        self.constants: dict[str, Any] = {}
        self.stored: dict[Term, Stored] = {}
        self.term: Term  # The one being written.
        self._reserved, self._numbers = set(reserved), itertools.count()
        self._arranged: dict[tuple[Term, Order], str] = {}
        self._axes: dict[tuple[int, ...], tuple[str, int]] = {}  # Where each free length shows.

    def name(self, stem: str) -> str:
        names = (f"{self.term.origin}/{stem}_{n}".lstrip("/") for n in self._numbers)
        return next(name for name in names if name not in self._reserved)

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = self.name(op)
        self.nodes[name] = self.onnx.helper.make_node(op, inputs, [name], name, **attributes)
        return name

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = self.name("constant")
        self.constants[name] = np.asarray(value, dtype)
        return name

    def cast(self, name: str, old: Any, new: Any) -> str:
        if np.dtype(old) == new:
            return name
        return self("Cast", name, to=self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(new)))

    def port(self, name: str, term: Term, free: Mapping[Length, str] = {}) -> Any:
        """Describe an input or an output. `free` has the names of free lengths."""
        shape = [n if isinstance(n, int) else free.get(n) for n in term.shape]
        kind = self.onnx.helper.np_dtype_to_tensor_dtype(term.dtype)
        return self.onnx.helper.make_tensor_value_info(name, kind, shape)

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[None]:
        """Collect nodes apart. They read earlier tensors, but no later node reads theirs."""
        outer = self.nodes, self._arranged, self._axes
        self.nodes, self._arranged, self._axes = {}, dict(self._arranged), dict(self._axes)
        yield
        self.nodes, self._arranged, self._axes = outer

    def keep(self, term: Term, stored: Stored) -> None:
        self.stored[term] = stored
        for place, axis in enumerate(stored.order):
            if isinstance(length := term.shape[axis], tuple):
                self._axes.setdefault(length, (stored.name, place))

    def order(self, *terms: Term) -> Order:
        """Choose the order to combine terms in: that of the first which is not stored plainly."""
        orders = [self.stored[t.narrow].order for t in terms if t.narrow in self.stored]
        return next((o for o in orders if o != plain(len(o))), plain(terms[0].rank))

    def get(self, term: Term, order: Order | None = None) -> str:
        """Return a tensor that holds `term` in this order, by default the plain one."""
        key = term, plain(term.rank) if order is None else order
        if key not in self._arranged:
            self._arranged[key] = self._written(*key)
        return self._arranged[key]

    def arrange(self, stored: Stored, order: Order) -> str:
        name, old = stored
        return name if old == order else self("Transpose", name, perm=places(old, order))

    def _written(self, term: Term, order: Order) -> str:
        if term.op is Primitive.BROADCAST:
            lengths = [term.shape[a] if term.narrow.shape[a] == 1 else 1 for a in order]
            return self("Expand", self.get(term.narrow, order), self.integers(lengths))
        if term.op is not Primitive.CONSTANT:
            return self.arrange(self.stored[term], order)
        if (array := term.constant) is not None:
            return self.constant(array.transpose(order))
        first = tuple(slice(None if isinstance(n, int) else 1) for n in term.shape)
        row = term.nodes[0].param[first]
        if row.size and all((node.param == row).all() for node in term.nodes):
            return self("Expand", self.constant(row.transpose(order)), self.shape(term, order))
        if any(node.size != 1 or node.param.item() % 1 for node in term.nodes):
            raise term.refusal("a constant")
        number = self.integers([length_of(node.param.item() for node in term.nodes)])
        return self.cast(self("Reshape", number, self.shape(term, order)), "int64", term.dtype)

    def operand(self, term: Term, order: Order) -> str:
        """Like `get`, for an operator that broadcasts another operand of full rank with it."""
        array = term.narrow.constant
        if array is None:
            return self.get(term.narrow, order)
        array = array.transpose(order)
        ones = len(list(itertools.takewhile(lambda n: n == 1, array.shape)))
        return self.constant(array.reshape(array.shape[ones:]))

    def shape(self, term: Term, order: Order) -> str:
        return self.integers([term.shape[axis] for axis in order])

    def integers(self, numbers: Sequence[Length]) -> str:
        """Return an int64 vector, computed from the shapes of tensors where it is not fixed."""
        if all(isinstance(number, int) for number in numbers):
            return self.constant(numbers, "int64")
        parts = [self.integers([n]) if isinstance(n, int) else self._free(n) for n in numbers]
        return self("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def _free(self, wanted: tuple[int, ...]) -> str:
        """Write a number as `factor * lengths + offset`, for a product of known lengths."""
        for count in (1, 2, 3):
            for lengths in itertools.combinations(self._axes, count):
                product = np.prod(lengths, axis=0)
                high, low = product.argmax(), product.argmin()
                factor = (wanted[high] - wanted[low]) // (np.ptp(product) or 1)
                if isinstance(offset := length_of(wanted - factor * product), int):
                    found = [self._axes[length] for length in lengths]
                    name, *others = (self("Shape", x, start=a, end=a + 1) for x, a in found)
                    for other in others if factor == 1 else [*others, self.integers([int(factor)])]:
                        name = self("Mul", name, other)
                    return self("Add", name, self.integers([offset])) if offset else name
        raise self.term.refusal("a length or a count")

    def finish(self, outputs: dict[str, str]) -> tuple[list[Any], dict[str, Any]]:
        """Return the nodes and constants behind `outputs`, which names the tensors to give out."""
        renamed: dict[str, str] = {}
        for name, tensor in outputs.items():
            fresh = tensor in self.nodes and tensor not in renamed
            renamed[tensor if fresh else self("Identity", tensor)] = name
        needed, nodes = set(renamed), []
        for node in reversed(self.nodes.values()):
            if needed.intersection(node.output):
                needed.update(rename(node, renamed))
                nodes.append(node)
        return nodes[::-1], {name: x for name, x in self.constants.items() if name in needed}


def rename(node: Any, new: Mapping[str, str]) -> list[str]:
    """Rename the tensors of a node and of its body. Return the old names of those that are read."""
    read = list(node.input)
    for names in (node.input, node.output):
        names[:] = [new.get(name, name) for name in names]
    return read + [
        x for each in node.attribute for inner in each.g.node for x in rename(inner, new)
    ]
