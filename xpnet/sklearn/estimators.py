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
from xpnet.data.weights import balanced
from xpnet.measures.tallies import Host
from xpnet.sklearn.base import BaseMLP


@dataclass(repr=False, eq=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """scikit-learn's `MLPClassifier` for the solvers "adam" and "sgd", with a compiled step.

    It takes the same parameters, and four more: `dropout`, `dtype`, `backend` and `class_weight`.
    The fitted attributes, such as `classes_`, `coefs_` and `loss_curve_`, are the same too.

    Args:
        hidden_layer_sizes: The number of units in each hidden layer, or one number for one layer.
        activation: That of the hidden layers: "identity", "logistic", "tanh" or "relu".
        solver: "adam" or "sgd". scikit-learn's "lbfgs" is refused.
        alpha: The strength of the L2 penalty. A batch's loss gains `alpha / 2` times the sum of the
            squared kernel weights, divided by the batch's total sample weight.
        batch_size: The rows in a batch, at most all of them. "auto" means 200.
        learning_rate: The schedule of "sgd". "constant" keeps the rate. "invscaling" divides the
            first rate by `(t_ + 1) ** power_t` after each epoch. "adaptive" divides the rate by 5
            whenever training would stop for lack of improvement, until it is at most 1e-6.
        learning_rate_init: The first learning rate, above 0.
        power_t: The exponent of "invscaling".
        max_iter: The most epochs that one `fit` runs.
        shuffle: Whether each epoch takes the rows in a new order.
        random_state: An integer, a NumPy `RandomState`, or `None` for NumPy's global one. It draws
            the initial weights, the validation rows, the shuffles and the seed of dropout.
        tol: By how much an epoch must beat the best loss or validation score to be an improvement.
        verbose: Whether to print each epoch's loss.
        warm_start: Whether `fit` goes on from the present weights.
        momentum: How much of its velocity "sgd" keeps in each update, from 0 to 1.
        nesterovs_momentum: Whether "sgd" uses Nesterov's momentum.
        early_stopping: Whether to set rows aside, judge improvement by their `score`, and end with
            the weights that scored best. Otherwise the training loss is judged.
        validation_fraction: The share of the rows that `early_stopping` sets aside.
        beta_1: How much of the mean gradient "adam" keeps in each update, from 0 to below 1.
        beta_2: The same for the mean squared gradient.
        epsilon: A small number above 0 that keeps "adam" from dividing by zero.
        n_iter_no_change: Training stops after more than this many epochs in a row without
            improvement. It may be `np.inf`.
        max_fun: Has no effect. scikit-learn uses it for "lbfgs".
        dropout: The share of each hidden layer's outputs that training zeroes, from 0 to below 1.
        dtype: The precision of training: "float32", "float64" or "auto". That is the precision of
            `X`, but float32 for over 4,096 kernel weights unless the data is far from scaled.
        backend: Where to train, such as "cupy". `None` is the default backend. Predictions are
            always made with NumPy.
        class_weight: A dict from class to weight, or "balanced" to give all classes the same total.
            It multiplies the sample weights in the loss.

    Examples:
        >>> from xpnet.sklearn import MLPClassifier
        >>> x, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), ["low", "low", "high", "high"]
        >>> classifier = MLPClassifier(learning_rate_init=0.05, random_state=0).fit(x, y)
        >>> classifier.predict([[-1.5], [1.5]]).tolist()
        ['low', 'high']
    """

    class_weight: Any = field(default=None, kw_only=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch, going on from the present weights and solver state, if any.

        Args:
            X: An array, data frame or sparse matrix of shape `(rows, features)`.
            y: Each row's class, or for several labels a row, a matrix of 0 and 1.
            sample_weight: A weight of at least 0 for each row. By default all are 1.
            classes: All classes, since any one `y` may lack some. The first call needs them.

        Returns:
            The estimator itself.
        """
        return self._fit(X, y, sample_weight, True, classes)

    def predict(self, X: Any) -> Any:
        """Return each row's class, or for several labels a row, a 0 or 1 for each.

        Args:
            X: An array, data frame or sparse matrix with the features that `fit` was given.
        """
        outputs = self._predict_outputs(X)
        return self._binarizer.inverse_transform(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: the share of rows that are classified correctly.

        Args:
            X: An array, data frame or sparse matrix with the features that `fit` was given.
            y: Each row's true class. With several labels a row, all must be right to count.
            sample_weight: A weight of at least 0 for each row. By default all are 1.
        """
        return float(super().score(X, off_the_gpu(y), off_the_gpu(sample_weight)))

    def predict_proba(self, X: Any) -> Host:
        """Return for each row the probability of each of `classes_`.

        Args:
            X: An array, data frame or sparse matrix with the features that `fit` was given.
        """
        outputs = self._predict_outputs(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Any) -> Host:
        """Return the logarithm of `predict_proba`.

        Args:
            X: An array, data frame or sparse matrix with the features that `fit` was given.
        """
        return np.asarray(np.log(self.predict_proba(X)))

    def _encode_targets(
        self, y: Any, fresh: bool, incremental: bool, classes: Any
    ) -> tuple[Host, str]:
        if fresh:
            if incremental and classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            self._binarizer = LabelBinarizer().fit(classes if incremental and y.ndim == 1 else y)
            self.classes_ = self._binarizer.classes_
        if incremental or not fresh:
            self._check_classes(y, classes, incremental)
        encoded = self._binarizer.transform(y)
        multiclass = self._binarizer.y_type_ == "multiclass"
        encoded = encoded.toarray() if sparse.issparse(encoded) else encoded
        return encoded.astype(bool), "softmax" if multiclass else "logistic"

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

    def _apply_class_weight(self, y: Host, weights: Host, incremental: bool) -> Host:
        if self.class_weight is None:
            return weights
        if self.out_activation_ == "logistic" and y.shape[1] > 1:
            raise ValueError("class_weight needs one class a row. Pass sample_weight instead.")
        if incremental and self.class_weight == "balanced":
            raise ValueError(
                "partial_fit sees too few rows for class_weight='balanced'. Pass a dict by class."
            )
        indices = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0].astype(int)
        if self.class_weight == "balanced":
            by_class = balanced(indices, weights, len(self.classes_))
        else:
            labels = self.classes_[indices]
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
        if by_class.min() < 0 or not (weights := weights * by_class[indices]).any():
            raise ValueError(f"class_weight must not be negative or all zero: {self.class_weight}.")
        return weights

    def _stratify_by(self, y: Host) -> Host | None:
        return y if y.shape[1] == 1 else None  # scikit-learn stratifies only two classes.

    def _classes_of(self, y: Host) -> Host | None:
        if self.out_activation_ == "softmax":
            return np.asarray(y.argmax(axis=1))
        return y[:, 0] if y.shape[1] == 1 else None

    def _validation_score(self, y: Host, outputs: Host, weights: Host) -> float:
        if self.out_activation_ == "softmax":
            return float(np.average(y.argmax(axis=1) == outputs.argmax(axis=1), weights=weights))
        return float(np.average((y == (outputs > 0.5)).all(axis=1), weights=weights))


@dataclass(repr=False, eq=False)
class _LossParameter:
    """As the last base class, it puts `loss` where scikit-learn's signature has it."""

    loss: str = "squared_error"


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossParameter):  # type: ignore[misc]
    """scikit-learn's `MLPRegressor` for the solvers "adam" and "sgd", with a compiled step.

    It takes the same parameters, and three more: `dropout`, `dtype` and `backend`. The fitted
    attributes, such as `coefs_` and `loss_curve_`, are the same too.

    Args:
        loss: "squared_error", or "poisson" for counts, which makes all predictions positive.
        hidden_layer_sizes: The number of units in each hidden layer, or one number for one layer.
        activation: That of the hidden layers: "identity", "logistic", "tanh" or "relu".
        solver: "adam" or "sgd". scikit-learn's "lbfgs" is refused.
        alpha: The strength of the L2 penalty. A batch's loss gains `alpha / 2` times the sum of the
            squared kernel weights, divided by the batch's total sample weight.
        batch_size: The rows in a batch, at most all of them. "auto" means 200.
        learning_rate: The schedule of "sgd". "constant" keeps the rate. "invscaling" divides the
            first rate by `(t_ + 1) ** power_t` after each epoch. "adaptive" divides the rate by 5
            whenever training would stop for lack of improvement, until it is at most 1e-6.
        learning_rate_init: The first learning rate, above 0.
        power_t: The exponent of "invscaling".
        max_iter: The most epochs that one `fit` runs.
        shuffle: Whether each epoch takes the rows in a new order.
        random_state: An integer, a NumPy `RandomState`, or `None` for NumPy's global one. It draws
            the initial weights, the validation rows, the shuffles and the seed of dropout.
        tol: By how much an epoch must beat the best loss or validation score to be an improvement.
        verbose: Whether to print each epoch's loss.
        warm_start: Whether `fit` goes on from the present weights.
        momentum: How much of its velocity "sgd" keeps in each update, from 0 to 1.
        nesterovs_momentum: Whether "sgd" uses Nesterov's momentum.
        early_stopping: Whether to set rows aside, judge improvement by their `score`, and end with
            the weights that scored best. Otherwise the training loss is judged.
        validation_fraction: The share of the rows that `early_stopping` sets aside.
        beta_1: How much of the mean gradient "adam" keeps in each update, from 0 to below 1.
        beta_2: The same for the mean squared gradient.
        epsilon: A small number above 0 that keeps "adam" from dividing by zero.
        n_iter_no_change: Training stops after more than this many epochs in a row without
            improvement. It may be `np.inf`.
        max_fun: Has no effect. scikit-learn uses it for "lbfgs".
        dropout: The share of each hidden layer's outputs that training zeroes, from 0 to below 1.
        dtype: The precision of training: "float32", "float64" or "auto". That is the precision of
            `X`, but float32 for over 4,096 kernel weights unless the data is far from scaled.
        backend: Where to train, such as "cupy". `None` is the default backend. Predictions are
            always made with NumPy.

    Examples:
        >>> from xpnet.sklearn import MLPRegressor
        >>> x = np.linspace(-1, 1, 50)[:, None]
        >>> regressor = MLPRegressor(learning_rate_init=0.01, random_state=0).fit(x, 2 * x[:, 0])
        >>> regressor.score(x, 2 * x[:, 0]) > 0.9
        True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch, going on from the present weights and solver state, if any.

        Args:
            X: An array, data frame or sparse matrix of shape `(rows, features)`.
            y: Each row's value, or for several values a row, a matrix.
            sample_weight: A weight of at least 0 for each row. By default all are 1.

        Returns:
            The estimator itself.
        """
        return self._fit(X, y, sample_weight, True)

    def predict(self, X: Any) -> Host:
        """Return each row's value, or a matrix if there are several values a row.

        Args:
            X: An array, data frame or sparse matrix with the features that `fit` was given.
        """
        outputs = self._predict_outputs(X)
        return outputs[:, 0] if self.n_outputs_ == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the targets' variance that the predictions explain.

        Args:
            X: An array, data frame or sparse matrix with the features that `fit` was given.
            y: Each row's true value. With several values a row, their R² are averaged.
            sample_weight: A weight of at least 0 for each row. By default all are 1.
        """
        return float(super().score(X, off_the_gpu(y), off_the_gpu(sample_weight)))

    def _encode_targets(
        self, y: Any, fresh: bool, incremental: bool, classes: Any
    ) -> tuple[Host, str]:
        activation = choose(self.loss, {"squared_error": "identity", "poisson": "exp"}, "loss")
        if y.dtype.kind not in "biuf":
            y = check_array(y, ensure_2d=False, dtype="f8", input_name="y")
        if activation == "exp" and y.min() < 0:
            raise ValueError(f"loss='poisson' is for counts, but y holds {y.min()}.")
        return np.ascontiguousarray(y.reshape(len(y), -1)), activation

    def _validation_score(self, y: Host, outputs: Host, weights: Host) -> float:
        """R², as from `r2_score`, whose checks take longer than a small epoch."""
        errors = weights @ (y - outputs) ** 2
        spread = weights @ (y - np.average(y, axis=0, weights=weights)) ** 2
        unexplained = np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
        return float(1 - unexplained.mean())
