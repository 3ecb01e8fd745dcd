"""Refusing code whose graph would change later on, because of a value that it changes itself.

The code is traced with values from later calls, and the present ones are then put back.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from xpnet.graph.nodes import Graph
from xpnet.graph.recording import Guard
from xpnet.graph.repeatability import ONLY_RECORDED, UnrepeatableError, first_difference
from xpnet.graph.stand_ins import stand_ins
from xpnet.graph.symbolic import Slot, SymbolicNumber, Tape, plain

_NEXT_CALLS = 10_000
_MANY_CALLS = 720_720_000  # A multiple of most periods.
_MOST_PATHS = 5  # Each costs a trace, with its side effects.


def check(guards: Sequence[Guard], graph: Graph, retrace: Callable[[], Graph]) -> None:
    """Raise if the guarded numbers, or lengths of lists, would change `graph` in a later call."""
    if numbers := [guard for guard in guards if guard.name is not len]:
        _check_numbers(numbers, graph, retrace)
    for guard in guards:
        if guard.name is len:
            _check_growth(guard, graph, retrace)


def count_of(guard: Guard) -> Any:
    """Return the present number or length."""
    return len(guard.at) if guard.name is len else guard.look(guard.at)


def at_least(guard: Guard) -> Guard:
    """Guard a count that has passed the `check` only against being set back."""
    least = count_of(guard)
    return Guard(guard.label, guard.name, lambda each: count_of(each) >= least, guard, True)


def _check_numbers(guards: Sequence[Guard], graph: Graph, retrace: Callable[[], Graph]) -> None:
    def differs() -> bool:
        with contextlib.suppress(LookupError, ArithmeticError):
            return first_difference(graph, retrace()) is not None
        return True

    for guard in guards:
        for later in (_MANY_CALLS - 1, _MANY_CALLS):
            with _holding([guard], [type(guard.look(guard.at))(later)]):
                if differs():
                    _refuse([guard])
    paths: list[_Path] = []
    numbers = [guard.look(guard.at) for guard in guards]
    for _ in range(_NEXT_CALLS):
        if following := next(filter(None, (path.after(numbers) for path in paths)), None):
            numbers = following
            continue
        tape = Tape(numbers)
        symbols = [SymbolicNumber(tape, Slot(place)) for place in range(len(numbers))]
        with _holding(guards, symbols), stand_ins():
            try:
                changed = differs()
            except Exception:  # It needs a plain number, as `json` does.
                return
            finally:
                tape.is_open = False
            paths.append(_Path(tape, [guard.look(guard.at) for guard in guards]))
        if changed:
            _refuse(guards)
        if len(paths) == _MOST_PATHS:
            return
        numbers = list(map(plain, paths[-1].results))


def _check_growth(guard: Guard, graph: Graph, retrace: Callable[[], Graph]) -> None:
    items = guard.at
    now = list(items)
    try:
        items.extend(now[-1:] * _NEXT_CALLS)
        if first_difference(graph, retrace()) is not None:
            _refuse([guard])
    finally:
        items.clear()
        items.extend(now)


class _Path(NamedTuple):
    """One way through the code's branches, and what it leaves in the place of each number."""

    tape: Tape
    results: list[Any]

    def after(self, numbers: Sequence[Any]) -> list[Any] | None:
        """Return the numbers after one more call, or `None` if that call goes another way."""
        if (replayed := self.tape.replay(numbers)) is None:
            return None
        return [self.tape.value_of(result, replayed[0]) for result in self.results]


@contextlib.contextmanager
def _holding(guards: Sequence[Guard], values: Sequence[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for guard, value in zip(guards, values, strict=True):
            assert guard.put is not None
            stack.callback(guard.put, guard.look(guard.at))
            guard.put(value)
        yield


def _refuse(guards: Sequence[Guard]) -> NoReturn:
    names = " and ".join(f"`{guard.label}`" for guard in guards)
    raise UnrepeatableError(
        f"Traced code changes {names}, and its result depends on that. {ONLY_RECORDED} Count in a "
        "Variable, or draw from xpnet.random, and choose with xp.where. Or count outside, for "
        "instance in a callback."
    )
