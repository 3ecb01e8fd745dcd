"""Checks of an estimator's parameters and data. scikit-learn wants them in `fit`."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from xpnet._base.arguments import choose, flag, integer, number, positive
from xpnet._base.tracebacks import warn
from xpnet.measures.tallies import Host
from xpnet.sklearn.network import HIDDEN_ACTIVATIONS


def _one_of(*names: str) -> Callable[[Any, str], object]:
    return lambda value, what: choose(value, dict.fromkeys(names), what)


_fraction = functools.partial(number, below=1)
_CHECKS: dict[str, Callable[[Any, str], object]] = {
    "activation": _one_of(*HIDDEN_ACTIVATIONS),
    "solver": _one_of("adam", "sgd"),
    "learning_rate": _one_of("constant", "invscaling", "adaptive"),
    "dtype": _one_of("auto", "float32", "float64"),
    "batch_size": lambda value, what: value == "auto" or integer(value, f"{what}, if not 'auto',"),
    "n_iter_no_change": lambda value, what: value == math.inf or integer(value, what),
    "momentum": lambda value, what: value == 1 or _fraction(value, what),
    "verbose": lambda value, what: value in (True, False) or integer(value, what),
    **dict.fromkeys(["alpha", "power_t", "tol"], number),
    **dict.fromkeys(["learning_rate_init", "epsilon"], positive),
    **dict.fromkeys(["max_iter", "max_fun"], integer),
    **dict.fromkeys(["validation_fraction", "beta_1", "beta_2", "dropout"], _fraction),
    **dict.fromkeys(["shuffle", "warm_start", "nesterovs_momentum", "early_stopping"], flag),
}


def check_parameters(estimator: BaseEstimator, incremental: bool) -> list[int]:
    """Check every parameter, and return the sizes of the hidden layers."""
    if estimator.solver == "lbfgs":
        raise ValueError("xpnet has no solver 'lbfgs'. Use 'adam' or 'sgd', or scikit-learn's MLP.")
    for name, check in _CHECKS.items():
        check(getattr(estimator, name), name)
    if incremental and estimator.early_stopping:
        raise ValueError("partial_fit does not support early_stopping=True.")
    sizes = estimator.hidden_layer_sizes
    return [
        integer(n, "Each of hidden_layer_sizes") for n in (sizes if np.iterable(sizes) else [sizes])
    ]


def check_data(estimator: BaseEstimator, x: Any, y: Any, fresh: bool) -> tuple[Any, Any]:
    """Return `x` as floats, dense or CSR, and `y`. A fresh fit records the names of the columns."""
    x, y = validate_data(
        estimator,
        x,
        y,
        accept_sparse="csr",
        multi_output=True,
        dtype=(np.float64, np.float32),
        order="C",
        reset=fresh,
    )
    return x, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y


def check_sample_weight(given: Any, rows: int) -> Host:
    """Return a weight for each row."""
    if given is None:
        return np.ones(rows)
    given = np.full(rows, given) if isinstance(given, numbers.Real) else given
    weights: Host = check_array(given, ensure_2d=False, dtype="f8", input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {rows} rows.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and the weights not all zero.")
    return weights


def check_batch_size(asked: Any, rows: int) -> int:
    """Return the rows in a batch."""
    if asked != "auto" and asked > rows:
        warn(f"Got `batch_size` {asked}, larger than the {rows} rows. It is going to be clipped.")
    return min(200 if asked == "auto" else int(asked), rows)


def check_layer_sizes(units: Sequence[int], kernels: Sequence[Host]) -> None:
    """Refuse to go on training weights of other sizes."""
    if list(units) != (known := [len(kernels[0]), *(kernel.shape[1] for kernel in kernels)]):
        raise ValueError(
            f"The fitted layers have {known} units, but hidden_layer_sizes and y ask for "
            f"{list(units)}. Start again with fit and warm_start=False."
        )


def check_finite(finite: bool) -> None:
    """Refuse the outcome of a fit that diverged."""
    if not finite:
        raise ValueError(
            "Solver produced non-finite parameter weights or loss. Scale X and y to about 1, as "
            "with StandardScaler, or lower learning_rate_init."
        )
