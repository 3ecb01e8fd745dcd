"""What the classifier and the regressor share: their parameters, and scikit-learn's epoch loop."""

import itertools
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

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
from xpnet.graph.program import Rows
from xpnet.measures.tallies import Host
from xpnet.sklearn import checks
from xpnet.sklearn.epochs import Epochs, capacity_for
from xpnet.sklearn.network import ENDINGS, HIDDEN, logits
from xpnet.sklearn.step import Design, Step, borrowed

_LEAST_RATE = 1e-6  # Where the "adaptive" schedule gives up.
_MOST_DOUBLES = 4096  # With more weights, float64 costs noticeable time.
_LONGEST_ROW = 1e4  # Beyond it float32 blurs differences, and then squared gradients overflow.


@dataclass(repr=False, eq=False)
class Perceptron(BaseEstimator):  # type: ignore[misc]
    """A multilayer perceptron that keeps only NumPy arrays between calls."""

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
        """Train from fresh weights, or with `warm_start` from the present ones."""
        return self._fit(X, y, sample_weight, incremental=False)

    def _targets(self, y: Any, fresh: bool, incremental: bool, classes: Any) -> tuple[Host, str]:
        """Return a column for each output unit, and the name of the output activation."""
        raise NotImplementedError

    def _agreement(self, y: Host, outputs: Host, weights: Host) -> float:
        """Return what `score` would, given targets as `_targets` encodes them."""
        raise NotImplementedError

    def _row_weights(self, y: Host, weights: Host, incremental: bool) -> Host:
        return weights

    def _strata(self, y: Host) -> Host | None:
        return None

    def _outputs(self, X: Any) -> Host:
        check_is_fitted(self, "coefs_")
        x = validate_data(self, off_the_gpu(X), accept_sparse=["csr", "csc"], reset=False)
        return self._forward(x, self._weights())

    def _forward(self, x: Any, weights: list[Host]) -> Host:
        found = logits(x, weights, HIDDEN[self.activation])
        return np.asarray(ENDINGS[self.out_activation_].activation(found))

    def _weights(self) -> list[Host]:
        return list(itertools.chain(*zip(self.coefs_, self.intercepts_, strict=True)))

    def _keep(self, weights: list[Host]) -> None:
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
        hidden = checks.parameters(self, incremental)
        fresh = not (hasattr(self, "coefs_") and (self.warm_start or incremental))
        x, y = checks.data(self, X, y, fresh)
        weights = checks.row_weights(weights, x.shape[0])
        y, self.out_activation_ = self._targets(y, fresh, incremental, classes)
        units = (x.shape[1], *hidden, y.shape[1])
        generator = check_random_state(self.random_state)
        if fresh:
            self._start(units, generator, x.dtype)
        checks.same_network(units, self.coefs_)
        rows, held = np.arange(x.shape[0]), None
        self._best: list[Host] = []  # The weights of this fit's best validation score.
        if self.early_stopping:
            rows, others = self._split(rows, y, generator)
            held = x[others], y[others], weights[others]
        batch, dtype = checks.batch_size(self.batch_size, len(rows)), self._precision(x, y)
        design = Design(
            units=units,
            hidden=self.activation,
            ending=self.out_activation_,
            solver=self.solver,
            drops=self.dropout > 0,
            capacity=capacity_for(batch),
            stored=x.dtype,
            dtype=dtype,
            backend=get_backend(self.backend),
        )
        weights = self._row_weights(y, weights, incremental)
        with np.errstate(over="ignore"):  # Such a row's loss is refused.
            columns = [x, y.astype(dtype, copy=False), weights.astype(dtype, copy=False)]
        with borrowed(design) as step:
            self._load(step, generator, resume=incremental and not fresh)
            epochs = Epochs(step, columns, rows, batch, generator if self.shuffle else None)
            try:
                self._loop(step, epochs, len(rows), held, incremental)
            except KeyboardInterrupt:
                warn("Training interrupted by user.")
            final = self._best or [weight.numpy() for weight in step.weights]
            self._keep([weight.astype(self.coefs_[0].dtype, copy=False) for weight in final])
            self._solver_state = [variable.numpy() for variable in step.state]
        checks.finite(all(np.isfinite(w).all() for w in self._weights()))

    def _precision(self, x: Any, y: Host) -> np.dtype[Any]:
        if self.dtype != "auto":
            return np.dtype(self.dtype)
        small = sum(kernel.size for kernel in self.coefs_) <= _MOST_DOUBLES
        if small or self.coefs_[0].dtype == np.float32:
            return np.dtype(self.coefs_[0].dtype)
        norms = (np.linalg.norm(part) for part in (x.data if sparse.issparse(x) else x, y))
        return np.dtype(np.float32 if max(norms) < _LONGEST_ROW * len(y) ** 0.5 else np.float64)

    def _start(self, units: tuple[int, ...], generator: Any, dtype: Any) -> None:
        """Draw Glorot's initial weights, in the order that scikit-learn does."""
        weights = []
        for pair in itertools.pairwise(units):
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(pair))
            weights += [generator.uniform(-bound, bound, s).astype(dtype) for s in (pair, pair[1])]
        self._keep(weights)
        self.n_layers_, self.n_outputs_, self.t_ = len(units), units[-1], 0
        self.loss_curve_: list[float] = []
        self.best_loss_: Any = None
        self.validation_scores_: Any = None
        self.best_validation_score_: Any = None
        self._stalled = 0

    def _split(self, rows: Rows, y: Host, generator: Any) -> tuple[Rows, Rows]:
        kept, held = train_test_split(
            rows,
            test_size=self.validation_fraction,
            random_state=generator,
            stratify=self._strata(y),
        )
        if len(held) < 2:
            raise ValueError(
                f"The validation set is too small: {len(held)} of {len(rows)} rows. Raise "
                "validation_fraction, or set early_stopping=False."
            )
        return kept, held

    def _load(self, step: Step, generator: Any, resume: bool) -> None:
        """Fill all of a borrowed step's Variables, and start the records that this fit keeps."""
        if not (resume and len(self._solver_state) == len(step.state)):
            self._solver_state = [np.zeros(v.shape, v.dtype) for v in step.state]
            self._rate = float(self.learning_rate_init)
        values = self._weights() + self._solver_state
        for variable, value in zip(step.weights + step.state, values, strict=True):
            variable.assign(value)
        shared = ("alpha", "momentum", "beta_1", "beta_2", "epsilon", "dropout")
        step.set(**{name: getattr(self, name) for name in shared})
        step.set(rate=self._rate, lookahead=self.nesterovs_momentum)
        if self.dropout:
            step.stream.restart(int(generator.randint(2**31 - 1)) + self.t_)
        if self.early_stopping and self.validation_scores_ is None:
            self.validation_scores_, self.best_validation_score_ = [], -math.inf
        elif not self.early_stopping and self.best_loss_ is None:
            self.best_loss_ = math.inf

    def _loop(self, step: Step, epochs: Epochs, rows: int, held: Any, incremental: bool) -> None:
        schedule = self.learning_rate if self.solver == "sgd" else "constant"
        limit, self.n_iter_ = 1 if incremental else self.max_iter, 0
        while self.n_iter_ < limit:
            # Epochs run in one call for as long as no loss could stop them or change the rate.
            certain = (
                1 if held or schedule == "invscaling" else self.n_iter_no_change + 1 - self._stalled
            )
            for loss in epochs.run(int(min(certain, limit - self.n_iter_))):
                checks.finite(math.isfinite(loss))
                self.n_iter_, self.t_, self.loss_ = self.n_iter_ + 1, self.t_ + rows, loss
                self.loss_curve_.append(loss)
                self._say(f"Iteration {self.n_iter_}, loss = {loss:.8f}")
                improved = self._validate(step, *held) if held else self._note(loss)
                self._stalled = 0 if improved else self._stalled + 1
            if schedule == "invscaling":
                self._rate = self.learning_rate_init / (self.t_ + 1) ** self.power_t
            if self._stalled > self.n_iter_no_change and self._gives_up(schedule):
                return
            step.set(rate=self._rate)
        if not incremental:
            warn(
                f"Stochastic Optimizer: Maximum iterations ({limit}) reached and the optimization "
                "hasn't converged yet.",
                ConvergenceWarning,
            )

    def _note(self, loss: float) -> bool:
        best, self.best_loss_ = self.best_loss_, min(self.best_loss_, loss)
        return bool(loss <= best - self.tol)

    def _validate(self, step: Step, x: Any, y: Host, weights: Host) -> bool:
        current, best = [weight.numpy() for weight in step.weights], self.best_validation_score_
        score = self._agreement(y, self._forward(x, current), weights)
        self.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > best:
            self.best_validation_score_, self._best = score, current
        return bool(score >= best + self.tol)

    def _gives_up(self, schedule: str) -> bool:
        """Answer a run of epochs without improvement: lower the rate, or stop."""
        what = "Validation score" if self.early_stopping else "Training loss"
        cause = (
            f"{what} did not improve more than tol={self.tol:f} for {self.n_iter_no_change} "
            "consecutive epochs."
        )
        if schedule != "adaptive" or self._rate <= _LEAST_RATE:
            self._say(f"{cause} Stopping.")
            return True
        self._rate, self._stalled = self._rate / 5, 0
        self._say(f"{cause} Setting learning rate to {self._rate:f}")
        return False

    def _say(self, line: str) -> None:
        if self.verbose:
            print(line)
