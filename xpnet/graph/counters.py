"""Refusing code that would go another way later on, because of a count that it changes itself.

The code runs once with a symbolic number in the place of each count. Replaying that tape tells what
later calls would do. The code never sees a made-up value, on which it might do harm.
"""

from collections.abc import Callable, Sequence
from typing import Any

from xpnet.graph.reach import LENGTH
from xpnet.graph.recording import Guard
from xpnet.graph.repeatability import ONLY_RECORDED, UnrepeatableError
from xpnet.graph.stand_ins import stand_ins
from xpnet.graph.symbolic import Slot, SymbolicNumber, Tape, plain

_NEXT_CALLS = 10_000
_MANY_CALLS = 720_720_000  # A multiple of most periods.


def check_counts(guards: Sequence[Guard], run: Callable[[], list[Any]]) -> Guard:
    """Raise if a later call would differ. `run` traces the code, and lists what that returns.

    Return one guard in the place of these, which holds while the counts lead the same way.
    """
    tape = Tape([*map(_count, guards)], fixes_text=False)
    pairs = [(guard, SymbolicNumber(tape, Slot(n))) for n, guard in enumerate(guards)]
    numbers = [(guard, guard.put, symbol) for guard, symbol in pairs if guard.put]
    lengths = {id(guard.at): symbol for guard, symbol in pairs if guard.name == LENGTH}
    try:
        for _, put, symbol in numbers:
            put(symbol)
        with stand_ins(lengths):
            for leaf in run():
                plain(leaf)
            results = [*map(_count, guards)]
    except Exception as error:  # It needs a plain number, as `json` does.
        raise _refusal(guards) from error
    finally:
        tape.is_open = False
        for guard, put, _ in numbers:
            put(plain(_count(guard)))
    if not _keeps_its_way(tape, results):
        raise _refusal(guards)
    return Guard(
        guards[0].label, None, lambda at: bool(tape.replay([*map(_count, at)])), guards, True
    )


def _keeps_its_way(tape: Tape, results: Sequence[Any]) -> bool:
    """Follow the counts through the next calls, and try the rising ones far ahead too."""
    start, now = tape.values[: len(results)], [*map(plain, results)]
    if not all(type(each) in (int, float) for each in now):
        return False
    for far in (_MANY_CALLS - 1, _MANY_CALLS):
        if not tape.replay([b + far if b > a else b for a, b in zip(start, now, strict=True)]):
            return False
    for _ in range(_NEXT_CALLS):
        if (replayed := tape.replay(now)) is None:
            return False
        now = [tape.value_of(result, replayed[0]) for result in results]
    return True


def _count(guard: Guard) -> Any:
    return len(guard.at) if guard.name == LENGTH else guard.look(guard.at)


def _refusal(guards: Sequence[Guard]) -> UnrepeatableError:
    names = " and ".join(f"`{guard.label}`" for guard in guards)
    return UnrepeatableError(
        f"Traced code changes {names}, and what it does depends on that. {ONLY_RECORDED} Count "
        "in a Variable, or draw from xpnet.random, and choose with xp.where. To log, count in "
        "a function for xpnet.debug.callback."
    )
