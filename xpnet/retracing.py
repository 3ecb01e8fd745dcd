"""Warning about a function that keeps being traced again, or is costly to check."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from xpnet._base.tracebacks import warn
from xpnet.graph.recording import Guard
from xpnet.graph.tracing import Spec, leaves

Arguments: TypeAlias = Callable[[set[int]], Mapping[str, Any]]
"""Gives a call's arguments by name, with `Spec`s for arrays, and only the integers asked for."""

_LARGE_BYTES = 2**22
_CHECK_BYTES = 400  # Checking a guard takes at least as long as comparing so many.
_PATIENCE = 16  # Traces for one cause.
_MODEL_PATIENCE = 32  # A model has several programs, each for several batch sizes.


class Retracing:
    """Counts a cache's traces by their cause, and warns once if there are too many."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._last: Mapping[str, str] = {}
        self._has_warned = False

    def check_guards(self, guards: Sequence[Guard]) -> None:
        """Warn if checking that a trace is still right would take long."""
        if self._has_warned or not guards:
            return
        largest = max(guards, key=lambda guard: guard.nbytes)
        if largest.nbytes + _CHECK_BYTES * len(guards) >= _LARGE_BYTES:
            self._has_warned = True
            warn(
                f"Traced code reads `{largest.label}`, which is large, and each call checks all of "
                "it for changes. Take out beforehand what you need, keep it in an xpnet.Variable, "
                "or set .flags.writeable = False on a NumPy array."
            )

    def after_change(self, culprit: str) -> None:
        """Count a trace that replaces a stale one."""
        advice = "If it is a number or an array, keep it in an xpnet.Variable and assign to that."
        self._count(f"`{culprit}` keeps changing. {advice}", _PATIENCE)

    def for_call(self, arguments: Mapping[str, Any] | None, specs: Sequence[Spec]) -> None:
        """Count a trace for new arguments. A model names none: its first array is its `x`."""
        named = arguments or {"x": specs[:1]}
        last, self._last = self._last, {name: _summary(value) for name, value in named.items()}
        for name, value in named.items():
            if last.get(name, self._last[name]) == self._last[name]:
                continue
            parts = leaves(value)
            if any(type(part) is int for part in parts):
                cause = (
                    f"Python needs the value of the argument `{name}`, as for a shape, range(), "
                    "print() or float(). Compute with xp, or outside the function."
                )
            elif any(isinstance(part, Spec) for part in parts):
                cause = f"the shape of `{name}` keeps changing. Pad or resize it to a few sizes."
            else:
                cause = f"the argument `{name}` keeps changing. Pass arrays and numbers instead."
            self._count(cause, _PATIENCE if arguments else _MODEL_PATIENCE)

    def _count(self, cause: str, patience: int) -> None:
        self._counts[cause] += 1
        if self._counts[cause] >= patience and not self._has_warned:
            self._has_warned = True
            warn(f"This has been traced and compiled {patience} times, which is slow: {cause}")


def _summary(value: Any) -> str:
    """Tell values apart without keeping them alive."""
    return str([part if isinstance(part, Spec | int) else hash(part) for part in leaves(value)])
