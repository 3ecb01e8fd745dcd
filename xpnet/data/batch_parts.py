"""The inputs, targets and weights of a batch, as a model's own step gets them."""

from typing import Any

from xpnet.errors import DataError


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """Make a batch, as `train_step` gets it: `x`, `(x, y)` or `(x, y, sample_weight)`.

    Args:
        x: The inputs. A list or a tuple of them without targets becomes `(x,)`.
        y: The targets, if there are any.
        sample_weight: The weights of the rows, if there are any.
    """
    if y is not None or sample_weight is not None:
        return (x, y) if sample_weight is None else (x, y, sample_weight)
    return (x,) if isinstance(x, tuple | list) else x


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """Return a batch's `(x, y, sample_weight)`, with `None` for what it lacks.

    Args:
        data: `x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)`.
    """
    parts = list(data) if isinstance(data, tuple | list) else [data]
    if not 1 <= len(parts) <= 3:
        raise DataError(
            f"A batch is x, (x, y) or (x, y, sample_weight), but this has {len(parts)} parts. Put "
            "several inputs in a tuple of their own, as in ((a, b), y)."
        )
    x, y, sample_weight = parts + [None] * (3 - len(parts))
    return x, y, sample_weight
