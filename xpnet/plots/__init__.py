"""Pictures of what a model's methods return. Each function gives back a Matplotlib figure."""

from xpnet._base.extras import need

need("matplotlib", "plot")

from xpnet.plots.boundary import decision_boundary  # noqa: E402
from xpnet.plots.curves import history, learning_rate  # noqa: E402
from xpnet.plots.evaluation import confusion_matrix, predictions, worst_mistakes  # noqa: E402
from xpnet.plots.layers import feature_maps, filters, layer_statistics  # noqa: E402
from xpnet.plots.wiring import wiring  # noqa: E402

__all__ = [
    "confusion_matrix",
    "decision_boundary",
    "feature_maps",
    "filters",
    "history",
    "layer_statistics",
    "learning_rate",
    "predictions",
    "wiring",
    "worst_mistakes",
]
