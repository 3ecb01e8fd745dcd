"""Updates of pooled metrics inside a trace, which wait for the real arrays of each step."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from xpnet.backends import Array
from xpnet.errors import TraceError

if TYPE_CHECKING:
    from xpnet.measures.base import Measure


class Update(NamedTuple):
    """The arguments for `take_in`, once a step has computed them."""

    metric: Measure
    arrays: list[Array]
    weights: Array | None


_seen: contextvars.ContextVar[list[Update] | None] = contextvars.ContextVar("seen", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[list[Update]]:
    """List the traced updates of pooled metrics within the block."""
    seen: list[Update] = []
    token = _seen.set(seen)
    try:
        yield seen
    finally:
        _seen.reset(token)


def collector(metric: Measure) -> list[Update]:
    """Return the open list, without which a trace cannot use a pooled metric."""
    if (seen := _seen.get()) is None:
        raise needs_real_arrays(metric)
    return seen


def needs_real_arrays(metric: Measure) -> TraceError:
    return TraceError(
        f"{metric.name!r} needs real arrays here. Return the predictions from the traced "
        "function and score them outside it, or pass the metric to compile."
    )


class DeferredResult:
    """Stands for the score of a pooled `metric`, which is worked out after the step."""

    def __init__(self, metric: Measure) -> None:
        self.metric = metric

    def __repr__(self) -> str:
        return f"<the result of {self.metric.name!r}, known after the step>"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(
            f"The result of {self.metric.name!r} is worked out after the step, so the step cannot "
            "compute with it. Return it as it is, and compute in a callback or in the `result` "
            "method of a metric that holds this one."
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _refuse
    __truediv__ = __rtruediv__ = __neg__ = __abs__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __float__ = __int__ = __bool__ = __round__ = __getitem__ = __array__ = _refuse
