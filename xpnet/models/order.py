"""The order in which a functional model lists its layers, and so its weights."""

import collections
from collections.abc import Sequence
from typing import Any

from xpnet.layers import Layer
from xpnet.layers.symbols import Call, Symbol, symbols_in


def by_depth(outputs: Any, wiring: Sequence[Call]) -> list[Layer]:
    """List the layers of `wiring` and its Inputs as Keras does, so that its weights fit.

    Those farthest from the outputs come first. Ties go to the one that a depth-first walk from
    the outputs meets first.
    """
    inside = set(wiring)
    met: dict[Call, list[Call]] = {}
    finished: list[Call] = []

    def calls_of(tree: Any) -> list[Call]:
        calls = (symbol.call for symbol in _in_key_order(tree))
        return [call for call in calls if call in inside or not call.sources]

    pending = [(call, False) for call in reversed(calls_of(outputs))]
    while pending:
        call, leaving = pending.pop()
        if leaving:
            finished.append(call)
        elif call not in met:
            met[call] = calls_of(call.arguments)
            pending += [(call, True), *((source, False) for source in reversed(met[call]))]

    depths: dict[Call | Layer, int] = collections.defaultdict(int)
    for call in reversed(finished):
        depths[call.layer] = depth = max(depths[call], depths[call.layer])
        for source in met[call]:
            depths[source] = max(depths[source], depth + 1)
    return sorted(dict.fromkeys(call.layer for call in met), key=lambda layer: -depths[layer])


def _in_key_order(tree: Any) -> list[Symbol]:
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree, key=str)]
    if isinstance(tree, list | tuple):
        return [symbol for part in tree for symbol in _in_key_order(part)]
    return symbols_in(tree)
