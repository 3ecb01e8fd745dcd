"""Convolution and pooling for the interpreter, in terms of the Array API standard alone.

Python loops run over a window's taps, never over pixels, and images are taken a few at a time
so that temporary arrays stay bounded.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from xpnet.backends import Array, Backend
from xpnet.graph.long_sums import blocked_product
from xpnet.graph.nodes import Node
from xpnet.graph.primitives import Primitive, Window, Windows, as_slice, count_taps, taps

# Elements in a block of patches: about a cache on a CPU, enough to hide launches on a GPU.
_BLOCK = {"numpy": 2**20}
_DEFAULT_BLOCK = 2**26


def place(
    on: Backend, x: Array, spans: Sequence[range], shape: Sequence[int], fill: float = 0
) -> Array:
    """Return an array of `shape` that holds `x` at `spans` and `fill` elsewhere."""
    xp = on.xp

    def filler(axis: int, length: int) -> Array:
        size = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return xp.full(size, fill, dtype=x.dtype, device=on.device)

    if not all(spans):
        return xp.full(tuple(shape), fill, dtype=x.dtype, device=on.device)
    for axis, (span, length) in enumerate(zip(spans, shape, strict=True)):
        if span.step < 0:
            x, span = xp.flip(x, axis=axis), span[::-1]
        if span.step > 1 and len(span) > 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            x = xp.expand_dims(x, axis=axis + 1)
            x = xp.concat([x, filler(axis + 1, span.step - 1)], axis=axis + 1)
            x = xp.reshape(x, (*before, len(span) * span.step, *after))
            x = x[*[slice(None)] * axis, : span[-1] - span[0] + 1, ...]
        if x.shape[axis] < length:
            x = xp.concat(
                [filler(axis, span[0]), x, filler(axis, length - 1 - span[-1])], axis=axis
            )
    return x


def _padded(on: Backend, x: Array, windows: Windows, fill: float = 0) -> Array:
    pairs = list(zip([Window(1), *windows, Window(1)], x.shape, strict=True))
    spans = [range(w.before, w.before + n) for w, n in pairs]
    return place(on, x, spans, [w.before + n + w.after for w, n in pairs], fill)


def _reads(window: Window, length: int) -> list[slice]:
    """Return, for each tap, the positions that it reads along a padded axis."""
    starts = range(0, window.span, window.dilation)
    return [slice(at, at + length - window.span + 1, window.stride) for at in starts]


def _tap_views(on: Backend, x: Array, windows: Windows, fill: float = 0) -> list[Array]:
    """Return, for each tap, what it reads for every output position."""
    x = _padded(on, x, windows, fill)
    return [x[:, *tap, :] for tap in itertools.product(*map(_reads, windows, x.shape[1:]))]


def _blocks(on: Backend, images: int, elements: int) -> list[slice]:
    """Split a batch whose patches hold so many elements in all."""
    size = max(1, _BLOCK.get(on.name, _DEFAULT_BLOCK) * images // max(elements, 1))
    return [slice(start, min(start + size, images)) for start in range(0, max(images, 1), size)]


def patch_bytes(on: Backend, node: Node, share: float) -> float:
    """Return the size of the patches that computing `node` takes, for a share of its batch."""
    if node.op not in (Primitive.CONV, Primitive.CONV_KERNEL_GRAD):
        return 0
    x, outputs = node.operands[0], node if node.op is Primitive.CONV else node.operands[1]
    elements = math.prod(outputs.shape[:-1]) * count_taps(node.param) * x.shape[-1]
    return min(share * elements, _BLOCK.get(on.name, _DEFAULT_BLOCK)) * node.dtype.itemsize


def _matrix(on: Backend, x: Array) -> Array:
    return on.xp.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _patches(on: Backend, x: Array, windows: Windows) -> Array:
    """Return one row for each output position: its window, flattened."""
    xp = on.xp
    if x.shape[-1] == 1:  # Copying single elements to every n-th place would be slow.
        views = _tap_views(on, x, windows)
        return xp.reshape(xp.stack(views), (len(views), math.prod(views[0].shape))).mT
    x = _padded(on, x, windows)
    # One axis at a time takes fewer copies than one tap at a time, and of longer runs.
    for axis, window in reversed(list(enumerate(windows, 1))):
        before = (slice(None),) * axis
        x = xp.concat([x[*before, tap, ...] for tap in _reads(window, x.shape[axis])], axis=-1)
    return _matrix(on, x)


def _overlap_add(on: Backend, node: Node, pieces: Iterator[Array], images: int) -> Array:
    """Add each tap's piece to the input positions that the tap reads."""
    windows, shape = node.param, (images, *node.shape[1:])
    total = on.xp.zeros(shape, dtype=on.dtype(node.dtype), device=on.device)
    for tap, piece in zip(taps(windows), pieces, strict=True):
        spans = [w.overlap(t, n) for w, t, n in zip(windows, tap, shape[1:-1], strict=True)]
        piece = piece[:, *(as_slice(outputs) for outputs, _ in spans), :]
        sources = [range(shape[0]), *(sources for _, sources in spans), range(shape[-1])]
        if on.name == "jax":  # Its arrays cannot be assigned to.
            total = total + place(on, piece, sources, shape)
        elif all(window.span <= window.stride for window in windows):
            total[tuple(map(as_slice, sources))] = piece
        else:
            total[tuple(map(as_slice, sources))] += piece
    return total


