"""The masks that ride on arrays, real or traced, and say which steps of a sequence are no padding.

A mask holds booleans, and has the shape of its array's first axes, but never of all. An array
cannot hold it, so it is kept beside: by node in a trace, and otherwise for as long as the array
lives. What is computed from the array has no mask until one is attached to that too.
"""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from xpnet.backends import Array, backend_of, dtype_of, is_array
from xpnet.graph import recording
from xpnet.graph.nodes import ancestors
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracer import Tracer, array_namespace, emit
from xpnet.graph.tracing import leaves, map_leaves

_on_real_arrays: dict[int, tuple[weakref.ref[Any], Array]] = {}


def any_masks() -> bool:
    """Tell, at almost no cost, whether any array may have a mask."""
    state = recording.current()  # A traced function may close over real arrays.
    return bool(_on_real_arrays or (state is not None and state.masks))


def mask_of(x: Any) -> Array | None:
    """Return the mask of `x`, if it is an array that has one."""
    if isinstance(x, Tracer):
        node = x.state.masks.get(x.node)
        return None if node is None else Tracer(node, x.state)
    found = _on_real_arrays.get(id(x))
    return found[1] if found and found[0]() is x else None


def fits(mask: Any, x: Any) -> bool:
    """Tell whether `mask` has the shape of some of the first axes of `x`."""
    shorter = is_array(mask) and is_array(x) and 0 < mask.ndim < x.ndim
    return shorter and tuple(x.shape[: mask.ndim]) == tuple(mask.shape)


def attach(x: Array, mask: Array | None) -> Array:
    """Give `x` a mask that `fits`, and return it. `None` says that it is meant to have none."""
    if isinstance(x, Tracer):
        x.state.masks[x.node] = None if mask is None else as_mask(mask, x).node
    elif mask is not None:
        key, table = id(x), _on_real_arrays
        table[key] = weakref.ref(x, lambda _: table.pop(key, None)), as_mask(mask, x)
    return x


def carry(old: Any, new: Any) -> Any:
    """Give the arrays in `new` the masks of those in `old`, which they stand for. Return `new`."""
    if any_masks():
        for before, after in zip(leaves(old), leaves(new), strict=True):
            if after is not before and fits(mask := mask_of(before), after):
                attach(after, mask)
    return new


class _Packed(NamedTuple):
    array: Any
    mask: Any


def packed(tree: Any) -> Any:
    """Put each mask into `tree` beside its array, to take it into a trace or out of one."""
    if not any_masks():
        return tree

    def pack(x: Any) -> Any:
        if (mask := mask_of(x)) is None:
            return x
        if recording.current() and not isinstance(x, Tracer):  # The trace must know of the mask.
            x = attach(array_namespace().asarray(x), mask)
        return _Packed(x, mask)

    return map_leaves(pack, tree)


def unpacked(tree: Any) -> Any:
    """Undo `packed`."""
    if isinstance(tree, _Packed):
        return attach(*tree)
    if isinstance(tree, dict):
        return {key: unpacked(value) for key, value in tree.items()}
    if not isinstance(tree, list | tuple):
        return tree
    items = list(map(unpacked, tree))
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def twin(x: Array) -> Array:
    """Return an equal array without a mask, so that attaching one leaves `x` as it is."""
    if isinstance(x, Tracer):
        return emit(Primitive.IDENTITY, [x], x.shape, x.dtype)
    return array_namespace(x).asarray(x, copy=True)


def is_same(a: Any, b: Any) -> bool:
    """Tell whether two arrays are one, and not merely equal."""
    return a is b or (isinstance(a, Tracer) and isinstance(b, Tracer) and a.node is b.node)


def as_mask(mask: Any, like: Array) -> Array:
    """Return a mask, which may also be given as numbers, as booleans on the backend of `like`."""
    place = array_namespace().asarray if recording.current() else backend_of(like).asarray
    mask = place(mask)
    return mask if dtype_of(mask) == "bool" else mask != 0


def spread(mask: Array, x: Array) -> Array:
    """Give a mask axes of length 1 at its end, so that it broadcasts against `x`."""
    return mask[..., *[None] * (x.ndim - mask.ndim)]


def filled(x: Array, mask: Array | None, value: float) -> Array:
    """Put `value` in place of the masked steps of `x`."""
    if mask is None:
        return x
    xp = array_namespace(x)
    return xp.where(spread(mask, x), x, xp.full_like(x, value))


def masks_behind(x: Tracer, since: Iterable[Any] = ()) -> list[Array]:
    """Return the masks of the nearest masked arrays that `x` is computed from, back to `since`."""
    if not (masks := x.state.masks):
        return []
    ends = {*masks, *(each.node for each in since if isinstance(each, Tracer))}
    found = (masks.get(node) for node in ancestors([x.node], ends_at=ends))
    return [Tracer(node, x.state) for node in found if node is not None]
