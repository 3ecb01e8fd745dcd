"""What stands between a user's raw rows and a model's first layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpnet.backends import Array
from xpnet.storage import Recorded


class Preprocessing(Recorded):
    """The base class of what turns raw data, such as a table, into a network's input.

    Set one as `model.preprocessing`. `fit`, `evaluate` and `predict` then apply it to `x`, and
    `save` keeps it.

    A subclass sets `shape` and defines two steps. `numbers` runs on the host. `transform` is Array
    API code that is compiled and exported with the network. A fitted one never changes, and takes
    what it learned as constructor arguments.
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
        """Check raw rows and turn them into numbers, on the host.

        Args:
            raw: The data, as the user passed it to the model.
            what: What error messages call the data, such as "x".

        Returns:
            An array of `dtype`, with one row of `shape` for each raw row.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method `numbers(raw, what)`.")

    def transform(self, x: Array) -> Array:
        """Turn a batch of `numbers` into the network's input. By default it is left as it is.

        Args:
            x: A batch of rows from `numbers`, on any backend. It may be traced.
        """
        return x
