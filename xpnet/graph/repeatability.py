"""Refusing code that would give something else each time it ran, since it runs only when traced."""

import contextlib
import gc
import os
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn, TypeVar

from xpnet.errors import TraceError
from xpnet.graph.nodes import Graph, Node
from xpnet.graph.primitives import Primitive
from xpnet.graph.reach import Reach

_Result = TypeVar("_Result")

ONLY_RECORDED = "That code runs only to be recorded, so it would never change again."
_ADVICE = "Draw from xpnet.random, keep state in a Variable, or pass the value in."


class UnrepeatableError(TraceError):
    """Code did something else when it ran again. Tracing it once more could hide that."""


def shared_generators() -> bytes:
    """Return the state of the global generators of Python, NumPy and PyTorch, where imported."""
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch.random")
    states = random.getstate(), numpy and numpy.get_state(legacy=False)
    return pickle.dumps((*states, torch and torch.get_rng_state().numpy()))


def without_draws(run: Callable[[], _Result], reach: Reach) -> _Result:
    """Call `run`, and raise if that draws from a generator of Python or NumPy.

    Another thread, such as one that augments images, may move a generator too. If there is one,
    only the generators that the code names are looked into.
    """
    named = {label: pickle.dumps(generator) for label, generator in reach.generators.items()}
    shared = shared_generators()
    alone = all(t is threading.current_thread() or t.name == "xpnet" for t in threading.enumerate())
    with _compiled_calls(reach.may_seed) as calls:
        result = run()
    for label, generator in reach.generators.items():
        if pickle.dumps(generator) != named[label] and (alone or _draws_from(generator, run)):
            _refuse_draw(f"`{label}`")
    if os.urandom in calls:
        _refuse_draw("a generator that it makes without a seed")
    if alone and shared_generators() != shared:
        _refuse_draw("the global generator of Python, NumPy or PyTorch")
    return result


@contextlib.contextmanager
def _compiled_calls(wanted: bool = True) -> Iterator[list[Any]]:
    """List the functions written in C that this thread calls, unless it is being profiled."""
    calls: list[Any] = []
    legacy: list[Any] = []

    def watch(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            # The search reads the whole heap, and one unseeded draw already settles the matter.
            if called is os.urandom and called not in calls and (made := _legacy_being_made()):
                legacy.append(made)
            else:
                calls.append(called)
        elif frame.f_code.co_qualname == "Random.seed" and frame.f_locals.get("a") is None:
            calls.append(os.urandom)  # It asks the system in C.

    if not wanted or sys.getprofile():
        yield calls
        return
    sys.setprofile(watch)
    try:
        yield calls
    finally:
        sys.setprofile(None)
    if any(each._bit_generator.seed_seq is not None for each in legacy):  # noqa: SLF001
        calls.append(os.urandom)


def _legacy_being_made() -> Any:
    """Find a `RandomState` in its constructor. Even one with a seed first asks the system for one.

    It then drops that, and has no `seed_seq`.
    """
    kind = getattr(sys.modules.get("numpy.random"), "RandomState", None)
    found = (each for age in range(3) for each in gc.get_objects(age) if type(each) is kind)
    return next((each for each in found if each._bit_generator is None), None)  # noqa: SLF001


def _draws_from(generator: Any, run: Callable[[], object]) -> bool:
    """Tell whether it is `run` that moves a generator. In doubt it is."""
    if isinstance(generator, random.Random):
        with _compiled_calls() as calls:
            run()
        return not calls or any(getattr(each, "__self__", None) is generator for each in calls)
    lock = getattr(generator, "_bit_generator", generator).lock
    if not isinstance(lock, type(threading.RLock())):
        return True  # With an older NumPy, `run` would wait forever.
    with lock:
        before = pickle.dumps(generator)
        run()
        return pickle.dumps(generator) != before


def _refuse_draw(source: str) -> NoReturn:
    raise UnrepeatableError(
        f"Traced code draws from {source}, so it differs each time it runs. {ONLY_RECORDED} Draw "
        "from xpnet.random and choose with xp.where, or draw outside and pass the value in."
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
    raise UnrepeatableError(
        f"{node.origin or 'A traced function'} {what}. {ONLY_RECORDED} {_ADVICE}"
    )


def first_difference(a: Graph, b: Graph) -> Node | None:
    """Return a node that one graph has and the other lacks. Variables count by shape alone."""
    nodes = a.nodes(), b.nodes()
    twins = dict(zip(*nodes, strict=False))
    for old, new in twins.items():
        if (old.op, old.shape, old.dtype) != (new.op, new.shape, new.dtype):
            return old
        if tuple(twins[x] for x in old.operands) != new.operands or _param(old) != _param(new):
            return old
        if old.op is Primitive.SCAN and (node := first_difference(old.param.body, new.param.body)):
            return node
    ends = [*a.outputs, *a.updates.values()], [*b.outputs, *b.updates.values()]
    if [twins.get(node) for node in ends[0]] != ends[1] or len(a.inputs) != len(b.inputs):
        return next(iter([*ends[0], *ends[1], *a.inputs, *b.inputs]))
    return None


def _param(node: Node) -> Any:
    if node.op is Primitive.READ:
        return None
    if node.op is Primitive.SCAN:
        return vars(node.param) | {"body": None}
    return node.param.tobytes() if node.op is Primitive.CONSTANT else node.param
