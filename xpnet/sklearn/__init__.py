"""Drop-in replacements for scikit-learn's `MLPClassifier` and `MLPRegressor`."""

from xpnet._base.extras import need

need("sklearn", "sklearn")

from xpnet.sklearn.estimators import MLPClassifier, MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
