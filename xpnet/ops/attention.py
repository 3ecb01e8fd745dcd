"""Attention, in memory that is linear in the lengths. Every attention layer calls `attend`."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.ops.arguments import Floats, counting, op, xp
from xpnet.ops.control import scan
from xpnet.ops.creation import cast
from xpnet.ops.elementwise import where
from xpnet.ops.functions import stop_gradient

_BLOCK = 128  # Queries.
_MOST_AT_ONCE = 512  # With no more queries or no more keys, all scores are computed together.

_in_blocks = contextvars.ContextVar("in_blocks", default=True)


@contextlib.contextmanager
def all_at_once() -> Iterator[None]:
    """Trace attention without its loop, so that the graph has one form for every length."""
    token = _in_blocks.set(False)
    try:
        yield
    finally:
        _in_blocks.reset(token)


def dot_scores(query: Array, key: Array) -> Array:
    """Return the dot product of each query with each key."""
    return xp.matmul(query, xp.matrix_transpose(key))


def attend(
    query: Array,
    key: Array,
    value: Array,
    *,
    score: Callable[[Array, Array], Array] = dot_scores,
    bias: Array | None = None,
    masks: Sequence[Array] = (),
    causal: bool = False,
    window: int | None = None,
    drop: Callable[[Array, Array], Array] | None = None,
    with_weights: bool = False,
) -> tuple[Array, Array | None]:
    """Average the values for each query, weighted by the softmax of its scores for the keys.

    A query that may see no key gets zeros. Long sequences are taken a block of queries at a time,
    and the gradient computes each block's scores again, so nothing has both lengths.

    Args:
        query: An array of shape `(..., queries, features)`.
        key: One of shape `(..., keys, features)`.
        value: One of shape `(..., keys, other features)`.
        score: Gives the scores `(..., some queries, keys)`.
        bias: What to add to the scores. It has their rank, and broadcasts to their shape.
        masks: Arrays like that, which are false where a query must not see a key.
        causal: Whether a query sees no key at a later position than its own.
        window: The least distance between positions at which a query does not see a key.
        drop: Applies dropout to a block's weights, given the position of its first query.
        with_weights: Whether to return the weights too, as they were before dropout.
    """
    queries, keys = query.shape[-2], key.shape[-2]
    if not keys:
        raise ShapeError("There are no keys to attend to. Give an empty sequence a masked step.")
    masks = [cast(mask, "bool") for mask in masks]

    def block(first: Array, *arrays: Array) -> tuple[Array, Array]:
        query, key, value, bias, *masks = arrays
        scores = score(query, key) if bias is None else score(query, key) + bias
        if causal or window:
            behind = (first + counting(query.shape[-2], 0, 2)) - counting(keys)
            masks += [behind >= 0] if causal else []
            masks += [xp.abs(behind) < window] if window else []
        if masks:
            scores = where(functools.reduce(operator.and_, masks), scores, -math.inf)
        peak = stop_gradient(xp.max(scores, axis=-1, keepdims=True))
        weights = xp.exp(scores - where(peak == -math.inf, 0, peak))
        total = xp.sum(weights, axis=-1, keepdims=True)
        total = where(total == 0, 1, total)
        # Dividing the result is less work than dividing the weights, in the gradient too.
        result = xp.matmul(drop(weights, first) if drop else weights, value) / total
        return result, weights / total if with_weights else None

    if with_weights or not _in_blocks.get() or min(queries, keys) <= _MOST_AT_ONCE:
        return block(0, query, key, value, bias, *masks)
    return _blockwise(block, [query, key, value, bias, *masks]), None


def _blockwise(block: Callable[..., tuple[Array, Array]], arrays: list[Array]) -> Array:
    """Run `block` on each block of queries. An array that is the same for all is not cut."""
    *outer, queries, _ = arrays[0].shape
    count = math.ceil(queries / _BLOCK)
    size = math.ceil(queries / count)

    def as_rows(x: Array) -> Array:
        return xp.reshape(xp.broadcast_to(x, (*outer, *x.shape[-2:])), (-1, *x.shape[-2:]))

    def cut(x: Array) -> Array:
        if spare := count * size - queries:
            x = xp.concat([x, x[..., :spare, :]], axis=-2)
        return xp.moveaxis(xp.reshape(x, (*x.shape[:-2], count, size, x.shape[-1])), -3, 0)

    def step(carry: None, given: tuple[Array, dict[int, Array]]) -> tuple[None, Array]:
        first, parts = given
        return carry, block(first, *(parts.get(n, x) for n, x in enumerate(arrays)))[0]

    # Threads share the first axis, so the heads join it, unless that would repeat a large mask.
    if all(x is None or 1 in x.shape[-2:] for x in arrays[3:]):
        arrays = [None if x is None else as_rows(x) for x in arrays]
    numbers = [n for n, x in enumerate(arrays) if n > 2 and x is not None and x.shape[-2] > 1]
    parts = {n: cut(arrays[n]) for n in (0, *numbers)}
    _, blocks = scan(step, None, (counting(count) * size, parts), recompute=True)
    return xp.reshape(xp.moveaxis(blocks, 0, -3), (*outer, count * size, -1))[..., :queries, :]


def fitted(x: Array, shape: tuple[int, ...], name: str, layout: str) -> Array:
    """Give a mask or a bias the rank of `shape`, to which it must broadcast."""
    lengths = (*[1] * (len(shape) - x.ndim), *x.shape)
    if x.ndim > len(shape) or any(n != m and n != 1 for n, m in zip(lengths, shape, strict=True)):
        raise ShapeError(
            f"{name} has shape {tuple(x.shape)}, which does not broadcast to {shape}: {layout}."
        )
    return xp.reshape(x, lengths)


@op
def dot_product_attention(
    query: Floats,
    key: Floats,
    value: Floats,
    bias: Floats | None = None,
    mask: Array | None = None,
    scale: Floats | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Array:
    """Return `softmax(scale * query . key + bias) @ value` for each head.

    A query that may see no key gets zeros. Memory is linear in the lengths.

    Args:
        query: An array of shape `(batch, queries, heads, features)`.
        key: One of shape `(batch, keys, heads, features)`. If it has fewer heads, each of them
            serves a group of neighbouring heads of the query.
        value: One of the key's shape, except for the last axis.
        bias: What to add to the scores. It broadcasts to `(batch, heads, queries, keys)`.
        mask: Booleans that broadcast likewise, and are false where a query must not see a key.
        scale: One number, by default `1 / sqrt(features)`.
        is_causal: Whether a query sees no key at a later position than its own.
        flash_attention: Has no effect.
        attn_logits_soft_cap: With a cap, a scaled product `s` becomes `cap * tanh(s / cap)`.
    """
    shapes = [tuple(x.shape) for x in (query, key, value)]
    if (
        any(len(shape) != 4 for shape in shapes)
        or shapes[1][:3] != shapes[2][:3]
        or shapes[0][::3] != shapes[1][::3]
        or query.shape[2] % key.shape[2]
    ):
        raise ShapeError(
            f"query, key and value have the shapes {shapes}, but need (batch, queries, heads, "
            "features), (batch, keys, n, features) and (batch, keys, n, any). n must divide heads."
        )
    (batch, queries, heads, features), (_, keys, shared, _) = shapes[:2]
    dtype, cap = dtype_of(query), attn_logits_soft_cap

    def grouped(x: Array) -> Array:
        groups = min(x.shape[1], shared)
        return xp.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))

    def like_scores(x: Array, name: str) -> Array:
        layout = "(batch, heads, queries, keys)"
        return grouped(fitted(x, (batch, heads, queries, keys), name, layout))

    def capped(query: Array, key: Array) -> Array:
        return cap * xp.tanh(dot_scores(query, key) / cap)

    query = query * (features**-0.5 if scale is None else cast(scale, dtype))
    result, _ = attend(
        *(grouped(xp.moveaxis(cast(x, dtype), 2, 1)) for x in (query, key, value)),
        score=capped if cap else dot_scores,
        bias=None if bias is None else like_scores(cast(bias, dtype), "bias"),
        masks=[] if mask is None else [like_scores(mask, "mask")],
        causal=is_causal,
    )
    return xp.moveaxis(xp.reshape(result, (batch, heads, queries, value.shape[3])), 1, 2)
