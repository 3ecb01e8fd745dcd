"""Optimizers: rules that turn gradients into new weights."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from xpnet import schedules
from xpnet._base.arguments import also_named, choose
from xpnet._base.porting import missing_from
from xpnet.optimizers.algorithms import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lion,
    Nadam,
    RMSprop,
)
from xpnet.optimizers.base import Optimizer
from xpnet.storage.configs import from_description, serialize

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
    "deserialize",
    "get",
    "schedules",
    "serialize",
]

sys.modules[f"{__name__}.schedules"] = schedules  # Keras scripts import from there.

_CLASSES = (SGD, RMSprop, Adagrad, Adadelta, Adam, AdamW, Adamax, Nadam, Lion)
_NAMED: dict[str, Callable[[], Optimizer]] = {
    **{kind.__name__.lower(): kind for kind in _CLASSES},
    "nesterov": lambda: SGD(momentum=0.9, nesterov=True),
    "amsgrad": lambda: Adam(amsgrad=True),
}


@also_named(optimizer="identifier")
def get(identifier: str | Mapping[str, Any] | Optimizer) -> Optimizer:
    """Return the optimizer for anything that `compile` takes as one.

    Args:
        identifier: A name such as `"adam"`, which gives a new optimizer with default settings, what
            `serialize` returned, or an `Optimizer`, which is returned as it is.
    """
    optimizer = from_description(Optimizer, identifier)
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str):
        raise TypeError(f"optimizer is a name, or an object such as Adam(), not {optimizer!r}.")
    return choose(optimizer.lower(), _NAMED, "optimizer")()


def deserialize(config: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make an optimizer, without its state, again.

    Args:
        config: What `serialize` returned.
        custom_objects: Your own classes by name, unless they derive from `Optimizer`.
    """
    return get(from_description(Optimizer, config, custom_objects))


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
