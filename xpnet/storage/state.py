"""The protocol by which files and checkpoints take an object's state and give it back."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from xpnet.storage.recorded import same
from xpnet.storage.tensors import Arrays


class State(NamedTuple):
    """Named arrays on the host, and values that JSON can hold."""

    arrays: Arrays
    values: dict[str, Any]


class Stateful(Protocol):
    """A part that training changes."""

    def get_state(self) -> dict[str, Any]:
        """Return the state as plain data: numbers, text, arrays, lists and dicts."""

    def set_state(self, state: dict[str, Any]) -> None:
        """Go back to what `get_state` returned, for this object or one made in the same way."""


def assign_changed(owner: object, values: Mapping[str, Any]) -> None:
    """Assign only the attributes that differ, since that makes the traces which read them stale."""
    for name, value in values.items():
        if not same(getattr(owner, name, None), value):
            setattr(owner, name, value)
