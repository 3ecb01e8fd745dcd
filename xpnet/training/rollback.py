"""Keeping a recent copy of what training changes, to go back to if it diverges."""

import math
import time
from collections.abc import Collection, Iterable

from xpnet._base.interrupts import uninterrupted
from xpnet.backends import Array, Backend, to_numpy
from xpnet.graph.program import Program
from xpnet.graph.variable import Variable

_LEAST_STEPS = 32  # The last step's effect is unseen, and a blow-up takes a few to show.
_TIME_SHARE = 0.005
_LOSS_GROWTH = 10


def first_not_finite(variables: Iterable[Variable]) -> Variable | None:
    """Return the first of `variables`, all on one backend, that holds NaN or infinity."""
    floats = [variable for variable in variables if variable.dtype.kind == "f"]
    if not floats:
        return None
    backend = floats[0].backend
    with backend.scope():
        xp = backend.xp
        flags = to_numpy(
            xp.stack([xp.all(xp.isfinite(backend.asarray(v.storage))) for v in floats])
        )
    return None if flags.all() else floats[flags.argmin()]


class Rollback:
    """A copy of the Variables that steps write, apart from `ignored`.

    It is renewed as often as a fixed share of the time allows, while the loss is not far above the
    first one, and whenever anything but a step has assigned to those Variables.
    """

    def __init__(self, ignored: Collection[Variable]) -> None:
        self._ignored = ignored
        self._copies: dict[Variable, Array] = {}
        self._program: Program | None = None
        self._attributes: list[dict[str, int]] = []
        self._writes, self._due = 0, 0.0
        self._ceiling: float | None = None
        self._calm = False
        self.place: tuple[int | None, int] = None, 0
        """The epoch, if any, and how many of its steps had been taken."""
        self.steps = 0
        """How many steps have been taken since."""

    @property
    def due(self) -> bool:
        """Whether enough time has passed for another copy."""
        return time.perf_counter() >= self._due

    def before(self, program: Program, epoch: int | None, step: int, due: bool) -> None:
        """Renew the copy if that is needed, or `due` and safe. `program` is about to run."""
        variables: Collection[Variable] = self._copies
        if program is not self._program:
            self._program = program
            written = [v for v in program.graph.updates if v not in self._ignored]
            if not self._copies.keys() >= {*written}:
                variables = written
        outdated = variables is not self._copies or self._count_writes() != self._writes
        if outdated or (self.steps >= _LEAST_STEPS and self._calm and due):
            start = time.perf_counter()
            if not self._copies or first_not_finite(variables) is None:
                self._copy(list(variables), program.backend)
                self.place, self.steps = (epoch, step), 0
                self._ceiling = None if outdated else self._ceiling
            self._due = start + (time.perf_counter() - start) / _TIME_SHARE

    def after(self, steps: int, loss: float) -> None:
        """Note that the program has taken `steps`, and the mean loss so far."""
        if self._ceiling is None:
            self._ceiling = loss + (_LOSS_GROWTH - 1) * math.fabs(loss)
        self._calm, self._writes = loss <= self._ceiling, self._count_writes()
        self.steps += steps

    def restore(self) -> bool:
        """Go back to the copy. Tell whether there is one."""
        with uninterrupted():
            for variable, value in self._copies.items():
                variable.assign(value)
        return bool(self._copies)

    def _copy(self, variables: list[Variable], backend: Backend) -> None:
        self._copies.clear()  # First, so that there are never two copies.
        with backend.scope():
            for variable in variables:
                self._copies[variable] = backend.xp.asarray(variable.storage, copy=True)
        self._attributes = list(map(vars, variables))  # Far quicker to read than a Variable's.

    def _count_writes(self) -> int:
        return sum([attributes.get("writes", 0) for attributes in self._attributes])
