"""The base of losses."""

from xpnet.backends import Array
from xpnet.measures.base import Measure


class Loss(Measure):
    """The base of losses. Subclasses define `call(y_true, y_pred)`, with one value for each row."""

    direction = "min"

    def check_ending(self, y_pred: Array) -> None:
        """Refuse a traced output whose last steps do not suit this loss."""

    def _normalized(self, mean: Array, weights: Array) -> Array:
        return mean  # Dividing by the weights' sum would cancel them in a batch of one class.
