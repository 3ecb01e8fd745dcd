"""Keeping shared objects shared in a pickle that holds models.

A model is pickled as the description that `save` would write, so pickle never sees the layers and
Variables inside it. If the same pickle holds one of them again, as in `(generator, gan)` or
`(model, model.optimizer)`, that would come back as a second object. So each object has a *slot*,
which pickle does see, and restores once as an empty list. Whoever makes the object first puts it
there, and the others take it from there.

Pickles name `from_slot`, so it has to keep its name, its place and its arguments.
"""

import weakref
from collections.abc import Callable
from typing import Any


class _Slot(list[Any]):
    owner: object  # While the slot lives, no other object can get this one's id.

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, ()


_slots: weakref.WeakValueDictionary[int, _Slot] = weakref.WeakValueDictionary()


def slot_of(thing: object) -> list[Any]:
    """Return an object's slot, which is the same for as long as one pickle is being written."""
    slot = _slots.setdefault(id(thing), _Slot())
    slot.owner = thing
    return slot


def reduce_once(thing: object) -> tuple[Any, ...]:
    """Do as `object.__reduce_ex__` does, but through the object's slot."""
    reduced: Any = object.__reduce_ex__(thing, 4)
    make, arguments, *state = reduced
    return from_slot, (slot_of(thing), make, arguments), *state


def from_slot(slot: list[Any], make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Return the object in a slot, making it first if the slot is empty."""
    if isinstance(slot, _Slot):  # `copy.copy` passes the slot itself.
        return make(*arguments)
    if not slot:
        slot.append(make(*arguments))
    return slot[0]
