"""Keeping a recent copy of what training changes, to go back to if it diverges."""

import collections
import math
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from xpnet._base.interrupts import uninterrupted
from xpnet.backends import Array, Backend, to_numpy
from xpnet.data import arrays
from xpnet.graph.program import Program, Rows
from xpnet.graph.variable import Variable, Versions
from xpnet.training.device_checks import BatchCheck
from xpnet.training.samples import Layout
from xpnet.training.strategy import Strategy

_LEAST_STEPS = 32  # The last step's effect is unseen, and a blow-up takes a few to show.
_TIME_SHARE = 0.005
_LOSS_GROWTH = 10
_KEPT_BYTES = 2**24  # Of past batches.
_STEPS_BYTES = _ROW_BYTES = 1000  # What they count as, which also keeps the list short.


@dataclass(frozen=True, slots=True)
class Steps:
    """Steps of one program, on a row of `rows` each. They were given a `whole` batch's share."""

    columns: Sequence[Array]
    rows: Rows
    whole: int
    strategy: Strategy
    check: BatchCheck | None = None
    alone: bool = False
    """Whether it is a single step, whose number of rows may well differ from the next one's."""
    layout: Layout | None = None

    def first_batch(self) -> list[Array]:
        return [arrays.take(column, self.rows[0]) for column in self.columns]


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
        self._versions = Versions(())
        self._left_at: list[list[int]] = []  # Their versions after the last step.
        self._due = 0.0
        self._ceiling: float | None = None
        self._loss_is_stable = False
        self.place: tuple[int | None, int] = None, 0
        """The epoch, if any, and how many of its steps had been taken."""
        self.steps = 0
        """How many steps have been taken since."""
        self._taken: collections.deque[tuple[Steps, int]] = collections.deque()
        self._kept_bytes = 0

    @property
    def variables(self) -> list[Variable]:
        return list(self._copies)

    @property
    def taken(self) -> list[Steps]:
        """The steps since the copy, or the latest of them if their batches are large."""
        return [steps for steps, _ in self._taken]

    @property
    def due(self) -> bool:
        """Whether enough time has passed for another copy."""
        return time.perf_counter() >= self._due

    def before(
        self, program: Program, steps: Steps, epoch: int | None, step: int, due: bool
    ) -> None:
        """Renew the copy if that is needed, or `due` and safe. `steps` are about to run."""
        variables: Collection[Variable] = self._copies
        if program is not self._program:
            self._program = program
            written = [v for v in program.graph.updates if v not in self._ignored]
            if not self._copies.keys() >= {*written}:
                variables = written
        outdated = variables is not self._copies or self._versions.current != self._left_at
        if outdated or (self.steps >= _LEAST_STEPS and self._loss_is_stable and due):
            start = time.perf_counter()
            if not self._copies or first_not_finite(variables) is None:
                self._copy(list(variables), program.backend)
                self.place, self.steps = (epoch, step), 0
                self._taken.clear()
                self._kept_bytes = 0
                self._ceiling = None if outdated else self._ceiling
            self._due = start + (time.perf_counter() - start) / _TIME_SHARE
        self._keep(steps)

    def _keep(self, steps: Steps) -> None:
        """Remember steps. They count against the limit once there are newer ones."""
        taken = self._taken
        if taken:
            last = taken.pop()[0]
            nbytes = _STEPS_BYTES + _ROW_BYTES * last.rows.size
            if last.columns is not steps.columns:
                current = {id(_owner(column)) for column in steps.columns}
                owners = (each for each in map(_owner, last.columns) if id(each) not in current)
                nbytes += sum(8 * math.prod(each.shape) for each in owners)
            # A view would keep its epoch's whole order.
            if last.rows.size < last.columns[0].shape[0]:
                last = replace(last, rows=last.rows.copy())
            taken.append((last, nbytes))
            self._kept_bytes += nbytes
        while self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= taken.popleft()[1]
        taken.append((steps, 0))

    def after(self, steps: int, loss: float) -> None:
        """Note that the program has taken `steps`, and the mean loss so far."""
        if self._ceiling is None:
            self._ceiling = loss + (_LOSS_GROWTH - 1) * math.fabs(loss)
        self._loss_is_stable, self._left_at = loss <= self._ceiling, self._versions.snapshot()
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
        self._versions = Versions(variables)


def _owner(column: Array) -> Array:
    """Return the array that a view keeps alive."""
    base = getattr(column, "base", None)
    return base if hasattr(base, "shape") else column


def describe_restore(rollback: Rollback) -> str:
    """Say which weights the model has gone back to."""
    (epoch, step), steps = rollback.place, rollback.steps
    if epoch is None:
        when = f"{steps} step{'s' * (steps > 1)} before it" if steps else "just before it"
    else:
        when = f"after step {step} of" if step else "at the start of"
        when += f" epoch {epoch + 1}"
    return f" The model is back at the weights that it had {when}."
