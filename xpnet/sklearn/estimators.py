"""The classifier and the regressor."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import check_array, compute_class_weight
from sklearn.utils.multiclass import unique_labels

from xpnet._base.arguments import choose
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.measures.tallies import Host
from xpnet.sklearn.base import Perceptron


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, Perceptron):  # type: ignore[misc]
    """scikit-learn's `MLPClassifier` for the solvers "adam" and "sgd", with a compiled step.

    It takes the same parameters, and four more. `dropout` is the share of each hidden layer's
    outputs that training zeroes. `class_weight`, a dict by class or "balanced", multiplies the
    sample weights. `dtype` and `backend` say how precisely, and where, to train.
    """

    class_weight: Any = field(default=None, kw_only=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch. The first call needs all `classes`; any `y` may lack some."""
        return self._fit(X, y, sample_weight, True, classes)

    def predict(self, X: Any) -> Any:
        """Return each row's class, or for several labels a row, a 0 or 1 for each."""
        outputs = self._outputs(X)
        return self._binarizer.inverse_transform(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows that are classified rightly."""
        return float(super().score(X, off_the_gpu(y), off_the_gpu(sample_weight)))

    def predict_proba(self, X: Any) -> Host:
        """Return the probability of each of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Any) -> Host:
        """Return the logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    def _targets(self, y: Any, fresh: bool, incremental: bool, classes: Any) -> tuple[Host, str]:
        if fresh:
            if incremental and classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self._binarizer = LabelBinarizer().fit(classes if incremental and y.ndim == 1 else y)
            self.classes_ = self._binarizer.classes_
        if incremental or not fresh:
            self._check_classes(y, classes, incremental)
        encoded = self._binarizer.transform(y)
        rivals = self._binarizer.y_type_ == "multiclass"
        encoded = encoded.toarray() if sparse.issparse(encoded) else encoded
        return encoded.astype(bool), "softmax" if rivals else "logistic"

    def _check_classes(self, y: Any, declared: Any, incremental: bool) -> None:
        known, found = set(self.classes_), unique_labels(y)
        if declared is not None and y.ndim == 1 and set(declared) != known:
            raise ValueError(
                f"`classes={declared}` is not the same as on last call to partial_fit, which had "
                f"{self.classes_}."
            )
        if not known.issuperset(found):
            raise ValueError(
                f"`y` has classes not in `self.classes_`: {found}, not {self.classes_}."
            )
        if not incremental and known != set(found):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. That had {self.classes_}, and `y` has {found}."
            )

    def _row_weights(self, y: Host, weights: Host, incremental: bool) -> Host:
        if self.class_weight is None:
            return weights
        if self.out_activation_ == "logistic" and y.shape[1] > 1:
            raise ValueError("class_weight needs one class a row. Pass sample_weight instead.")
        if incremental and self.class_weight == "balanced":
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced'. Pass a dict by class."
            )
        indices = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0].astype(int)
        by_class = compute_class_weight(
            self.class_weight,
            classes=self.classes_,
            y=self.classes_[indices],
            sample_weight=weights,
        )
        by_class[np.isinf(by_class)] = 0  # A class whose rows all have no weight.
        if by_class.min() < 0 or not (weights := weights * by_class[indices]).any():
            raise ValueError(f"class_weight must not be negative or all zero: {self.class_weight}.")
        return weights

    def _strata(self, y: Host) -> Host | None:
        return y if y.shape[1] == 1 else None  # scikit-learn stratifies only two classes.

    def _agreement(self, y: Host, outputs: Host, weights: Host) -> float:
        if self.out_activation_ == "softmax":
            return float(np.average(y.argmax(axis=1) == outputs.argmax(axis=1), weights=weights))
        return float(np.average((y == (outputs > 0.5)).all(axis=1), weights=weights))


@dataclass(repr=False, eq=False)
class _LossFirst:
    """As the last base class, it puts `loss` where scikit-learn's signature has it."""

    loss: str = "squared_error"


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, Perceptron, _LossFirst):  # type: ignore[misc]
    """scikit-learn's `MLPRegressor` for the solvers "adam" and "sgd", with a compiled step.

    It takes the same parameters, and three more. `dropout` is the share of each hidden layer's
    outputs that training zeroes. `dtype` and `backend` say how precisely, and where, to train.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch."""
        return self._fit(X, y, sample_weight, True)

    def predict(self, X: Any) -> Host:
        """Return each row's value, or values."""
        outputs = self._outputs(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the targets' variance that the predictions explain."""
        return float(super().score(X, off_the_gpu(y), off_the_gpu(sample_weight)))

    def _targets(self, y: Any, fresh: bool, incremental: bool, classes: Any) -> tuple[Host, str]:
        ending = choose(self.loss, {"squared_error": "identity", "poisson": "exp"}, "loss")
        if y.dtype.kind not in "biuf":
            y = check_array(y, ensure_2d=False, dtype="f8", input_name="y")
        if ending == "exp" and y.min() < 0:
            raise ValueError(f"loss='poisson' is for counts, but y holds {y.min()}.")
        return np.ascontiguousarray(y.reshape(len(y), -1)), ending

    def _agreement(self, y: Host, outputs: Host, weights: Host) -> float:
        """R², as from `r2_score`, whose checks take longer than a small epoch."""
        errors = weights @ (y - outputs) ** 2
        spread = weights @ (y - np.average(y, axis=0, weights=weights)) ** 2
        unexplained = np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
        return float(1 - unexplained.mean())
