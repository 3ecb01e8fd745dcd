"""Handing the masks of a layer's arguments to its `call`, and giving its results theirs.

Only layers pass masks on, as operators on real arrays cannot be followed, and a model must give the
same on real and traced arrays. A trace does show where a mask got lost, which is then reported.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xpnet._base.tracebacks import warn
from xpnet.backends import Array, dtype_of, is_array
from xpnet.errors import ShapeError
from xpnet.graph.attached import as_mask, attach, fits, is_same, mask_of, masks_behind, twin
from xpnet.graph.tracer import Tracer
from xpnet.graph.tracing import leaves, map_leaves
from xpnet.storage import rebuilding
from xpnet.storage.composites import is_ours

if TYPE_CHECKING:
    from xpnet.layers.base import Layer
    from xpnet.layers.internals import Internals

SWITCHES = ("reads_masks", "supports_masking", "needs_every_mask", "averages_when_blind")

_warned: weakref.WeakSet[Layer] = weakref.WeakSet()


class Incoming(NamedTuple):
    """What a call was given."""

    arrays: Sequence[Any] = ()
    mask: Any = None
    """That of the first argument, or a list or dict with one or `None` for each of its arrays."""
    handed: bool = False
    """Whether `call` got a mask as an argument."""


def masks_of(value: Any, find: Callable[[Any], Any] = mask_of) -> Any:
    """Return an array's mask, or one or `None` for each in a list or dict, if there is any."""
    found = map_leaves(find, value)
    return found if any(each is not None for each in leaves(found)) else None


