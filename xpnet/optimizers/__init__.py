"""Optimizers: rules that turn gradients into new weights."""

from collections.abc import Callable

from xpnet.arguments import choose
from xpnet.optimizers.adam import Adam, AdamW
from xpnet.optimizers.base import Optimizer
from xpnet.optimizers.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "get"]

_NAMED: dict[str, Callable[[], Optimizer]] = {"sgd": SGD, "adam": Adam, "adamw": AdamW}


def get(optimizer: str | Optimizer) -> Optimizer:
    """Return a new optimizer with default settings for a name."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str):
        raise TypeError(f"optimizer is a name, or an object such as Adam(), not {optimizer!r}.")
    return choose(optimizer.lower(), _NAMED, "optimizer")()