def conv(on: Backend, node: Node, x: Array, kernel: Array) -> Array:
    weights = _matrix(on, kernel)
    blocks = _blocks(on, x.shape[0], math.prod(node.shape[:-1]) * weights.shape[0])
    rows = [_patches(on, x[block, ...], node.param) @ weights for block in blocks]
    return on.xp.reshape(on.xp.concat(rows) if len(rows) > 1 else rows[0], node.shape)


def conv_kernel_grad(on: Backend, node: Node, x: Array, dy: Array) -> Array:
    blocks = _blocks(on, x.shape[0], math.prod(dy.shape[:-1]) * math.prod(node.shape[:-1]))
    if len(blocks) > 1:  # By halves, so that the blocks are summed pairwise.
        middle = blocks[len(blocks) // 2].start
        first = conv_kernel_grad(on, node, x[:middle, ...], dy[:middle, ...])
        return first + conv_kernel_grad(on, node, x[middle:, ...], dy[middle:, ...])
    product = blocked_product(on.xp, _patches(on, x, node.param).mT, _matrix(on, dy))
    return on.xp.reshape(product, node.shape)


def conv_input_grad(on: Backend, node: Node, dy: Array, kernel: Array) -> Array:
    def gradient(dy: Array) -> Array:
        rows, shape = _matrix(on, dy), (*dy.shape[:-1], node.shape[-1])
        pieces = (on.xp.reshape(rows @ kernel[*tap, ...].mT, shape) for tap in taps(node.param))
        return _overlap_add(on, node, pieces, dy.shape[0])

    return on.xp.concat([gradient(dy[b, ...]) for b in _blocks(on, dy.shape[0], node.size)])


def max_pool(on: Backend, node: Node, x: Array) -> Array:
    return functools.reduce(on.xp.maximum, _tap_views(on, x, node.param, -math.inf))


def sum_pool(on: Backend, node: Node, x: Array) -> Array:
    return functools.reduce(on.xp.add, _tap_views(on, x, node.param))


def pool_argmax(on: Backend, node: Node, x: Array) -> Array:
    xp, dtype, windows = on.xp, on.dtype(node.dtype), node.param
    padded = any(window.before or window.after for window in windows)
    largest = max_pool(on, node, x)
    real = _tap_views(on, xp.ones((1, *x.shape[1:-1], 1), dtype=xp.bool, device=on.device), windows)
    # The answer is the number of taps that come before the first hit. The last needs no test.
    missed = xp.ones(node.shape, dtype=xp.bool, device=on.device)
    count = xp.zeros(node.shape, dtype=dtype, device=on.device)
    for view, inside in zip(_tap_views(on, x, windows)[:-1], real, strict=False):
        view = xp.asarray(view, copy=True)  # Comparisons are fast only on contiguous arrays.
        miss = (view != largest) & (view == view)
        missed &= miss | ~inside if padded else miss
        count += xp.astype(missed, dtype)
    return count


def masked(on: Backend, mask: Array, x: Array) -> Array:
    """Return `x` where `mask` holds, and zero elsewhere."""
    if on.name == "numpy":  # Its `where` branches on every element, and mispredicts.
        return (x.view(f"i{x.itemsize}") * mask).view(x.dtype)
    return on.xp.where(mask, x, on.xp.zeros((), dtype=x.dtype, device=on.device))


def unpool(on: Backend, node: Node, dy: Array, argmax: Array = None) -> Array:
    numbers = range(count_taps(node.param))
    pieces = (dy if argmax is None else masked(on, argmax == n, dy) for n in numbers)
    return _overlap_add(on, node, pieces, dy.shape[0])