def with_given_mask(layer: Layer, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """If `call` has no place for the `mask` in `kwargs`, move it onto the first argument.

    The same array has it in the other arguments too, as in `attention(x, x, mask=m)`.
    """
    if "mask" in (names := _parameters(type(layer))) or "**" in names:
        return args, kwargs
    inputs, kwargs = args[0], dict(kwargs)
    if (given := kwargs.pop("mask")) is None:
        return args, kwargs
    if isinstance(given, dict) and isinstance(inputs, dict):
        given = [given.get(key) for key in inputs]
    masks = leaves(given) if any(map(is_array, leaves(given))) else [given]
    if len(masks) != len(leaves(inputs)):
        raise ShapeError(f"mask needs an array or None for each of {len(leaves(inputs))} inputs.")
    supply = iter(masks)

    def masked(x: Array) -> Array:
        return x if (mask := next(supply)) is None else attach(twin(x), checked_mask(mask, x))

    first = map_leaves(masked, inputs)

    def other(x: Any) -> Any:
        return first if is_same(x, inputs) else x

    return (first, *map(other, args[1:])), {key: other(x) for key, x in kwargs.items()}


def checked_mask(mask: Any, x: Array) -> Array:
    """Return a mask as booleans, or refuse it if it is none for `x`."""
    if not fits(mask := as_mask(mask, x), x):
        raise ShapeError(
            f"a mask of shape {tuple(mask.shape)} does not fit an array of shape {tuple(x.shape)}. "
            "It needs the array's first axes, such as (batch, steps), and never its last."
        )
    return mask


def hand_in(layer: Layer, args: Sequence[Any], kwargs: dict[str, Any]) -> Incoming:
    """Add the masks of its arguments to `kwargs`, where `call` takes them and has none yet."""
    names, ours = _parameters(type(layer)), is_ours(type(layer).call)
    given = dict(zip(names, args, strict=False)) | kwargs
    first = names[0] if names else ""

    # A mask of whole rows means nothing to our layers, which expect one of steps.
    carried = functools.partial(masks_of, find=_of_steps if ours else mask_of)
    places = {"mask": args[0]} | {f"{name}_mask": value for name, value in given.items()}
    places = {name: value for name, value in places.items() if name in names and layer.reads_masks}
    for name, value in places.items():
        by_position = name in given and name not in kwargs
        if given.get(name) is None and not by_position and (found := carried(value)) is not None:
            given[name] = kwargs[name] = found
    handed = any(
        name.endswith("mask") and not isinstance(value, bool | None)
        for name, value in given.items()
    )
    if not handed:
        for name, value in places.items():
            check_kept(layer, value, name)
        if _hides_masks(type(layer)) and masks_of(args) is not None:
            _warn_once(
                layer,
                "counts padded steps, as its call lacks the mask arguments of the one that it "
                "replaces. Add them, or **kwargs, and pass them to super().call.",
            )
    options = given.get("mask"), given.get(f"{first}_mask"), carried(args[0])
    mask = next((each for each in options if each is not None), None)
    return Incoming(leaves((args, kwargs)), mask, handed)


def check_kept(layer: Layer, value: Any, argument: str | None) -> None:
    """Warn if a traced array in `value` has lost the mask of what it was computed from."""
    for x in filter(_has_lost_mask, leaves(value) if layer.reads_masks else ()):
        attach(x, None)  # No later layer reports it again.
        use = f"layer(x, {argument}=" if argument else "layers.Identity()(x, mask="
        _warn_once(
            layer,
            "gets no mask, so it counts padded steps: its input was computed from a masked array "
            "by operators or functions, which drop masks. Pass the mask yourself, as in "
            f"{use}embedding.compute_mask(ids)).",
        )


def switches(layer: Layer) -> dict[str, Any]:
    """Return what was assigned to one of our layers to make it treat masks as Keras does."""
    assigned = vars(layer) if is_ours(type(layer)) else {}
    return {name: assigned[name] for name in SWITCHES if name in assigned}


def hand_out(own: Internals, inputs: Any, incoming: Incoming, result: Any) -> Any:
    """Return `result` with masks. An array that got one from a layer inside keeps that."""
    layer = own.layer
    decides = layer.supports_masking and decides_masks(type(layer))
    given = [x for x in leaves(inputs) if is_array(x)]
    masks = leaves(incoming.mask) if layer.supports_masking else []
    if decides and (incoming.mask is not None or may_begin(layer)):
        masks = leaves(layer.compute_mask(inputs, incoming.mask))
    by_row = [mask for mask in map(mask_of, given) if mask is not None and mask.ndim == 1]
    rows = either(by_row) if len(by_row) == len(given) else None
    supply = itertools.chain(masks, itertools.repeat(None))

    def masked(y: Any) -> Any:
        mask = next(supply)
        if not is_array(y):
            return y
        if any(is_same(y, x) for x in (*given, *incoming.arrays)):
            keeps = mask is None if mask_of(y) is None else not decides or is_same(mask, mask_of(y))
            if keeps:
                return y
            y = twin(y)
        if mask_of(y) is not None:
            return y
        if fits(mask, y) or (mask is None and fits(mask := rows, y)):
            return attach(y, mask)
        if decides:
            if mask is not None and mask is not rows:
                _warn_once(
                    layer,
                    "drops a mask, so padded steps count from there on. Its compute_mask must give "
                    f"None, or the first axes of the output's {tuple(y.shape)} without the last.",
                )
        elif not (behind := _behind(own, y, incoming)):
            return y  # If it has lost a mask, that was before this layer.
        elif dtype_of(y).kind == "f" and (not incoming.handed or any(fits(m, y) for m in behind)):
            note_dropped(layer)
        return attach(y, None) if incoming.mask is not None or not decides else y

    return map_leaves(masked, result)


def either(masks: Iterable[Array | None]) -> Array | None:
    """Keep the steps that any of some masks keeps. `None` stands for no mask, and has no say."""
    found: list[Array] = []
    for mask in masks:
        if mask is not None and not any(is_same(mask, other) for other in found):
            found.append(mask)
    return functools.reduce(operator.or_, found) if found else None


def may_begin(layer: Layer) -> bool:
    """Tell whether a layer may give a mask to results of arguments that have none."""
    return decides_masks(type(layer)) and layer.__xpnet_begins_masks__()


@functools.cache
def decides_masks(kind: type[Layer]) -> bool:
    """Tell whether a class has its own `compute_mask`, and that takes the inputs and a mask."""
    try:
        inspect.signature(kind.compute_mask).bind("self", "inputs", "mask")
    except TypeError:
        return False
    return getattr(kind.compute_mask, "__module__", "") != "xpnet.layers.base"


def note_dropped(layer: Layer) -> None:
    """Warn that the layer's result lacks the mask of what it was computed from."""
    fix = (
        "Use a layer that takes masks in its place, such as GlobalAveragePooling1D or LSTM. If the "
        "padding may count, leave out mask_zero or Masking."
    )
    if not is_ours(type(layer)):
        fix = (
            "If it keeps the steps of a masked input, set self.supports_masking = True. Otherwise "
            "define compute_mask(self, inputs, mask=None), and return the output's mask, such as "
            "self.embedding.compute_mask(inputs), or None if it needs none."
        )
    elif vars(layer).get("supports_masking") is False:
        fix = "It does so in Keras too. To pass the mask on, set its supports_masking to True."
    elif type(layer).__name__ == "Lambda":
        fix = "If it keeps the steps, give it mask=lambda inputs, mask: mask."
    _warn_once(layer, f"drops a mask, so padded steps count from there on. {fix}")


def _behind(own: Internals, y: Array, incoming: Incoming) -> list[Array]:
    """Return the masks of steps that may have gone into a result of the layer's own code."""
    if isinstance(y, Tracer):
        found = masks_behind(y, incoming.arrays)
    else:
        found = [] if own.sublayers() else list(map(mask_of, incoming.arrays))
    return [mask for mask in found if mask is not None and mask.ndim > 1]


def _has_lost_mask(x: Any) -> bool:
    return isinstance(x, Tracer) and any(m.ndim > 1 and fits(m, x) for m in masks_behind(x))


def _of_steps(x: Any) -> Array | None:
    mask = mask_of(x)
    return None if mask is None or mask.ndim == 1 else mask


def _warn_once(layer: Layer, problem: str) -> None:
    if layer not in _warned and not rebuilding.current():
        warn(f"{type(layer).__name__} {layer.name!r} {problem}")
        _warned.add(layer)


@functools.cache
def _parameters(kind: type[Layer]) -> list[str]:
    """Name the parameters of `call` after `self`, with "**" for further keywords.

    Those are taken to include the masks that the built-in `call` which it replaces has.
    """
    declared = [*inspect.signature(kind.call).parameters.values()][1:]
    names = ["**" if p.kind is p.VAR_KEYWORD else p.name for p in declared]
    return names + _built_in_masks(kind) if "**" in names else names


def _built_in_masks(kind: type[Layer]) -> list[str]:
    call = next(base.call for base in kind.__mro__ if is_ours(base) and hasattr(base, "call"))
    return [name for name in inspect.signature(call).parameters if name.endswith("mask")]


@functools.cache
def _hides_masks(kind: type[Layer]) -> bool:
    """Tell whether a class's `call` takes no masks, and replaces a built-in one that does."""
    return bool(_built_in_masks(kind)) and not any(x.endswith("mask") for x in _parameters(kind))
