"""What callbacks remember, as plain data that a checkpoint can hold."""

import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from xpnet._base.tracebacks import warn
from xpnet.backends import is_array
from xpnet.callbacks import Callback
from xpnet.data.random_state import generator_state, set_generator_state
from xpnet.errors import SaveError
from xpnet.storage.composites import is_plain_instance
from xpnet.storage.rebuilding import Allowance
from xpnet.storage.recorded import SCALARS
from xpnet.storage.tensors import Arrays
from xpnet.storage.values import Decoder, Encoder

_CONTAINERS = (list, tuple, set, dict)
_DEPTH = 2
_ABSENT = "absent"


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


def titles(callbacks: Sequence[Callback]) -> list[str]:
    """Name each callback so that another run finds it, even if others have come or gone."""
    kinds = [
        " ".join([type(c).__name__, *(str(getattr(c, a, "")) for a in ("monitor", "mode"))]).strip()
        for c in callbacks
    ]
    return [f"{kind} {kinds[:index].count(kind) + 1}" for index, kind in enumerate(kinds)]


class Memory:
    """One callback's state: what its own `get_state` says, or else the attributes that it changes.

    Attributes that stay as they are count as settings, which a later run may give differently.
    """

    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self.explicit = hasattr(callback, "get_state")
        self._first = {} if self.explicit else self._digests()
        self._changed: set[str] = set()
        self._unsaved: set[str] = set()

    def begun(self) -> None:
        """Note what `on_train_begin` has made, as it will again in a run that resumes."""
        if not self.explicit:
            found = self._digests()
            self._changed = {k for k, v in found.items() if v and v != self._first.get(k)}
            self._first = found

    def get(self) -> Any:
        if self.explicit:
            return self._callback.get_state()
        state = {}
        for path, owner, name in _places(self._callback):
            value, first = _plain(vars(owner)[name]), self._first.get(path, _ABSENT)
            found = digest(value)
            if found and (found != first or path in self._changed):
                state[path] = value
                self._changed.add(path)
            elif first and not found and path not in self._unsaved:
                self._unsaved.add(path)
                warn(
                    f"A checkpoint cannot hold {type(self._callback).__name__}.{path}, so a run "
                    "that resumes will lack it. Keep numbers, text, arrays, lists and dicts there, "
                    "or give the callback get_state() and set_state(state)."
                )
        return state

    def set(self, state: Any) -> None:
        if self.explicit:
            self._callback.set_state(state)
            return
        owners = dict(_owners(self._callback))
        for path, value in state.items():
            prefix, _, name = path.rpartition(".")
            if (owner := owners.get(prefix and f"{prefix}.")) is not None:
                vars(owner)[name] = _refilled(vars(owner).get(name), value)
        self._changed |= state.keys()

    def _digests(self) -> dict[str, str | None]:
        places = _places(self._callback)
        return {path: digest(_plain(vars(owner)[name])) for path, owner, name in places}


def _owners(owner: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a callback, and the objects of the user's own classes that it holds."""
    yield prefix, owner
    if prefix.count(".") < _DEPTH:
        for name, value in vars(owner).items():
            if is_plain_instance(value) and not callable(value):
                yield from _owners(value, f"{prefix}{name}.")


def _places(callback: Any) -> Iterator[tuple[str, Any, str]]:
    for prefix, owner in _owners(callback):
        for name in vars(owner):
            if prefix + name not in ("model", "params"):
                yield prefix + name, owner, name


def _plain(value: Any) -> Any:
    """Return the content of a kind of object that `_refilled` can give it back to."""
    if (state := generator_state(value)) is not None:
        return state
    if isinstance(value, collections.deque):
        return list(value)
    return dict(value) if isinstance(value, dict) else value


def _refilled(present: Any, value: Any) -> Any:
    """Put `value` into the object that is there, which the user's script may also refer to."""
    if generator_state(present) is not None:
        set_generator_state(present, value)
    elif isinstance(present, list | collections.deque) and isinstance(value, list):
        present.clear()
        present.extend(value)
    elif isinstance(value, dict | set) and isinstance(present, type(value)):
        present.clear()
        present.update(value)
    else:
        return value
    return present


def digest(value: Any) -> str | None:
    """Return a checksum of plain data, and `None` for anything else."""
    try:
        arrays = packed(value)
    except (SaveError, RecursionError):
        return None
    checksum = xxhash.xxh3_128()
    for array in arrays.values():
        checksum.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return checksum.hexdigest()
