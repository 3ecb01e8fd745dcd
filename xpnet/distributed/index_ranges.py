"""Proving that each part of an index array picks only from its own block of a table.

That is so when each image is read at places of its own, or each row at its label. A rank then needs
no other rank's rows. The proof is by interval arithmetic, on each of so many equal parts of a
flattened array. The bounds are Python's integers, which do not overflow.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive as Op

_EFFORT = 300  # Nodes to look at, which also limits the depth of the recursion.


class Range(NamedTuple):
    """The lowest and the highest value in each part."""

    low: Any
    high: Any


Facts = dict[Node, Range]
"""What the conditions of enclosing `where`s say of arrays that have their shape."""


def stays_in_block(indices: Node, length: int, blocks: int) -> bool:
    """Tell whether part `k` of `indices` lies in block `k` of a table, or outside the table."""
    if indices.size % blocks or length % blocks:
        return False
    return bool(_Prover(blocks).confined(indices, {}, length).all())


class _Prover:
    def __init__(self, parts: int) -> None:
        self._parts, self._effort = parts, _EFFORT
        self._known: Facts = {}

    def confined(self, node: Node, facts: Facts, length: int) -> Any:
        self._effort -= 1
        if node.op is Op.RESHAPE and self._effort > 0:
            return self.confined(node.operands[0], {}, length)
        if node.op is Op.WHERE and self._effort > 0:
            ways = self._branches(node, facts)
            return np.all([never | self.confined(x, f, length) for x, f, never in ways], axis=0)
        (low, high), unit = self._range(node, facts), length // self._parts
        starts = np.arange(self._parts) * unit
        return (low >= starts) & (high < starts + unit) | (high < 0) | (low >= length)

    def _range(self, node: Node, facts: Facts) -> Range:
        if node in facts:
            return facts[node]
        if all(node.serial < known.serial for known in facts):  # They say nothing about it.
            if node not in self._known:
                self._known[node] = self._within_dtype(node, {})
            return self._known[node]
        return self._within_dtype(node, facts)

    def _within_dtype(self, node: Node, facts: Facts) -> Range:
        self._effort -= 1
        limits = np.iinfo(node.dtype)
        found = self._computed(node, facts) if self._effort > 0 else None
        if found is None or np.min(found.low) < limits.min or np.max(found.high) > limits.max:
            found = Range(limits.min, limits.max)
        return Range(*(np.broadcast_to(end, self._parts).astype(object) for end in found))

    def _computed(self, node: Node, facts: Facts) -> Range | None:
        """Bound a node. One that does not fall into equal parts has the same bounds for all."""
        parts = 1 if node.size % self._parts else self._parts
        if node.op is Op.IOTA:
            starts = np.arange(parts) * (node.size // parts)
            return Range(starts, starts + node.size // parts - 1)
        if node.op is Op.CONSTANT:
            values = node.param.reshape(parts, -1)
            return Range(values.min(axis=1), values.max(axis=1))
        if node.op is Op.WHERE:
            ways = [(self._range(x, f), never) for x, f, never in self._branches(node, facts)]
            lows = [np.where(never, 2**64 + 0 * r.low, r.low) for r, never in ways]
            highs = [np.where(never, -(2**64) + 0 * r.low, r.high) for r, never in ways]
            return Range(np.min(lows, axis=0), np.max(highs, axis=0)) if ways else None
        if not node.operands or any(x.dtype.kind not in "iu" for x in node.operands):
            return None
        if node.op in (Op.RESHAPE, Op.BROADCAST):
            low, high = self._range(node.operands[0], {})
            return Range(low, high) if _keeps_parts(node, parts) else Range(min(low), max(high))
        if node.op in (Op.IDENTITY, Op.STOP_GRADIENT, Op.CAST):
            return self._range(node.operands[0], facts)
        if node.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.MINIMUM, Op.MAXIMUM):
            return self._combined(node, facts)
        return None

    def _combined(self, node: Node, facts: Facts) -> Range:
        x, y = node.operands
        if divisor := _divisor_of_remainder(node):
            return Range(0, divisor - 1)
        a, b = self._range(x, facts), self._range(y, facts)
        match node.op:
            case Op.ADD:
                return Range(a.low + b.low, a.high + b.high)
            case Op.SUBTRACT:
                return Range(a.low - b.high, a.high - b.low)
            case Op.MULTIPLY:
                corners = [p * q for p in a for q in b]
                return Range(np.min(corners, axis=0), np.max(corners, axis=0))
            case Op.MAXIMUM:
                return Range(np.maximum(a.low, b.low), np.maximum(a.high, b.high))
        high = np.minimum(a.high, b.high)
        if y.op is Op.SUBTRACT and y.operands[1] is x and min(a.low) >= 0 and min(b.low) >= 0:
            high = np.minimum(high, self._range(y.operands[0], facts).high // 2)  # A reflection.
        return Range(np.minimum(a.low, b.low), high)

    def _branches(self, node: Node, facts: Facts) -> list[tuple[Node, Facts, Any]]:
        """List a `where`'s branches, what holds in each, and the parts that never take it."""
        condition, *branches = node.operands
        ways = []
        for branch, holds in zip(branches, (True, False), strict=True):
            known, never = dict(facts), np.zeros(self._parts, bool)
            for smaller, larger, gap in _orderings(condition, holds):
                a, b = self._range(smaller, known), self._range(larger, known)
                never |= a.low + gap > b.high
                for x, found in (
                    (smaller, Range(a.low, np.minimum(a.high, b.high - gap))),
                    (larger, Range(np.maximum(b.low, a.low + gap), b.high)),
                ):
                    if _number(x) is None:
                        known[x] = found
            if _never_equal(condition) and holds:
                continue
            if not never.all():
                ways.append((branch, known, never))
        return ways


