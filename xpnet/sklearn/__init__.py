"""Drop-in replacements for scikit-learn's `MLPClassifier` and `MLPRegressor`.

They share with `Model` the compiler, the running of a step in short calls, the update rules of Adam
and of momentum, the activations, the categorical cross-entropy and the squared error.

They do not use a `Model` or its trainer, because they must give scikit-learn's numbers. That takes
float64, where a model trains in float32, and scikit-learn's initial weights, shuffles, L2 penalty,
Poisson loss, schedules and stopping rules. And a search makes many small fits, each quicker than
compiling. So fits borrow one compiled step, which reads numbers such as `alpha`, `beta_1` and
`dropout` from Variables. A model's layers and optimizer compile theirs in.
"""

from xpnet._base.extras import need

need("sklearn", "sklearn")

from xpnet.sklearn.estimators import MLPClassifier, MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
