"""What callbacks remember, as plain data that a checkpoint can hold."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

from xpnet._base.tracebacks import warn
from xpnet.callbacks import Callback
from xpnet.data.random_state import generator_state, set_generator_state
from xpnet.storage.composites import is_ours, is_plain_instance
from xpnet.training.checksums import digest

_DEPTH = 2
_ABSENT = "absent"


def titles(callbacks: Sequence[Callback]) -> list[str]:
    """Name each callback so that another run finds it, even if others have come or gone."""
    kinds = [
        " ".join([type(c).__name__, *(str(getattr(c, a, "")) for a in ("monitor", "mode"))]).strip()
        for c in callbacks
    ]
    return [f"{kind} {kinds[:index].count(kind) + 1}" for index, kind in enumerate(kinds)]


class CallbackState:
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

    def get_state(self) -> Any:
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

    def set_state(self, state: Any) -> None:
        if self.explicit:
            self._callback.set_state(state)
            return
        owners = dict(_owners(self._callback))
        for path, value in state.items():
            prefix, _, name = path.rpartition(".")
            if (owner := owners.get(prefix and f"{prefix}.")) is not None:
                name = _present_name(owner, name)
                vars(owner)[name] = _refilled(vars(owner).get(name), value)
                self._changed.add(f"{prefix}.{name}" if prefix else name)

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


def _present_name(owner: Any, name: str) -> str:
    """Translate an attribute's name from 0.1.0, whose callbacks wrote `_epoch` for `__epoch`."""
    mangled = (f"_{base.__name__}_{name}" for base in type(owner).__mro__ if is_ours(base))
    return next((each for each in (name, *mangled) if hasattr(owner, each)), name)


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
