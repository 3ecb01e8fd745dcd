"""The base of losses."""

from typing import Any

from xpnet._base.tracebacks import entry_point
from xpnet.backends import Array
from xpnet.measures.base import Measure, mean_over_rows


class Loss(Measure):
    """The base of losses. Subclasses define `call(y_true, y_pred)`, with one value for each row.

    Args:
        name: The key in logs and scores. By default it is the class's name in snake case.
        dtype: `None` or `"float32"`.

    Examples:
        >>> class Cubic(xpnet.losses.Loss):
        ...     def call(self, y_true, y_pred):
        ...         return abs(y_pred - y_true) ** 3
        >>> float(Cubic()(np.array([0.0, 0.0]), np.array([1.0, 2.0])))
        4.5
    """

    direction = "min"

    def check_ending(self, y_pred: Array) -> None:
        """Refuse a traced output whose last steps do not suit this loss.

        Args:
            y_pred: The model's traced output.
        """

    @entry_point
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Array:
        """Return the mean loss over rows, for real or traced arrays.

        Weights multiply the values, and their sum is not divided by.

        Args:
            y_true: The targets: numbers shaped like `y_pred`, or class indices, which lack its last
                axis.
            y_pred: The model's output, with the rows along the first axis.
            sample_weight: A weight of at least 0 for each row, or for each vector along the
                output's last axis.
        """
        # Dividing by the weights' sum would cancel them in a batch of one class.
        return mean_over_rows(self, y_true, y_pred, sample_weight, normalize=False)
