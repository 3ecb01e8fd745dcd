"""Each score equals scikit-learn's of all rows, in `evaluate` and in `fit`, at any batch size."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest

import xpnet
from nets import compiled, echo
from numerics import require, sample
from xpnet import metrics
from xpnet.errors import DataError, ShapeError, TraceError
from xpnet.optimizers import SGD

ROWS = 103
RNG = np.random.default_rng(0)
LOGITS = (2 * sample((ROWS, 5))).astype("float32")
LOGITS[50:] = LOGITS[RNG.integers(0, 50, ROWS - 50)]  # Ties between rows.
CLASSES = (LOGITS + 2 * sample((ROWS, 5), seed=1)).argmax(1)
LABELS = LOGITS + 2 * sample((ROWS, 5), seed=2) > 0.5
WEIGHTS = RNG.integers(0, 4, ROWS) / 2
AVERAGES = ("macro", "micro", "weighted")


def softmax(z):
    return np.exp(z.astype("f8")) / np.exp(z.astype("f8")).sum(-1, keepdims=True)


def f_scores(sk, y, guess, average, ours=None, **options):
    """Pair our metrics, made with the options `ours`, with scikit-learn's."""
    ours = {"average": average} if ours is None else ours
    theirs = {"y_true": y, "y_pred": guess, "average": average, "zero_division": 0, **options}
    return [
        (partial(metrics.Precision, **ours), partial(sk.precision_score, **theirs)),
        (partial(metrics.Recall, **ours), partial(sk.recall_score, **theirs)),
        (partial(metrics.F1Score, **ours), partial(sk.f1_score, **theirs)),
        (partial(metrics.FBetaScore, beta=2, **ours), partial(sk.fbeta_score, beta=2, **theirs)),
    ]


def areas(sk, y, scores, averages=AVERAGES):
    curves = {"ROC": sk.roc_auc_score, "PR": sk.average_precision_score}
    return [
        (partial(metrics.AUC, curve=curve, average=a), partial(oracle, y, scores, average=a))
        for curve, oracle in curves.items()
        for a in averages
    ]


def one_unit(sk):
    z, y = LOGITS[:, 0], LABELS[:, 0]
    pairs = f_scores(sk, y, z > 0, "binary", {}) + f_scores(sk, y, z > 0, "macro")
    pairs.append((partial(metrics.Recall, 0.8), partial(sk.recall_score, y, z > np.log(4))))
    return z[:, None], y, "crossentropy", pairs + areas(sk, y, z, ["macro"])


def two_units(sk):
    z, y = LOGITS[:, :2], LABELS[:, 1].astype(int)
    pairs = f_scores(sk, y, z.argmax(1), "binary", {})
    return z, y, "crossentropy", pairs + areas(sk, y, softmax(z)[:, 1], ["macro"])


def rivals(sk):
    guess, hot, p = LOGITS.argmax(1), np.eye(5)[CLASSES], softmax(LOGITS)
    pairs = [pair for average in AVERAGES for pair in f_scores(sk, CLASSES, guess, average)]
    pairs += [
        *f_scores(sk, CLASSES, guess, "macro", {"class_id": 3}, labels=[3])[:2],
        (metrics.F1Score, partial(sk.f1_score, CLASSES, guess, average="macro")),
        (
            partial(metrics.F1Score, "micro", 0.3),
            partial(sk.f1_score, hot, p > 0.3, average="micro"),
        ),
        (metrics.Accuracy, partial(sk.accuracy_score, CLASSES, guess)),
        (partial(metrics.TopKCategoricalAccuracy, 2), partial(sk.top_k_accuracy_score, CLASSES, p)),
    ]
    return LOGITS, CLASSES, "crossentropy", pairs + areas(sk, hot, p)


def one_hot(sk):
    z, y, loss, pairs = rivals(sk)
    return z, np.eye(5, dtype="uint8")[y], loss, pairs[:3] + pairs[-10:-5]


def multi_label(sk):
    pairs = [pair for average in AVERAGES for pair in f_scores(sk, LABELS, LOGITS > 0, average)]
    return LOGITS, LABELS, "binary_crossentropy", pairs + areas(sk, LABELS, LOGITS)


