"""Optimizers: rules that turn gradients into new weights."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from xpnet import schedules
from xpnet._base.arguments import choose
from xpnet._base.porting import missing_from
from xpnet.optimizers.adam import Adam, Adamax, AdamW, Nadam
from xpnet.optimizers.adaptive import Adadelta, Adagrad, RMSprop
from xpnet.optimizers.base import Optimizer
from xpnet.optimizers.lion import Lion
from xpnet.optimizers.sgd import SGD

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lion",
    "Nadam",
    "Optimizer",
    "RMSprop",
    "get",
    "schedules",
]

sys.modules[f"{__name__}.schedules"] = schedules  # Keras scripts import from there.

_CLASSES = (SGD, RMSprop, Adagrad, Adadelta, Adam, AdamW, Adamax, Nadam, Lion)
_NAMED: dict[str, Callable[[], Optimizer]] = {
    **{kind.__name__.lower(): kind for kind in _CLASSES},
    "nesterov": lambda: SGD(momentum=0.9, nesterov=True),
    "amsgrad": lambda: Adam(amsgrad=True),
}


def get(optimizer: str | Optimizer) -> Optimizer:
    """Return a new optimizer with default settings for a name."""
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str):
        raise TypeError(f"optimizer is a name, or an object such as Adam(), not {optimizer!r}.")
    return choose(optimizer.lower(), _NAMED, "optimizer")()


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
