"""Refusing code that would give something else each time it ran, since it runs only when traced."""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, TypeVar

from xpnet.errors import TraceError
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive
from xpnet.graph.reach import Reach

_Result = TypeVar("_Result")

_ONLY_RECORDED = "That code runs only to be recorded, so it would never change again."
_ADVICE = "Draw from xpnet.random, keep state in a Variable, or pass the value in."


def shared_generators() -> bytes:
    """Return the state of Python's and NumPy's global generators, without importing them."""
    python, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    return pickle.dumps((python and python.getstate(), numpy and numpy.get_state(legacy=False)))


def without_draws(run: Callable[[], _Result], reach: Reach) -> _Result:
    """Call `run`, and raise if that draws from a generator of Python or NumPy.

    A generator that the code does not name may have been moved by another thread, such as one that
    augments images. That counts only if there is no such thread.
    """
    named = {label: pickle.dumps(generator) for label, generator in reach.generators.items()}
    shared, seeded = shared_generators(), []
    alone = all(t is threading.current_thread() or t.name == "xpnet" for t in threading.enumerate())

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call" and called is os.urandom:
            seeded.append(True)
        elif event == "call" and frame.f_code.co_qualname == "Random.seed":
            seeded.append(frame.f_locals.get("a") is None)

    watching = reach.may_seed and sys.getprofile() is None
    if watching:
        sys.setprofile(watch)
    try:
        result = run()
    finally:
        if watching:
            sys.setprofile(None)
    for label, state in named.items():
        if pickle.dumps(reach.generators[label]) != state:
            _refuse_draw(f"`{label}`")
    if any(seeded):
        _refuse_draw("a generator that it makes without a seed")
    if alone and shared_generators() != shared:
        _refuse_draw("the global generator of Python or NumPy")
    return result


def _refuse_draw(source: str) -> NoReturn:
    raise TraceError(
        f"Traced code draws from {source}, so it differs each time it runs. {_ONLY_RECORDED} Draw "
        "from xpnet.random and choose with xp.where, or draw outside and pass the value in."
    )


def refuse_counter(label: str) -> NoReturn:
    """Refuse code that branches on a number which it also changes."""
    raise TraceError(
        f"Traced code changes `{label}` and also tests it. {_ONLY_RECORDED} Count in a Variable "
        "and choose with xp.where, or count outside, for instance in a callback."
    )


def check_same(first: Graph, second: Graph) -> None:
    """Raise unless two traces of one function compute alike."""
    if (node := first_difference(first, second)) is None:
        return
    what = "takes a path through its Python code that differs each time it runs"
    if node.op is Primitive.CONSTANT:
        what = (
            f"computes with a {node.dtype} value of shape {node.shape} that differs each time its "
            "Python code runs, such as a draw from numpy.random"
        )
    raise TraceError(f"{node.origin or 'A traced function'} {what}. {_ONLY_RECORDED} {_ADVICE}")


def first_difference(a: Graph, b: Graph) -> Node | None:
    """Return a node that one graph has and the other lacks. Variables count by shape alone."""
    nodes = a.nodes(), b.nodes()
    twins = dict(zip(*nodes, strict=False))
    for old, new in twins.items():
        if (old.op, old.shape, old.dtype) != (new.op, new.shape, new.dtype):
            return old
        if tuple(twins[x] for x in old.operands) != new.operands or _param(old) != _param(new):
            return old
    ends = [*a.outputs, *a.updates.values()], [*b.outputs, *b.updates.values()]
    if [twins.get(node) for node in ends[0]] != ends[1] or len(a.inputs) != len(b.inputs):
        return next(iter([*ends[0], *ends[1], *a.inputs, *b.inputs]))
    return None


def _param(node: Node) -> Any:
    if node.op is Primitive.READ:
        return None
    return node.param.tobytes() if node.op is Primitive.CONSTANT else node.param