def regression(sk):
    y = (LOGITS + sample((ROWS, 5), seed=3) * [1, 2, 3, 0.1, 0] + 1e4).astype("f4").astype("f8")
    y[:, 4] = 7
    z = (LOGITS + np.float32(1e4)).astype("f8")
    by_variance = partial(sk.r2_score, y, z, multioutput="variance_weighted")
    return (
        z,
        y,
        "huber",
        [
            (metrics.MeanAbsoluteError, partial(sk.mean_absolute_error, y, z)),
            (metrics.RootMeanSquaredError, lambda **w: sk.mean_squared_error(y, z, **w) ** 0.5),
            (metrics.R2Score, partial(sk.r2_score, y, z)),
            (partial(metrics.R2Score, "variance_weighted_average"), by_variance),
        ],
    )


@pytest.mark.parametrize("task", [one_unit, two_units, rivals, one_hot, multi_label, regression])
def test_scores_match_scikit_learn(backend, task):
    z, y, loss, pairs = task(require("sklearn.metrics"))
    ours = [make(name=f"m{i}") for i, (make, _) in enumerate(pairs)]
    model = echo(backend, z.shape[1])
    model.compile(SGD(0), loss, ours, backend.jit, weighted_metrics=ours)
    expected = {f"m{i}": oracle() for i, (_, oracle) in enumerate(pairs)}
    expected |= {f"weighted_m{i}": f(sample_weight=WEIGHTS) for i, (_, f) in enumerate(pairs)}

    data = z, y, WEIGHTS
    history = model.fit(z, y, sample_weight=WEIGHTS, epochs=2, validation_data=data, verbose=0)
    for name, value in expected.items():
        found = history.history[name] + history.history[f"val_{name}"]
        assert found == pytest.approx([value] * 4, rel=2e-6), name
    scores = model.evaluate(z, y, 7, sample_weight=WEIGHTS, return_dict=True)
    assert list(scores) == ["loss", *expected] == model.metrics_names
    assert scores == pytest.approx({"loss": history.history["loss"][0]} | expected, rel=2e-6)


def both_ways(backend, metric, x, y, loss="crossentropy", activation=None, batch_size=4):
    """Return one metric from `evaluate` and from `fit`."""
    units = np.reshape(x, (len(x), -1)).shape[1]
    model = echo(backend, units, activation, loss, optimizer=SGD(0), metrics=[metric])
    history = model.fit(x, y, batch_size=batch_size, shuffle=False, verbose=0).history
    return [model.evaluate(x, y, batch_size)[1], *list(history.values())[1]]


def test_precision_is_not_a_mean_of_batches(backend):
    x, y = [1, -1, -1, -1, 1, 1, 1, 1], [1, 0, 0, 0, 1, 0, 0, 0]
    assert both_ways(backend, "precision", x, y) == [0.4, 0.4]


def test_auc_tells_close_scores_apart(backend):
    assert both_ways(backend, "auc", [1e-4, 2e-4, 3e-4, 4e-4], [0, 0, 1, 1], "mse") == [1, 1]


def test_auc_tells_probabilities_apart_that_round_to_one(backend):
    x, y = np.array([30, 40, 50, 60]), [0, 0, 1, 1]
    assert both_ways(backend, "auc", x, y, activation="sigmoid") == [1, 1]
    assert both_ways(backend, "auc", np.c_[0 * x, x], y, activation="softmax") == [1, 1]


def test_r2_survives_a_large_offset(backend):
    y = np.array([10000, 10001, 10002, 10003])
    assert both_ways(backend, "r2", y + 0.5, y, "mse", batch_size=3) == pytest.approx([0.8, 0.8])


def test_top_k_gives_a_constant_output_no_free_pass(backend):
    top = metrics.TopKCategoricalAccuracy(2)
    assert both_ways(backend, top, np.ones((4, 4)), [0, 1, 2, 3]) == [0.5, 0.5]


