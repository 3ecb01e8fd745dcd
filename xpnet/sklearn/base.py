"""What the classifier and the regressor share: their parameters, and scikit-learn's epoch loop."""

import itertools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from xpnet._base.tracebacks import warn
from xpnet.backends import BackendLike, get_backend
from xpnet.backends.cupy_arrays import off_the_gpu
from xpnet.data.splitting import split_windows
from xpnet.data.windows import in_time
from xpnet.graph.program import Rows
from xpnet.measures.tallies import Host
from xpnet.sklearn import checks
from xpnet.sklearn.epochs import EpochRunner, capacity_for
from xpnet.sklearn.network import HIDDEN_ACTIVATIONS, OUTPUTS, logits
from xpnet.sklearn.step import Step, StepConfig, borrow_step

_LEAST_RATE = 1e-6  # Where the "adaptive" schedule gives up.
_MOST_FLOAT64_WEIGHTS = 4096  # With more weights, float64 costs noticeable time.
_LARGEST_ROW_NORM = 1e4  # Beyond it float32 blurs differences, and then squared gradients overflow.


class ValidationSet(NamedTuple):
    """The rows that early stopping scores."""

    x: Any
    y: Host
    sample_weight: Host


@dataclass(repr=False, eq=False)
class BaseMLP(BaseEstimator):  # type: ignore[misc]
    """A multilayer perceptron that keeps only NumPy arrays between calls.

    Pickles hold these private attributes by name, so they cannot be renamed: `_solver_state` (the
    values of `Step.state`), `_rate` (the present learning rate), `_stalled` (the number of epochs
    since the last improvement) and the classifier's `_binarizer`.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    dtype: str = "auto"
    backend: BackendLike = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from fresh weights, or with `warm_start` from the present ones.

        After an error, the estimator is as it was before the call.

        Args:
            X: An array, data frame or sparse matrix of shape `(rows, features)`.
            y: Each row's class or value. For several labels or values a row, a matrix.
            sample_weight: A weight of at least 0 for each row. By default all are 1.

        Returns:
            The estimator itself.
        """
        return self._fit(X, y, sample_weight, incremental=False)

    def _encode_targets(
        self, y: Any, fresh: bool, incremental: bool, classes: Any
    ) -> tuple[Host, str]:
        """Return a column for each output unit, and the name of the output activation."""
        raise NotImplementedError

    def _validation_score(self, y: Host, outputs: Host, weights: Host) -> float:
        """Return what `score` would, given targets as `_encode_targets` encodes them."""
        raise NotImplementedError

    def _apply_class_weight(self, y: Host, weights: Host, incremental: bool) -> Host:
        """Return each row's weight in the loss."""
        return weights

    def _stratify_by(self, y: Host) -> Host | None:
        """Return the labels whose shares the validation set should keep, if any."""
        return None

    def _classes_of(self, y: Host) -> Host | None:
        """Return the class of each row, if each has one."""
        return None

    def _predict_outputs(self, X: Any) -> Host:
        check_is_fitted(self, "coefs_")
        x = validate_data(self, off_the_gpu(X), accept_sparse=["csr", "csc"], reset=False)
        return self._forward(x, self._get_weights())

    def _forward(self, x: Any, weights: list[Host]) -> Host:
        found = logits(x, weights, HIDDEN_ACTIVATIONS[self.activation])
        return np.asarray(OUTPUTS[self.out_activation_].activation(found))

    def _get_weights(self) -> list[Host]:
        return list(itertools.chain(*zip(self.coefs_, self.intercepts_, strict=True)))

    def _set_weights(self, weights: list[Host]) -> None:
        self.coefs_, self.intercepts_ = weights[::2], weights[1::2]

    def _fit(self, X: Any, y: Any, weights: Any, incremental: bool, classes: Any = None) -> Self:
        """Train, or else raise and leave the estimator as it was."""
        before = dict(vars(self))
        curves = [before.get(name) or [] for name in ("loss_curve_", "validation_scores_")]
        lengths = list(map(len, curves))
        try:
            X, y, weights, classes = map(off_the_gpu, (X, y, weights, classes))
            self._train(X, y, weights, incremental, classes)
        except Exception:
            self.__dict__ = before
            for curve, length in zip(curves, lengths, strict=True):
                del curve[length:]
            raise
        return self

    def _train(self, X: Any, y: Any, weights: Any, incremental: bool, classes: Any) -> None:
        hidden = checks.check_parameters(self, incremental)
        fresh = not (hasattr(self, "coefs_") and (self.warm_start or incremental))
        x, y = checks.check_data(self, X, y, fresh)
        weights = checks.check_sample_weight(weights, x.shape[0])
        y, self.out_activation_ = self._encode_targets(y, fresh, incremental, classes)
        units = (x.shape[1], *hidden, y.shape[1])
        generator = check_random_state(self.random_state)
        if fresh:
            self._initialize(units, generator, x.dtype)
        checks.check_layer_sizes(units, self.coefs_)
        rows, validation = np.arange(x.shape[0]), None
        self._best: list[Host] = []  # The weights of this fit's best validation score.
        if self.early_stopping:
            rows, others = self._split(x, y, generator)
            validation = ValidationSet(x[others], y[others], weights[others])
        batch_size = checks.check_batch_size(self.batch_size, len(rows))
        dtype = self._training_dtype(x, y)
        config = StepConfig(
            units=units,
            activation=self.activation,
            output_activation=self.out_activation_,
            solver=self.solver,
            nesterov=self.solver == "sgd" and bool(self.nesterovs_momentum),
            has_dropout=self.dropout > 0,
            capacity=capacity_for(batch_size),
            x_dtype=x.dtype,
            dtype=dtype,
            backend=get_backend(self.backend),
        )
        weights = self._apply_class_weight(y, weights, incremental)
        with np.errstate(over="ignore"):  # Such a row's loss is refused.
            columns = [x, y.astype(dtype, copy=False), weights.astype(dtype, copy=False)]
        with borrow_step(config) as step:
            self._load_step(step, generator, resume=incremental and not fresh)
            shuffler = generator if self.shuffle else None
            runner = EpochRunner(step, columns, rows, batch_size, shuffler)
            try:
                self._run_epochs(step, runner, len(rows), validation, incremental)
            except KeyboardInterrupt:
                warn("Training interrupted by user.")
            final = self._best or [weight.numpy() for weight in step.weights]
            self._set_weights([weight.astype(self.coefs_[0].dtype, copy=False) for weight in final])
            self._solver_state = [variable.numpy() for variable in step.state]
        checks.check_finite(all(np.isfinite(w).all() for w in self._get_weights()))

    def _training_dtype(self, x: Any, y: Host) -> np.dtype[Any]:
        """Return the dtype to train in."""
        if self.dtype != "auto":
            return np.dtype(self.dtype)
        small = sum(kernel.size for kernel in self.coefs_) <= _MOST_FLOAT64_WEIGHTS
        if small or self.coefs_[0].dtype == np.float32:
            return np.dtype(self.coefs_[0].dtype)
        norms = (np.linalg.norm(part) for part in (x.data if sparse.issparse(x) else x, y))
        return np.dtype(
            np.float32 if max(norms) < _LARGEST_ROW_NORM * len(y) ** 0.5 else np.float64
        )

    def _initialize(self, units: tuple[int, ...], generator: Any, dtype: Any) -> None:
        """Draw Glorot's initial weights, in the order that scikit-learn does."""
        weights = []
        for pair in itertools.pairwise(units):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(pair))
            weights += [generator.uniform(-bound, bound, s).astype(dtype) for s in (pair, pair[1])]
        self._set_weights(weights)
        self.n_layers_, self.n_outputs_, self.t_ = len(units), units[-1], 0
        self.loss_curve_: list[float] = []
        self.best_loss_: Any = None
        self.validation_scores_: Any = None
        self.best_validation_score_: Any = None
        self._stalled = 0

    def _split(self, x: Any, y: Host, generator: Any) -> tuple[Rows, Rows]:
        """Return the rows to train on, and those to validate on."""
        rows = np.arange(x.shape[0])
        kept, validation = train_test_split(
            rows,
            test_size=self.validation_fraction,
            random_state=generator,
            stratify=self._stratify_by(y),
        )
        if len(validation) < 2:
            raise ValueError(
                f"The validation set is too small: {len(validation)} of {len(rows)} rows. Raise "
                "validation_fraction, or set early_stopping=False."
            )
        if sparse.issparse(x) or not (windows := in_time([x])):
            return kept, validation
        return split_windows(*windows, len(validation) / len(rows), self._classes_of(y))

    def _load_step(self, step: Step, generator: Any, resume: bool) -> None:
        """Fill all of a borrowed step's Variables, and start the records that this fit keeps."""
        if not (resume and len(self._solver_state) == len(step.state)):
            self._solver_state = [np.zeros(v.shape, v.dtype) for v in step.state]
            self._rate = float(self.learning_rate_init)
        values = self._get_weights() + self._solver_state
        for variable, value in zip(step.weights + step.state, values, strict=True):
            variable.assign(value)
        shared = ("alpha", "momentum", "beta_1", "beta_2", "epsilon", "dropout")
        step.set(**{name: getattr(self, name) for name in shared})
        step.set(rate=self._rate)
        if self.dropout:
            step.stream.restart(int(generator.randint(2**31 - 1)) + self.t_)
        if self.early_stopping and self.validation_scores_ is None:
            self.validation_scores_, self.best_validation_score_ = [], -math.inf
        elif not self.early_stopping and self.best_loss_ is None:
            self.best_loss_ = math.inf

    def _run_epochs(
        self,
        step: Step,
        runner: EpochRunner,
        rows: int,
        validation: ValidationSet | None,
        incremental: bool,
    ) -> None:
        """Train epoch after epoch, with scikit-learn's schedules and stopping rules."""
        schedule = self.learning_rate if self.solver == "sgd" else "constant"
        limit, self.n_iter_ = 1 if incremental else self.max_iter, 0
        while self.n_iter_ < limit:
            # Epochs run in one call for as long as no loss could stop them or change the rate.
            certain = (
                1
                if validation or schedule == "invscaling"
                else self.n_iter_no_change + 1 - self._stalled
            )
            for loss in runner.run(int(min(certain, limit - self.n_iter_))):
                checks.check_finite(math.isfinite(loss))
                self.n_iter_, self.t_, self.loss_ = self.n_iter_ + 1, self.t_ + rows, loss
                self.loss_curve_.append(loss)
                self._log(f"Iteration {self.n_iter_}, loss = {loss:.8f}")
                improved = (
                    self._validate(step, validation) if validation else self._record_loss(loss)
                )
                self._stalled = 0 if improved else self._stalled + 1
            if schedule == "invscaling":
                self._rate = self.learning_rate_init / (self.t_ + 1) ** self.power_t
            if self._stalled > self.n_iter_no_change and self._lower_rate_or_stop(schedule):
                return
            if schedule != "constant":
                step.set(rate=self._rate)
        if not incremental:
            warn(
                f"Stochastic Optimizer: Maximum iterations ({limit}) reached and the optimization "
                "hasn't converged yet.",
                ConvergenceWarning,
            )

    def _record_loss(self, loss: float) -> bool:
        """Keep the best loss so far, and tell whether this one improves on it by `tol`."""
        best, self.best_loss_ = self.best_loss_, min(self.best_loss_, loss)
        return bool(loss <= best - self.tol)

    def _validate(self, step: Step, validation: ValidationSet) -> bool:
        """Score the present weights, keep the best, and tell whether they improve by `tol`."""
        current, best = [weight.numpy() for weight in step.weights], self.best_validation_score_
        score = self._validation_score(
            validation.y, self._forward(validation.x, current), validation.sample_weight
        )
        self.validation_scores_.append(score)
        self._log(f"Validation score: {score:f}")
        if score > best:
            self.best_validation_score_, self._best = score, current
        return bool(score >= best + self.tol)

    def _lower_rate_or_stop(self, schedule: str) -> bool:
        """After too many epochs without improvement, lower the rate or return `True` to stop."""
        what = "Validation score" if self.early_stopping else "Training loss"
        cause = (
            f"{what} did not improve more than tol={self.tol:f} for {self.n_iter_no_change} "
            "consecutive epochs."
        )
        if schedule != "adaptive" or self._rate <= _LEAST_RATE:
            self._log(f"{cause} Stopping.")
            return True
        self._rate, self._stalled = self._rate / 5, 0
        self._log(f"{cause} Setting learning rate to {self._rate:f}")
        return False

    def _log(self, line: str) -> None:
        if self.verbose:
            print(line)
