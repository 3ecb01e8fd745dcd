"""What stands between a user's raw rows and a model's first layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array
from xpnet.storage import Recorded


class Preprocessing(Recorded):
    """Set as `model.preprocessing`, it is applied to x by fit, evaluate and predict, and saved.

    It has two halves. `numbers` runs on the host. `transform` is Array API code that is compiled
    and exported with the network. A fitted one never changes, and takes what it learned as
    constructor arguments.
    """

    shape: tuple[int, ...]
    """The shape of one row of `numbers`."""
    dtype: np.dtype[Any] = np.dtype("float64")
    """The dtype of `numbers`."""
    features: Sequence[str] = ()
    """The name of each column of `numbers`, if they have names."""
    targets: Sequence[str] = ()
    """The name of each column of y, if they have names."""

    def numbers(self, raw: Any, what: str = "x") -> Array:
        """Return a checked row of `shape` and `dtype` for each raw row. Errors call them `what`."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `numbers(raw, what)`.")

    def transform(self, x: Array) -> Array:
        """Turn a batch of `numbers` into the network's input."""
        return x