def test_every_pixel_counts(backend):
    sk, z, y = require("sklearn.metrics"), LOGITS[:96].reshape(8, 4, 3, 5), CLASSES[:96]
    model = compiled(backend, [xpnet.Input((4, 3, 5)), xpnet.layers.Activation("softmax")])
    model.compile("sgd", "crossentropy", ["f1"], backend.jit, weighted_metrics=["f1", "accuracy"])
    guess, truth = z.argmax(-1).ravel(), y.reshape(8, 4, 3)
    for weights in (WEIGHTS[:8], WEIGHTS[:96].reshape(8, 4, 3)):
        flat = {"sample_weight": np.repeat(weights, 96 // weights.size)}
        expected = [sk.f1_score(y, guess, average="macro", **w) for w in ({}, flat)]
        expected.append(sk.accuracy_score(y, guess, **flat))
        assert model.evaluate(z, truth, sample_weight=weights)[1:] == pytest.approx(expected)


def test_an_epoch_cut_short_still_ends_with_its_auc(backend):
    class Stop(xpnet.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            assert list(logs) == ["loss", "recall"]
            self.model.stop_training = True

    model = echo(backend, 1, optimizer=SGD(0), metrics=["auc", "recall"])
    x, y = [1, 2, 3, 4, 9, 0], [0, 1, 0, 1, 0, 1]
    history = model.fit(x, y, batch_size=4, shuffle=False, callbacks=[Stop()], verbose=0)
    assert history.history["auc"] == [0.75]


def test_undefined_scores(backend):
    model = echo(backend, 1, metrics=["precision", "recall", "f1", "auc"])
    np.testing.assert_array_equal(model.evaluate([-1, -2], [0, 0])[1:], [0, 0, 0, np.nan])
    model.layers[0].bias.assign([np.nan])
    assert np.isnan(model.evaluate([-1, -2], [0, 1])).all()


def test_a_loop_of_ones_own_feeds_a_metric_batch_by_batch(backend):
    sk, p = require("sklearn.metrics"), softmax(LOGITS)
    oracles = {
        metrics.AUC(): partial(sk.roc_auc_score, CLASSES, p, multi_class="ovr"),
        metrics.F1Score(): partial(sk.f1_score, CLASSES, p.argmax(1), average="macro"),
        metrics.Accuracy(): partial(sk.accuracy_score, CLASSES, p.argmax(1)),
    }
    for metric, oracle in oracles.items():
        metric.update_state([0], [[0, 1, 0, 0, 0]])
        metric.reset_state()
        for rows in np.array_split(np.arange(ROWS), 3):
            metric.update_state(CLASSES[rows], backend.float32(p[rows]), WEIGHTS[rows])
        at_once = float(metric(CLASSES, backend.float32(p), WEIGHTS))
        assert [metric.result(), at_once] == pytest.approx([oracle(sample_weight=WEIGHTS)] * 2)


def test_arrays_from_elsewhere_are_checked():
    with pytest.raises(DataError, match="multi_label=True"):
        metrics.F1Score()([[1, 1, 0]], [[0.9, 0.8, 0.1]])
    assert metrics.F1Score("micro", multi_label=True)([[1, 1, 0]], [[0.9, 0.2, 0.1]]) == 2 / 3
    with pytest.raises(DataError, match="takes probabilities"):
        metrics.Precision()([0, 1], [-2.0, 3.0])
    with pytest.raises(DataError, match="NaN"):
        metrics.AUC()([0, 1], [0.5, np.nan])
    with pytest.raises(TraceError, match="real arrays"):
        xpnet.jit(metrics.AUC())(np.ones(2), np.ones(2))


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("top_k_accuracy", "top 5 of 3"),
        ("r2", "cannot score class labels"),
        (metrics.Recall(class_id=3), "classes are 0 to 2"),
    ],
)
def test_a_metric_that_does_not_fit_the_output_is_refused(backend, metric, message):
    model = echo(backend, 3, metrics=[metric])
    with pytest.raises(ShapeError, match=message):
        model.fit(np.eye(3), [0, 1, 2])
    assert model.optimizer.iterations == 0


def test_metrics_declare_their_direction(backend):
    def gain(y_true, y_pred):
        return y_pred

    gain.direction = "max"
    highest, lowest = ["accuracy", "precision", "recall", "f1", "auc", "r2"], ["mae", "rmse"]
    model = echo(backend, 1, metrics=[*highest, *lowest, gain, lambda y, p: p])
    assert model.metric_directions() == (
        dict.fromkeys(["loss", *lowest], "min")
        | dict.fromkeys([*highest, "gain"], "max")
        | {"lambda": None}
    )


@pytest.mark.parametrize("name", ["mean_absolute_error", "mean_squared_error"])
def test_a_weighted_error_is_a_weighted_mean(name):
    expected = getattr(require("sklearn.metrics"), name)(LABELS, LOGITS, sample_weight=WEIGHTS)
    for metric in (metrics.get(name), getattr(metrics, name.title().replace("_", ""))()):
        assert float(metric(LABELS, LOGITS, WEIGHTS)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_a_classifier_is_scored_by_its_probabilities_whatever_its_ending(backend, activation):
    sk, p = require("sklearn.metrics"), 1 / (1 + np.exp(-LOGITS.astype("f8")))
    names = ["mse", "r2", "crossentropy"]
    model = echo(backend, 5, activation, "binary_crossentropy", metrics=names)
    y, flat = LABELS.ravel(), p.ravel()
    expected = [sk.brier_score_loss(y, flat), sk.r2_score(LABELS, p), sk.log_loss(y, flat)]
    assert model.evaluate(LOGITS, LABELS)[1:] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("curve", ["ROC", "PR"])
def test_auc_of_many_tied_rows_of_which_some_have_weights(curve):
    sk, rng = require("sklearn.metrics"), np.random.default_rng(0)
    y = rng.random(150_000) < 0.6
    scores, weights = (y + rng.normal(size=y.size)).round(2).astype("f4"), rng.random(y.size)
    oracle = sk.roc_auc_score if curve == "ROC" else sk.average_precision_score
    metric, weights[:1000] = metrics.AUC(curve=curve), 1
    assert metric(y, scores) == pytest.approx(oracle(y, scores))
    metric.update_state(y[:1000], scores[:1000])
    assert metric.result() == pytest.approx(oracle(y[:1000], scores[:1000]))
    metric.update_state(y[1000:], scores[1000:], weights[1000:])
    assert metric.result() == pytest.approx(oracle(y, scores, sample_weight=weights))


def test_a_model_lets_go_of_the_outputs_that_it_ranked():
    x = sample((200, 5000, 1)).astype("float32")
    model = xpnet.Sequential([xpnet.layers.Dense(1)])
    model.compile("sgd", "crossentropy", ["auc"], jit=False)
    model.fit(x[:40], x[:40] > 0, verbose=0)
    tracemalloc.start()
    try:
        model.fit(x, x > 0, verbose=0)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < x.size  # The ranking takes 5 bytes a value.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("activation", [None, "softmax", "log_softmax"])
def test_rival_classes_score_the_same_whatever_the_ending(backend, activation):
    sk, y, p = require("sklearn.metrics"), np.eye(5)[CLASSES], softmax(LOGITS)
    model = echo(backend, 5, activation, metrics=["kld", "mae"])
    expected = [sk.log_loss(y, p), sk.mean_absolute_error(y, p)]
    assert model.evaluate(LOGITS, y)[1:] == pytest.approx(expected, rel=1e-4)


def test_a_class_that_never_occurs_leaves_the_macro_average_and_a_label_does_not():
    y = np.eye(3)[[0, 2]]
    assert metrics.F1Score()(y, y) == 1
    assert metrics.F1Score(multi_label=True)(y, y) == pytest.approx(2 / 3)


def test_auc_keeps_its_own_copy_of_a_reused_buffer():
    metric, scores = metrics.AUC(), np.array([[0.1], [0.2]], "float32")
    metric.update_state([0, 0], scores)
    scores += 0.5
    metric.update_state([1, 1], scores)
    assert metric.result() == 1
