"""Discrete Fourier transforms. As in Keras, complex numbers are pairs `(real, imaginary)`.

Each is a product with a table of sines and cosines, which has a gradient and compiles. The table
grows with the square of the length, so it suits short axes.
"""

from __future__ import annotations

import numpy as np

from xpnet._base.arguments import integer
from xpnet.backends import Array, dtype_of
from xpnet.errors import ShapeError
from xpnet.ops.arguments import Arrays, Floats, array, floats, op
from xpnet.ops.products import matmul
from xpnet.storage import rebuilding

_LONGEST = 4096


def _waves(rows: int, columns: int, period: int, like: Array) -> tuple[Array, Array]:
    """Return the cosine and the sine of `2 pi row column / period`."""
    if max(rows, columns) > _LONGEST:
        raise ShapeError(
            f"A Fourier transform takes at most {_LONGEST} elements along an axis, not "
            f"{max(rows, columns)}. Compute it with numpy.fft, outside the model."
        )
    rebuilding.check_table(2 * rows * columns)
    angles = np.outer(range(rows), range(columns)) % period * (2 * np.pi / period)
    return array(np.cos(angles), dtype_of(like)), array(np.sin(angles), dtype_of(like))


def _parts(x: Arrays, rank: int) -> tuple[Array, Array]:
    if len(x) != 2 or x[0].shape != x[1].shape or x[0].ndim < rank:
        raise ShapeError(
            f"x is a pair (real, imaginary) of one shape, with at least {rank} axes, not arrays of "
            f"the shapes {[tuple(each.shape) for each in x]}."
        )
    return floats(x[0]), floats(x[1])


def _along_last(real: Array, imaginary: Array) -> tuple[Array, Array]:
    cos, sin = _waves(length := real.shape[-1], length, length, real)
    return (
        matmul(real, cos) + matmul(imaginary, sin),
        matmul(imaginary, cos) - matmul(real, sin),
    )


@op
def fft(x: Arrays) -> tuple[Array, Array]:
    """Return the Fourier transform along the last axis, as `(real, imaginary)`.

    Args:
        x: The pair `(real, imaginary)`.
    """
    return _along_last(*_parts(x, 1))


@op
def fft2(x: Arrays) -> tuple[Array, Array]:
    """Return the Fourier transform along the last two axes, as `(real, imaginary)`.

    Args:
        x: The pair `(real, imaginary)`.
    """
    real, imaginary = _along_last(*(part.mT for part in _parts(x, 2)))
    return _along_last(real.mT, imaginary.mT)


@op
def ifft2(x: Arrays) -> tuple[Array, Array]:
    """Undo `fft2`.

    Args:
        x: The pair `(real, imaginary)`.
    """
    imaginary, real = fft2(_parts(x, 2)[::-1])
    count = real.shape[-2] * real.shape[-1]
    return real / count, imaginary / count


@op
def rfft(x: Floats, fft_length: int | None = None) -> tuple[Array, Array]:
    """Return the first `fft_length // 2 + 1` terms of the Fourier transform of real numbers.

    Args:
        fft_length: What the last axis is first cut to, or padded to with zeros.
    """
    length = integer(x.shape[-1] if fft_length is None else fft_length, "fft_length")
    x = x[..., :length]
    cos, sin = _waves(x.shape[-1], length // 2 + 1, length, x)
    return matmul(x, cos), -matmul(x, sin)


@op
def irfft(x: Arrays, fft_length: int | None = None) -> Array:
    """Undo `rfft`.

    Args:
        x: The pair `(real, imaginary)`.
        fft_length: The length of the result. By default the even one that `rfft` may have had.
    """
    real, imaginary = _parts(x, 1)
    length = integer(2 * real.shape[-1] - 2 if fft_length is None else fft_length, "fft_length")
    terms = min(real.shape[-1], length // 2 + 1)
    cos, sin = _waves(terms, length, length, real)
    # Each term but the constant and the highest one also stands for its mirror image.
    shares = array(np.where(2 * np.arange(terms) % length, 2, 1) / length, dtype_of(real))
    return matmul(real[..., :terms] * shares, cos) - matmul(imaginary[..., :terms] * shares, sin)
