"""Telling the user where a training diverged, and the likely cause."""

from typing import Any

import numpy as np

from xpnet.training.rollback import Rollback
from xpnet.training.sweeps import Table

_SANE_LOSS = 1e6
_OWN_CODE = "look for a log, a root or a division of zero in your own layer or loss"


def restored(rollback: Rollback) -> str:
    """Say which weights the model has gone back to."""
    (epoch, step), steps = rollback.place, rollback.steps
    if epoch is None:
        when = f"{steps} step{'s' * (steps > 1)} before it" if steps else "just before it"
    else:
        when = f"after step {step} of" if step else "at the start of"
        when += f" epoch {epoch + 1}"
    return f" The model is back at the weights that it had {when}."


def cause_in_gradient(rate: float) -> str:
    """Explain weights that a step with a finite loss has ruined."""
    return (
        f"Its loss was finite but its gradient was not, or was too large: {_OWN_CODE}, or use a "
        f"learning rate below {rate:g}."
    )


def cause_in_loss(batch: Table, losses: np.ndarray[Any, Any], rate: float) -> str:
    """Explain a loss that was not finite, given the batch's `losses` under the restored weights."""
    rows = batch.rows if batch.origins is None else batch.origins[batch.rows]
    if batch.shard:
        every = batch.shard.ranks.gather((losses, rows), "looking into a divergence")
        losses, rows = map(np.concatenate, zip(*every, strict=True))
    bad = ~np.isfinite(losses)
    if bad.any() and (abs(losses[~bad]) < _SANE_LOSS).all():
        return (
            f"Row {rows[bad].min()} has no finite loss with those either, so the likely cause is "
            f"in the data: check that row's scale, or {_OWN_CODE}."
        )
    return (
        f"The likely cause is too large a step: use a learning rate below {rate:g}, or scale "
        f"inputs and targets to about 1. Otherwise {_OWN_CODE}."
    )
