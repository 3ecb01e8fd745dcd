"""What scripts get where Keras would give them a tensor of TensorFlow's."""

from typing import Any

import numpy as np

from xpnet.graph.tracing import leaves, map_leaves


class EagerArray(np.ndarray[Any, Any]):
    """An array with the `numpy` method that scripts call on TensorFlow's tensors."""

    def numpy(self) -> Any:
        return np.asarray(self)[()]

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(super().__getitem__(key), self.dtype).view(EagerArray)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.numpy())

    def __repr__(self) -> str:
        return repr(self.numpy())


def like_inputs(result: Any, inputs: Any) -> Any:
    """Give a result's arrays a `numpy` method, if an input is an `EagerArray` or a `tf.Tensor`."""
    if not any(type(x).__name__ in ("EagerArray", "EagerTensor") for x in leaves(inputs)):
        return result
    return map_leaves(lambda x: x.view(EagerArray) if isinstance(x, np.ndarray) else x, result)
