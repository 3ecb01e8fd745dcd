"""Metrics that keep a state, on real arrays and inside traces."""

import copy
import math
import pickle

import numpy as np
import pytest
from sklearn import metrics as sk

import xpnet
from xpnet import layers, losses, metrics
from xpnet.errors import DataError, ShapeError, TraceError
from xpnet.measures import deferred
from xpnet.measures.base import overrides_state, take_in

RNG = np.random.default_rng(0)
Y = RNG.integers(0, 2, 40).astype("float32")
P, W = RNG.random((2, 40)).astype("float32")
BATCHES = [slice(0, 16), slice(16, 32), slice(32, 40)]
TN, FP, FN, TP = sk.confusion_matrix(Y, P > 0.5, sample_weight=W).ravel()
SUMMED = {
    metrics.TruePositives: TP,
    metrics.FalsePositives: FP,
    metrics.TrueNegatives: TN,
    metrics.FalseNegatives: FN,
    metrics.BinaryAccuracy: sk.accuracy_score(Y, P > 0.5, sample_weight=W),
    metrics.RootMeanSquaredError: sk.root_mean_squared_error(Y, P, sample_weight=W),
    losses.MeanAbsoluteError: sk.mean_absolute_error(Y, P, sample_weight=W),
}
POOLED = {
    metrics.AUC: sk.roc_auc_score(Y, P, sample_weight=W),
    metrics.F1Score: sk.f1_score(Y, P > 0.5, sample_weight=W),
    metrics.R2Score: sk.r2_score(Y, P, sample_weight=W),
}
either_way = pytest.mark.parametrize("prepare", [lambda f: f, xpnet.jit], ids=["eager", "jit"])


class Errors(metrics.Metric):
    def __init__(self, name="errors", **kwargs):
        super().__init__(name=name, **kwargs)
        self.worst = self.add_variable(shape=(), initializer="zeros", name="worst")
        self.mean = metrics.Mean()

    def update_state(self, y_true, y_pred, sample_weight=None):
        xp, errors = xpnet.array_namespace(y_pred), abs(y_true - y_pred)
        self.worst.assign(xp.maximum(self.worst.value, xp.max(errors)))
        self.mean.update_state(errors, sample_weight)

    def result(self):
        return {"worst": self.worst, "mean": self.mean.result()}


@either_way
@pytest.mark.parametrize("kind", SUMMED)
def test_means_and_sums_add_up_their_batches(kind, prepare):
    metric = kind()
    step = prepare(lambda *batch: (metric.update_state(*batch), metric.result())[1])
    for _ in range(2):
        metric.reset_state()
        last = [step(Y[rows], P[rows], W[rows]) for rows in BATCHES][-1]
        assert [float(last), metric.result()] == pytest.approx([SUMMED[kind]] * 2, rel=1e-5)
    assert type(metric.result()) is float


@pytest.mark.parametrize("kind", POOLED)
def test_a_trace_hands_over_the_updates_of_a_pooled_metric(kind):
    metric = kind()

    @xpnet.jit
    def step(*batch):
        with deferred.collecting() as seen:
            metric.update_state(*batch)
            assert metric.result().metric is seen[0].metric is metric
            with pytest.raises(TraceError, match="after the step"):
                2 * metric.result()
        return seen[0][1:]

    for rows in BATCHES:
        take_in(metric, *step(Y[rows], P[rows], W[rows]))
    assert metric.result() == pytest.approx(POOLED[kind], rel=1e-5)
    take_in(metric, *step(Y, P, -W))
    assert math.isnan(metric.result())


