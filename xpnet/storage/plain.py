"""Plain data as named arrays, which is how a checkpoint holds it."""

import json
from typing import Any

import numpy as np

from xpnet.backends import is_array
from xpnet.errors import SaveError
from xpnet.storage.rebuilding import Allowance
from xpnet.storage.recorded import SCALARS
from xpnet.storage.tensors import Arrays
from xpnet.storage.values import Decoder, Encoder

_CONTAINERS = (list, tuple, set, dict)


class _DataEncoder(Encoder):
    def encode(self, value: Any) -> Any:
        plain = type(value) in (*SCALARS, *_CONTAINERS, bytes) or isinstance(value, np.generic)
        if not (plain or is_array(value)) or isinstance(value, np.memmap):
            raise SaveError(f"A checkpoint cannot hold a {type(value).__name__}.")
        return super().encode(value)


def packed(value: Any) -> Arrays:
    """Turn plain data into arrays. JSON in the one named "values" refers to the others."""
    encoder = _DataEncoder()
    text = json.dumps(encoder.encode(value))
    return encoder.arrays | {"values": np.frombuffer(text.encode(), np.uint8)}


def unpacked(arrays: Arrays) -> Any:
    """Return what `packed` was given."""
    decoder = Decoder(arrays, {}, Allowance(memory=2**30, calls=0))
    return decoder.decode(json.loads(arrays["values"].tobytes()))
