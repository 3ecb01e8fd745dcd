"""With one `random_state`, scikit-learn starts from the same weights and sees the same batches."""

import inspect
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_estimator

import xpnet
from xpnet.sklearn import MLPClassifier, MLPRegressor, epochs, step
from xpnet.training import batches

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RAW, Y = datasets.load_iris(return_X_y=True)
X = scale(RAW)
NAMES = np.array(["setosa", "versicolor", "virginica"])[Y]
LABELS = np.column_stack([X[:, 0] > 0, X[:, 1] > 0, Y == 2]).astype(int)
VALUES = np.column_stack([X[:, 0] * X[:, 1], X[:, 2]])
WEIGHTS = np.random.default_rng(0).uniform(0, 3, len(X))
SMALL = {"hidden_layer_sizes": (7,), "random_state": 3, "max_iter": 12, "batch_size": 36}
SGD = {"solver": "sgd", "learning_rate_init": 0.05}
STOPPING = {"early_stopping": True, "max_iter": 200, "learning_rate_init": 0.02}


def pair(kind=MLPClassifier, **options):
    return kind(**SMALL | options), getattr(neural_network, kind.__name__)(**SMALL | options)


def assert_alike(ours, theirs, x=X, tolerance=1e-8):
    public = {name for name in vars(theirs) if name.endswith("_") and name[0] != "_"}
    assert public == {name for name in vars(ours) if name.endswith("_") and name[0] != "_"}
    for name in sorted(public):
        found, expected = getattr(ours, name), getattr(theirs, name)
        if name in ("coefs_", "intercepts_"):
            assert [a.dtype for a in found] == [a.dtype for a in expected]
            found, expected = (np.concatenate(each, axis=None) for each in (found, expected))
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=name)
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "predict"
    np.testing.assert_allclose(*(getattr(e, method)(x) for e in (ours, theirs)), atol=tolerance)
    if method == "predict_proba":
        np.testing.assert_array_equal(ours.predict(x), theirs.predict(x))


@pytest.mark.parametrize("estimator", [MLPClassifier(), MLPRegressor()], ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_parameters_have_the_same_names_places_and_defaults(kind):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values()]
        for each in (kind, getattr(neural_network, kind.__name__))
    )
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (NAMES, {"alpha": 2.0, "beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01}),
        (NAMES, {"shuffle": False, "batch_size": 33}),
        (NAMES, {"tol": 0.01, "n_iter_no_change": 3, "max_iter": 200, "learning_rate_init": 0.02}),
        (NAMES, {"hidden_layer_sizes": (5, 6), "activation": "tanh"}),
        (NAMES, {"hidden_layer_sizes": (), "batch_size": "auto"}),
        (NAMES, SGD | {"momentum": 0.5}),
        (NAMES, SGD | {"nesterovs_momentum": False, "learning_rate": "invscaling"}),
        (NAMES, SGD | {"learning_rate": "adaptive", "tol": 0.01, "max_iter": 300}),
        (NAMES, STOPPING),
        (Y == 1, STOPPING | {"activation": "logistic"}),
        (LABELS, STOPPING),
        (VALUES, STOPPING | {"kind": MLPRegressor, "tol": 0.01}),
        (VALUES[:, 0], {"kind": MLPRegressor, "activation": "identity"}),
        (Y, {"kind": MLPRegressor, "loss": "poisson"}),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_a_fit_matches_scikit_learn(y, options, weights):
    assert_alike(*(e.fit(X, y, sample_weight=weights) for e in pair(**options)))


def test_every_backend_matches_scikit_learn(backend):
    assert_alike(*(e.fit(X, Y) for e in pair(max_iter=2)))


def test_a_large_network_trains_in_float32_unless_told():
    x, y = datasets.load_digits(return_X_y=True)
    ours, theirs = (
        e.fit(x, y)
        for e in pair(hidden_layer_sizes=60, max_iter=1, **SGD | {"learning_rate_init": 1e-3})
    )
    assert_alike(ours, theirs, x, 1e-4)
    assert np.array_equal(ours.coefs_[0], ours.coefs_[0].astype(np.float32))
    assert_alike(ours.set_params(dtype="float64").fit(x, y), theirs, x)


@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e12, 1), (1, 1e20)])
def test_unscaled_data_keeps_float64_in_a_large_network(x_scale, y_scale):
    x, y = datasets.load_digits(return_X_y=True)
    options = {"hidden_layer_sizes": 70, "max_iter": 1, "random_state": 0}
    ours, theirs = (
        kind(**options).fit(x * x_scale, y * y_scale)
        for kind in (MLPRegressor, neural_network.MLPRegressor)
    )
    np.testing.assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-8)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, np.asfortranarray])
