"""The layers of one of the networks that learn a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xpnet import layers
from xpnet.auto.plan import Plan


def classifier(plan: Plan, inputs: Any, used: NDArray[np.bool_], units: int, name: str) -> Any:
    """Return an MLP's logits. `used` marks the inputs that are ever other than 0."""
    return layers.Dense(units, name=name)(_hidden(plan, inputs, used, name))


def regressor(plan: Plan, inputs: Any, used: NDArray[np.bool_], units: int, name: str) -> Any:
    """Add an MLP to a linear model, which carries trends on past the training rows."""
    curve = layers.Dense(units, use_bias=False, kernel_initializer="zeros", name=f"{name}_curve")
    line = layers.Dense(units, kernel_initializer="zeros", name=f"{name}_line")
    return layers.Add(name=name)([curve(_hidden(plan, inputs, used, name)), line(inputs)])


def _hidden(plan: Plan, inputs: Any, used: NDArray[np.bool_], name: str) -> Any:
    x = _dropped(inputs, plan.input_dropout, f"{name}_dropout0")
    for depth, width in enumerate(plan.hidden, 1):
        dense = layers.Dense(width, "relu", name=f"{name}_hidden{depth}")
        x = _dropped(dense(x), plan.dropout, f"{name}_dropout{depth}")
        if depth == 1:  # Training never moves the weights of a constant input, so they must be 0.
            dense.kernel.assign(dense.kernel.numpy() * used[:, None])
    return x


def _dropped(x: Any, rate: float, name: str) -> Any:
    return layers.Dropout(rate, name=name)(x) if rate else x
