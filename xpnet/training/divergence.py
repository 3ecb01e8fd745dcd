"""Finding the step and the operation at which training stopped being finite, and saying why."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpnet.graph import taps
from xpnet.graph.first_fault import Fault
from xpnet.graph.primitives import Primitive
from xpnet.graph.program import Rows
from xpnet.graph.variable import Variable
from xpnet.training.rollback import Rollback, Steps
from xpnet.training.samples import Samples
from xpnet.training.step import Step
from xpnet.training.strategy import LOCAL

_SANE = 1e6
_OWN_CODE = "look for a log, a root or a division of zero in your own layer or loss"
_PARTIAL = (Primitive.SQRT, Primitive.LOG, Primitive.LOG1P, Primitive.DIVIDE, Primitive.POW)


def find_fault(step: Step, rollback: Rollback, index: int) -> Fault | None:
    """Find what went wrong after the restored copy, and leave the Variables as they are.

    If taking the steps again shows nothing, the batch at `index` of the last ones is tried.
    """
    last, bad = rollback.taken[-1], None
    try:
        if last.strategy is LOCAL:
            with taps.muted():
                bad = _first_bad_step(step, rollback.taken, rollback.variables)
        if bad is None:
            rollback.restore()
            share = Samples(last.columns, last.rows[index], whole_batch=last.whole)
            batch = last.strategy.whole_batch(share)
            bad = replace(last, columns=batch.columns, rows=batch.rows[None])
        return step.fault_in(bad)
    finally:
        rollback.restore()


def _first_bad_step(
    step: Step, taken: Sequence[Steps], variables: Sequence[Variable]
) -> Steps | None:
    """Take steps again, and stop with the Variables as they were before the first that fails."""
    for steps in taken:
        before = {variable: variable.value for variable in variables}
        if not step.stays_finite(steps):
            for variable, value in before.items():
                variable.assign(value)
            if len(steps.rows) == 1:
                return steps
            halves = [replace(steps, rows=rows) for rows in np.array_split(steps.rows, 2)]
            return _first_bad_step(step, halves, variables)
    return None


def row_at_fault(rows: Rows, losses: np.ndarray[Any, Any]) -> int | None:
    """Return the first of `rows` without a finite loss, if the others' losses are moderate."""
    bad = ~np.isfinite(losses)
    return int(rows[bad].min()) if bad.any() and (abs(losses[~bad]) < _SANE).all() else None


def explain(fault: Fault | None, rate: float, row: int | None = None) -> str:
    """Say why training diverged. `row` has no finite loss under the earlier weights either."""
    if fault and fault.demand:
        return f"The cause is in the data: {fault.demand}"
    sentences = [_describe(fault)] if fault else []
    if row is not None:
        sentences.insert(0, f"Row {row} has no finite loss with those either.")
        advice = f"The likely cause is in the data: check that row's scale, or {_OWN_CODE}."
    else:
        advice = (
            f"The likely cause is too large a step: use a learning rate below {rate:g}, or scale "
            "inputs and targets to about 1." + ("" if fault else f" Otherwise {_OWN_CODE}.")
        )
    if fault and _is_out_of_domain(fault):
        advice = (
            "Keep that operation's argument in its range, for instance by adding 1e-7 to a sum of "
            "squares, or with xp.maximum. A later xp.where does not protect the gradient."
        )
    return " ".join([*sentences, advice])


def _describe(fault: Fault) -> str:
    node, operands = fault.node, ", ".join(f"{value:.3g}" for value in fault.operands)
    operation = node.op.name.lower()
    if node.gradient_of:
        operation = f"the gradient of {node.gradient_of.name.lower()}"
    place = f"in the layer {node.origin!r}" if node.origin else "in the loss"
    value = "NaN" if math.isnan(fault.value) else "infinity"
    return f"The first {value} came from {operation} {place}: {node.op.name.lower()}({operands})."


def _is_out_of_domain(fault: Fault) -> bool:
    """Tell a log of zero and the like from an overflow."""
    node, operands = fault.node, fault.operands
    if node.op not in _PARTIAL or not all(abs(value) < _SANE for value in operands):
        return False
    return operands[-1] == 0 if node.op is Primitive.DIVIDE else operands[0] <= 0