def test_other_layouts_in_several_calls(convert, monkeypatch):
    monkeypatch.setattr(epochs, "_DENSE_ELEMENTS", 320)  # Two batches.
    x = convert(np.maximum(X, 0))
    assert_alike(*(e.fit(x, Y) for e in pair(**STOPPING)), x)


def test_a_small_sparse_matrix_matches_scikit_learn():
    x = sparse.csr_array(np.maximum(X, 0))
    assert_alike(*(e.fit(x, Y) for e in pair()), x)


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.2, "dtype": "float32", "n_iter_no_change": np.inf},
        SGD | {"learning_rate": "adaptive", "tol": 0.01},
    ],
)
def test_results_do_not_depend_on_the_length_of_calls(options, monkeypatch):
    def fit(steps):
        def fixed_pace(program):
            pace = batches.Pace(program)
            pace.steps = steps
            return pace

        monkeypatch.setattr(epochs, "Pace", fixed_pace)
        generator = np.random.RandomState(0)
        estimator = MLPClassifier(**SMALL | options | {"max_iter": 300, "random_state": generator})
        return estimator.fit(X, Y).loss_curve_, estimator.coefs_[0].tolist(), generator.rand()

    assert fit(1) == fit(7) == fit(10_000)


def test_ctrl_c_ends_a_fit_after_a_short_call(monkeypatch):
    def interrupt(pace, steps, results):
        raise KeyboardInterrupt

    monkeypatch.setattr(batches.Pace, "finished", interrupt)
    with pytest.warns(UserWarning, match="interrupted by user"):
        estimator = MLPClassifier(**SMALL).fit(X, Y)
    assert estimator.predict(X).shape == Y.shape


@pytest.mark.parametrize("options", [{}, SGD | {"learning_rate": "invscaling"}])
def test_partial_fit_takes_batches_that_lack_classes_and_survives_pickling(options):
    both = pair(**options)
    for rows in np.split(np.arange(150), 3) * 2:
        both = [e.partial_fit(X[rows], NAMES[rows], classes=np.unique(NAMES)) for e in both]
        both = pickle.loads(pickle.dumps(both))
    assert_alike(*both)


@pytest.mark.parametrize("options", [{}, STOPPING])
def test_warm_start_goes_on(options):
    assert_alike(*(e.fit(X, Y).fit(X[::2], Y[::2]) for e in pair(warm_start=True, **options)))


def test_fit_restarts_so_no_fold_sees_its_test_rows():
    noise = np.random.default_rng(0).normal(size=(150, 20))
    estimator = MLPClassifier(learning_rate_init=0.02, max_iter=80, random_state=0).fit(noise, Y)
    assert estimator.score(noise, Y) == 1
    assert cross_val_score(estimator, noise, Y).mean() < 0.5
    fresh = clone(estimator).fit(noise[::-1], Y)
    np.testing.assert_array_equal(estimator.fit(noise[::-1], Y).coefs_[0], fresh.coefs_[0])


def test_columns_in_another_order_or_missing_are_refused():
    frame = pd.DataFrame(X[:, :2], columns=["age", "dose"])
    estimator = MLPClassifier(**SMALL).fit(frame, Y)
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame[["dose", "age"]])
    with pytest.raises(ValueError, match="missing:\n- dose"):
        estimator.predict(frame[["age"]])


@pytest.mark.parametrize("backend", ["strict", "cupy-interpreted"], indirect=True)
def test_a_pickled_pipeline_gives_the_same_labels_in_a_process_without_a_gpu(backend, tmp_path):
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**SMALL)).fit(RAW, NAMES)
    pipeline[-1].set_params(backend="cupy")
    (tmp_path / "saved").write_bytes(pickle.dumps((pipeline, RAW)))
    code = "import pickle, sys; p, x = pickle.load(open(sys.argv[1], 'rb')); print(*p.predict(x))"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "saved"],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
    )
    assert printed.split() == list(pipeline.predict(RAW))


def test_a_parallel_grid_search_scores_as_scikit_learn_does():
    grid = {"mlpclassifier__alpha": [0, 30], "mlpclassifier__learning_rate_init": [0.001, 0.03]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), e), grid, cv=3, n_jobs=jobs).fit(RAW, NAMES)
        for e, jobs in zip(pair(), (2, 1), strict=True)
    )
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)))


