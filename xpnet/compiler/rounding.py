"""Rounding sizes to whole blocks and to powers of two."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_above(n: int) -> int:
    """Return the lowest power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def power_below(n: int) -> int:
    """Return the highest power of two that is at most `n`, or 1."""
    return 1 << max(n, 1).bit_length() - 1