def test_a_result_that_is_computed_from_pooled_metrics_waits_too():
    class F1(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.parts = [metrics.Precision(), metrics.Recall()]

        def update_state(self, *batch):
            for part in self.parts:
                part.update_state(*batch)

        def result(self):
            return 2 / sum(1 / part.result() for part in self.parts)

    @xpnet.jit
    def step(*batch):
        with deferred.collecting() as seen:
            assert metric(*batch).metric is metric
        return [update[1:] for update in seen]

    metric = F1()
    for part, update in zip(metric.parts, step(Y, P, W), strict=True):
        take_in(part, *update)
    assert metric.result() == pytest.approx(POOLED[metrics.F1Score])


@pytest.mark.parametrize("kind", [*SUMMED, *POOLED])
def test_a_state_can_be_taken_up_elsewhere(kind):
    metric, restored = kind(), kind()
    metric.update_state(Y[:16], P[:16], W[:16])
    restored.set_state(metric.get_state())
    for each in (restored, copy.deepcopy(metric), pickle.loads(pickle.dumps(metric)), metric):
        each.update_state(Y[16:], P[16:], W[16:])
        assert each.result() == pytest.approx((SUMMED | POOLED)[kind], rel=1e-5)


@either_way
def test_a_subclass_keeps_variables_and_other_metrics(prepare):
    metric = Errors()
    step = prepare(lambda y, p: metric(y, p))
    found = [step(Y[rows], P[rows]) for rows in BATCHES][-1]
    assert float(found["worst"]) == pytest.approx(sk.max_error(Y, P))
    assert float(found["mean"]) == pytest.approx(sk.mean_absolute_error(Y, P))
    assert metric.variables == [metric.worst, *metric.mean.variables]
    twin = Errors()
    twin.set_state(metric.get_state())
    metric.reset_state()
    assert not any(variable.numpy().any() for variable in metric.variables)
    assert twin.worst.numpy() == found["worst"]


@pytest.mark.parametrize("traced", [False, True])
def test_variables_follow_the_data(backend, traced):
    with xpnet.use_backend("numpy"):
        own, built_in = Errors(), metrics.MeanAbsoluteError()
        variables = own.variables + built_in.variables

    def step(y, p):
        built_in.update_state(y, p)
        return own(y, p)["worst"]

    with backend.backend.scope():
        worst = (backend.prepare(step) if traced else step)(*map(backend.asarray, (Y, P)))
    assert float(worst) == pytest.approx(sk.max_error(Y, P))
    expected = pytest.approx([sk.mean_absolute_error(Y, P)] * 2)
    assert [own.mean.result(), built_in.result()] == expected
    assert own.worst.backend == backend.backend
    assert variables == own.variables + built_in.variables


@either_way
def test_small_values_are_not_lost_in_a_large_sum(prepare):
    total = metrics.Sum()
    total.update_state(2.0**26)
    add = prepare(lambda x: total.update_state(x))
    for _ in range(101):
        add(np.ones(1, "float32"))
    assert total.result() == 2**26 + 101
    for value in (np.inf, 1):
        add(np.full(1, value, "float32"))
    assert total.result() == np.inf


def test_a_mean_counts_rows_and_checks_its_weights():
    mean = metrics.Mean()
    assert mean.result() == 0
    assert mean([[1, 3], [5, 7]], sample_weight=[1, 3]) == 5
    assert mean(10.0) == 6
    with pytest.raises(ShapeError, match="first axes"):
        mean([1, 2], [1, 2, 3])
    with pytest.raises(DataError, match="at least 0"):
        mean(1.0, -1.0)


def test_a_result_after_calls_alone_is_refused():
    accuracy = metrics.BinaryAccuracy()
    accuracy(Y, P)
    with pytest.raises(ValueError, match=r"update_state.*metric\(y_true, y_pred\)"):
        accuracy.result()


def test_which_measures_cannot_go_row_by_row():
    class Doubled(losses.Huber):
        def __call__(self, *args):
            return 2 * super().__call__(*args)

    assert all(map(overrides_state, [Errors(), metrics.Mean(), metrics.Sum(), Doubled()]))
    assert not any(overrides_state(kind()) for kind in SUMMED | POOLED)


def test_a_model_with_metrics_in_attributes_is_saved(tmp_path):
    class Tracked(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.errors = layers.Dense(1), Errors()

        def call(self, x):
            return self.dense(x)

    model = Tracked()
    model.compile("sgd", "mse", [metrics.TruePositives()], jit=False)
    model.predict(P[:, None], verbose=0)
    model.errors(Y, P)
    assert len(model.weights) == 2
    model.save(tmp_path / "model.xpnet")
    loaded = xpnet.load(tmp_path / "model.xpnet", custom_objects=[Tracked, Errors])
    loaded.errors.reset_state()
    assert loaded.errors(Y[:8], P[:8])["worst"] == pytest.approx(sk.max_error(Y[:8], P[:8]))
