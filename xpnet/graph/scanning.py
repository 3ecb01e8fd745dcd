"""Tracing a step function once, with whatever it does besides returning arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xpnet.backends import Array
from xpnet.graph import recording, reducing, shaping
from xpnet.graph.loops.body import Body
from xpnet.graph.nodes import Node
from xpnet.graph.recording import Recording
from xpnet.graph.taps import Tap
from xpnet.graph.tracer import node_of
from xpnet.graph.variable import Variable

Step = Callable[[list[Array], list[Array]], tuple[list[Array], list[Array]]]
"""Takes the carries and one position of each sequence, and gives the next carries and outputs."""


def traced_scan(
    state: Recording,
    step: Step,
    firsts: Sequence[Array],
    xs: Sequence[Array],
    options: tuple[int, bool, bool],
) -> tuple[list[Array], list[Array]]:
    """Record a loop of this length, direction and `recompute`. Return last carries and stacks.

    A Variable that the step assigns, as a random draw does, is one more carry. Only tracing shows
    which those are, so such a step is traced again. Added losses are summed over the steps.
    """
    assigned: list[Variable] = []
    values, earlier = dict(state.values), _Effects(state)
    while True:
        body = Body(*options)
        carries = [body.carry(x) for x in (*firsts, *(variable.value for variable in assigned))]
        state.values |= {v: x.node for v, x in zip(assigned, carries[len(firsts) :], strict=True)}
        state.loops += 1
        try:
            nexts, ys = step(carries[: len(firsts)], [body.slice(x) for x in xs])
        finally:
            state.loops -= 1
        changed = {v: node for v, node in state.values.items() if node is not values.get(v)}
        state.values = dict(values)
        if changed.keys() <= {*assigned}:
            break
        assigned += [variable for variable in changed if variable not in {*assigned}]
        earlier.restore()
    wanted = [*map(node_of, ys), *earlier.new_nodes()]
    lasts, stacks = body.close([*map(node_of, nexts), *(changed[v] for v in assigned)], wanted)
    for variable, last in zip(assigned, lasts[len(firsts) :], strict=True):
        variable.assign(last)
    earlier.replace_new(dict(zip(wanted, stacks, strict=True)), *options[:2])
    return lasts[: len(firsts)], stacks[: len(ys)]


class _Effects:
    """What a trace notes besides its nodes, such as added losses and taps, since a loop began."""

    def __init__(self, state: Recording) -> None:
        self._state, self._taps, self._updates = state, len(state.taps), len(state.optimizers)
        self._losses = recording.LossesSince(state)
        self._lookups = recording.lookups.get([])
        self._looked, self._gradients = len(self._lookups), len(state.differentiated)

    def restore(self) -> None:
        state = self._state
        del state.taps[self._taps :], state.optimizers[self._updates :]
        del self._lookups[self._looked :], state.differentiated[self._gradients :]
        self._losses.undo()

    def new_nodes(self) -> list[Node]:
        tapped = (x for tap in self._state.taps[self._taps :] for x in tap.nodes)
        ids = (node_of(x) for _, x in self._lookups[self._looked :])
        return [*self._losses, *self._state.differentiated[self._gradients :], *tapped, *ids]

    def replace_new(self, stacks: dict[Node, Array], length: int, reverse: bool) -> None:
        """Make the notes of one step stand for all."""

        def total(term: Node) -> Node:
            return node_of(reducing.sum(stacks[term], axis=0))

        state = self._state
        self._losses.replace(total)
        state.differentiated[self._gradients :] = map(
            total, state.differentiated[self._gradients :]
        )
        state.optimizers[self._updates :] *= length
        self._lookups[self._looked :] = [  # The rows of a batch stay first.
            (table, shaping.moveaxis(stacks[node_of(x)], 0, -1))
            for table, x in self._lookups[self._looked :]
        ]
        state.taps[self._taps :] = [
            Tap(
                functools.partial(_at_each_step, tap.function, reverse),
                [stacks[x].node for x in tap.nodes],
                tap.code,
            )
            for tap in state.taps[self._taps :]
        ]


def _at_each_step(function: Callable[[list[Any]], object], reverse: bool, xs: list[Any]) -> None:
    for values in zip(*(x[::-1] if reverse else x for x in xs), strict=True):
        function(list(values))