def _orderings(condition: Node, holds: bool) -> Iterator[tuple[Node, Node, int]]:
    """Yield `(a, b, gap)` for integers of which a condition's value implies `a + gap <= b`."""
    pending = [condition]
    while pending:
        node = pending.pop()
        if node.op is (Op.BITWISE_AND if holds else Op.BITWISE_OR):
            pending += node.operands
        elif node.op in (Op.LESS, Op.LESS_EQUAL) and node.operands[0].dtype.kind in "iu":
            a, b = node.operands if holds else node.operands[::-1]
            yield a, b, int((node.op is Op.LESS) == holds)


def _number(node: Node) -> int | None:
    """Return the one value of a constant, wherever it has been broadcast to."""
    while node.op in (Op.BROADCAST, Op.RESHAPE):
        node = node.operands[0]
    return int(node.param.item()) if node.op is Op.CONSTANT and node.size == 1 else None


def _never_equal(condition: Node) -> bool:
    """Match a test of two different constants, such as whether a divisor is 0."""
    while condition.op in (Op.BROADCAST, Op.RESHAPE):
        condition = condition.operands[0]
    if condition.op is not Op.EQUAL or condition.operands[0].dtype.kind == "f":
        return False
    a, b = map(_number, condition.operands)
    return None not in (a, b) and a != b


def _divisor_of_remainder(node: Node) -> int | None:
    """Match `x - x // n * n` for a positive constant `n`."""
    x, product = node.operands
    if node.op is not Op.SUBTRACT or product.op is not Op.MULTIPLY:
        return None
    quotient, n = product.operands[0], _number(product.operands[1])
    if quotient.op is not Op.FLOOR_DIVIDE or quotient.operands[0] is not x:
        return None
    return n if n and n > 0 and _number(quotient.operands[1]) == n else None


def _keeps_parts(node: Node, parts: int) -> bool:
    """Tell whether each part of a view comes from the same part of its operand."""
    if node.op is Op.RESHAPE:
        return True
    pairs = zip(node.operands[0].shape, node.shape, strict=True)
    leading = itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)
    return not math.prod(length for length, _ in leading) % parts