def test_threads_do_not_share_a_step():
    def fit(seed):
        return MLPClassifier(**SMALL | {"random_state": seed, "max_iter": 300}).fit(X, Y).loss_

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit, range(6))) == list(map(fit, range(6)))


def test_other_hyperparameters_and_rows_compile_nothing(monkeypatch):
    MLPClassifier(**SMALL, dropout=0.1).fit(X, Y)
    monkeypatch.setattr(step, "Step", None)
    options = {"alpha": 1, "learning_rate_init": 0.1, "beta_1": 0.3, "batch_size": 39}
    assert MLPClassifier(**SMALL | options, dropout=0.3).fit(X[5:], Y[5:]).n_iter_ == 12


def test_the_global_seeds_are_left_alone():
    expected, state = xpnet.random.next_seed(), np.random.get_state()[1].copy()
    xpnet.seed(0)
    MLPRegressor(hidden_layer_sizes=3, max_iter=1, dropout=0.5, random_state=0).fit(X, Y)
    assert xpnet.random.next_seed() == expected
    np.testing.assert_array_equal(np.random.get_state()[1], state)


def test_dropout_is_seeded_and_unbiased():
    # Around fixed weights, a linear network's mean loss gains half the variance of its output.
    options = {"activation": "identity", "alpha": 0, "learning_rate_init": 1e-12, "max_iter": 400}
    estimator = MLPRegressor(**SMALL | options, dropout=0.3, n_iter_no_change=np.inf).fit(X, Y)
    terms = (X @ estimator.coefs_[0] + estimator.intercepts_[0]) * estimator.coefs_[1].T
    variance = (terms**2).sum(axis=1) * 0.3 / 0.7
    expected = np.mean((estimator.predict(X) - Y) ** 2 + variance) / 2
    assert np.mean(estimator.loss_curve_) == pytest.approx(expected, abs=variance.mean() / 20)
    assert clone(estimator).fit(X, Y).loss_curve_ == estimator.loss_curve_


@pytest.mark.parametrize(
    ("class_weight", "by_class"),
    [({"setosa": 4}, [4, 1, 1]), ("balanced", [110 / 30, 110 / 150, 110 / 150])],
)
def test_class_weights_are_sample_weights(class_weight, by_class):
    ours, theirs = pair()
    ours.set_params(class_weight=class_weight).fit(X[40:], NAMES[40:])
    assert_alike(ours, theirs.fit(X[40:], NAMES[40:], sample_weight=np.take(by_class, Y[40:])))


def test_a_batch_without_weight_does_no_harm():
    estimator = MLPClassifier(**SMALL, shuffle=False).fit(X, Y, sample_weight=Y)
    assert np.isfinite(estimator.loss_curve_).all()


def test_it_prints_and_warns_as_scikit_learn_does(capsys):
    printed = []
    for estimator in pair(verbose=True, tol=0.01, n_iter_no_change=2, **STOPPING):
        estimator.fit(X, Y)
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(12\)"):
        MLPClassifier(**SMALL).fit(X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "lbfgs"}, "no solver 'lbfgs'"),
        ({"activation": "rellu"}, "Did you mean 'relu'"),
        ({"hidden_layer_sizes": (3, 0)}, "hidden_layer_sizes"),
        ({"dropout": 1}, "dropout"),
        ({"batch_size": 0}, "batch_size"),
        ({"class_weight": {0: -1}}, "negative"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "too small"),
        ({"solver": "sgd", "learning_rate_init": 1e200}, "non-finite"),
    ],
)
def test_a_refused_fit_leaves_nothing_behind(options, message):
    estimator = MLPClassifier(**SMALL | options)
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_going_on_with_other_classes_or_sizes_is_refused():
    estimator = MLPClassifier(**SMALL, warm_start=True)
    with pytest.raises(ValueError, match="classes must be passed"):
        estimator.partial_fit(X, Y)
    before = estimator.fit(X, Y).predict_proba(X)
    with pytest.raises(ValueError, match="classes not in"):
        estimator.partial_fit(X, Y + 1)
    with pytest.raises(ValueError, match="same classes"):
        estimator.fit(X, Y % 2)
    with pytest.raises(ValueError, match=r"have \[4, 7, 3\] units"):
        estimator.set_params(hidden_layer_sizes=9).fit(X, Y)
    with pytest.raises(ValueError, match="non-finite"):
        estimator.set_params(hidden_layer_sizes=7, solver="sgd", learning_rate_init=1e20).fit(X, Y)
    np.testing.assert_array_equal(estimator.predict_proba(X), before)
    assert len(estimator.loss_curve_) == 12
