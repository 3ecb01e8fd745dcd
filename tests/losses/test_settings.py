"""What holds for the settings of every loss and metric."""

import gc
import inspect
import math
import weakref

import numpy as np
import pytest

import xpnet
from xpnet import layers, losses, metrics, optimizers, schedules
from xpnet.errors import TraceError

KINDS = [
    kind
    for module in (losses, metrics)
    for kind in (getattr(module, name) for name in module.__all__)
    if isinstance(kind, type) and issubclass(kind, losses.Loss | metrics.Metric)
    if not issubclass(kind, metrics.Mean | metrics.MeanMetricWrapper | metrics.IoU)
]
# For each argument of any constructor: a valid value that is not the default, and an invalid one.
VALUES = {
    "alpha": (0.4, -1),
    "apply_class_balancing": (True, "yes"),
    "average": ("micro", "mean"),
    "axis": (0, "last"),
    "beta": (2, -1),
    "class_aggregation": ("variance_weighted_average", "mean"),
    "class_id": (2, -1),
    "curve": ("PR", "roc"),
    "delta": (0.1, 0),
    "from_logits": (False, "no"),
    "gamma": (0.5, -1),
    "ignore_class": (2, 0.5),
    "k": (2, 0),
    "label_smoothing": (0.3, 2),
    "multi_label": (True, "yes"),
    "pos_weight": ([1, 2, 3, 4, 5, 6], [1, -1]),
    "reduction": ("sum", "auto"),
    "threshold": (0.2, 7),
    "thresholds": (0.2, 7),
    "top_k": (2, 0),
}
SETTINGS = [
    pytest.param(kind, name, id=f"{kind.__name__}.{name}")
    for kind in KINDS
    for name in inspect.signature(kind).parameters
    if kind is not losses.Loss and name not in ("name", "dtype", "num_thresholds")
]
RNG = np.random.default_rng(0)
Y = np.eye(6, dtype="float32")[RNG.integers(0, 6, 40) // 2 * 2 + (RNG.random(40) < 0.2)]
P = RNG.dirichlet(np.ones(6), 40).astype("float32")


def arguments(kind, name):
    """Return what `kind` needs beside the setting `name`, in order to score `P`."""
    needed = {
        "from_logits": name == "from_logits" or kind is metrics.AUC,
        "apply_class_balancing": name == "alpha",
    }
    return {key: needed[key] for key in inspect.signature(kind).parameters if key in needed}


def echo(loss="mse", measures=()):
    model = xpnet.Sequential([xpnet.Input((6,)), layers.Activation("linear")])
    model.compile("sgd", loss, measures, jit=False)
    return model


@pytest.mark.parametrize(("kind", "name"), SETTINGS)
def test_assigning_a_setting_is_like_passing_it(kind, name):
    (good, bad), others = VALUES[name], arguments(kind, name)
    with pytest.raises(ValueError, match=name.removesuffix("s")) as passed:
        kind(**others | {name: bad})
    measure = kind(**others)
    measure.update_state(Y, P)
    before = getattr(measure, name), measure.result()
    with pytest.raises(ValueError) as assigned:
        setattr(measure, name, bad)
    assert str(assigned.value) == str(passed.value)
    assert (getattr(measure, name), measure.result()) == before

    setattr(measure, name, good)
    fresh = kind(**others | {name: good})
    for each in (measure, fresh):
        each.update_state(Y, P)
    assert measure.result() == fresh.result()

    result = measure.result()
    for key, value in list(vars(measure).items()):  # As loading does.
        if not key.startswith("_"):
            setattr(measure, key, value)
            assert getattr(measure, key) == value
    assert measure.result() == result


@pytest.mark.parametrize("kind", KINDS)
def test_users_may_add_attributes(kind):
    measure = kind()
    measure.note, measure.direction = [1], "max"
    assert (measure.note, measure.direction) == ([1], "max")


def test_settings_that_conflict_are_refused_when_used():
    f1, focal = metrics.F1Score("macro"), losses.BinaryFocalCrossentropy(from_logits=False)
    f1.class_id, focal.alpha = 2, 0.4
    with pytest.raises(ValueError, match="no average"):
        f1(Y, P)
    with pytest.raises(ValueError, match="apply_class_balancing=True"):
        focal(Y, P)
    with pytest.raises(ValueError, match="FBetaScore"):
        metrics.Precision().beta = 2


def test_a_compiled_model_obeys_assigned_settings_and_saves_them(tmp_path):
    loss, recall, r2 = losses.Huber(), metrics.Recall(class_id=1), metrics.R2Score()
    model = echo(loss, [recall, r2])
    before = model.evaluate(P, Y, verbose=0)
    loss.delta, r2.class_aggregation = 0.1, "variance_weighted_average"
    recall.average, recall.class_id, recall.thresholds = "micro", None, 0.2
    twin = echo(
        losses.Huber(0.1),
        [metrics.Recall(0.2, average="micro"), metrics.R2Score("variance_weighted_average")],
    )
    expected = twin.evaluate(P, Y, verbose=0)
    assert all(old != new for old, new in zip(before, expected, strict=True))
    assert model.evaluate(P, Y, verbose=0) == expected
    model.save(tmp_path / "model.xpnet")
    assert xpnet.load(tmp_path / "model.xpnet").evaluate(P, Y, verbose=0) == expected


def test_a_wrapped_function_gives_its_name_and_direction():
    def gain(y_true, y_pred):
        return y_true * y_pred

    gain.direction = "max"
    measure = metrics.get(lambda y_true, y_pred: y_pred)
    assert (measure.name, measure.direction) == ("lambda", None)
    measure.function = gain
    assert (measure.name, measure.direction) == ("gain", "max")
    with pytest.raises(ValueError, match="function"):
        measure.function = "mse"


@pytest.mark.parametrize(
    ("base", "method"),
    [
        (losses.MeanSquaredError, "call"),
        (losses.MeanSquaredError, "rows"),
        (losses.BinaryCrossentropy, "each_unit"),
        (losses.CategoricalCrossentropy, "each_class"),
    ],
)
def test_a_number_that_a_users_method_draws_is_not_frozen_into_a_trace(base, method):
    def noisy(self, *args):
        return getattr(base, method)(self, *args) * RNG.random()

    loss = type("Noisy", (base,), {method: noisy})()
    with pytest.raises(TraceError, match="differs each time"):
        xpnet.jit(lambda y, z: loss(y, xpnet.ops.softmax(z)))(Y, P)


def test_a_number_that_a_pooled_metric_draws_is_not_frozen_either():
    class Noisy(metrics.R2Score):
        def observations(self, y_true, y_pred, link):
            return [y_true, y_pred * RNG.random()]

    model = echo()
    with pytest.raises(TraceError, match="differs each time"):
        model.compile("sgd", "mse", [Noisy()], jit=True)
        model.evaluate(P, Y, verbose=0)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in (losses.Loss, metrics.Metric)]
)
def test_a_dropped_loss_or_metric_is_freed_at_once(kind, no_collector):
    measure = kind(**arguments(kind, None))
    measure.update_state(Y, P)
    assert math.isfinite(measure(Y, P))
    reference = weakref.ref(measure)
    del measure
    assert reference() is None


@pytest.mark.parametrize(
    "name", ["SGD", "RMSprop", "Adagrad", "Adadelta", "AdamW", "Nadam", "Lion"]
)
@pytest.mark.parametrize("prepare", [lambda step: step, xpnet.jit], ids=["eager", "jit"])
def test_a_dropped_optimizer_is_freed_at_once(name, prepare, no_collector):
    def train():
        weight, schedule, loss = xpnet.Variable(P), schedules.OneCycle(0.1), losses.Huber()
        optimizer = getattr(optimizers, name)(schedule, use_ema=True, gradient_accumulation_steps=2)
        optimizer.plan(range(1), 10)
        gradient = xpnet.grad(lambda y: loss(y, weight.value), wrt=[weight])
        prepare(lambda y: optimizer.apply(gradient(y), [weight]))(Y)
        optimizer.flush([weight])
        return [weakref.ref(each) for each in (optimizer, schedule, loss)]

    assert [reference() for reference in train()] == [None] * 3


@pytest.mark.parametrize("reduction", ["sum", "none", "mean_with_sample_weight"])
def test_a_reduction_that_only_a_subclass_assigns_is_refused(reduction):
    class Mine(losses.Loss):
        def __init__(self, reduction):
            super().__init__()
            self.reduction = reduction

        def call(self, y_true, y_pred):
            return abs(y_true - y_pred)

    class Passed(Mine):
        def __init__(self):
            losses.Loss.__init__(self, reduction=reduction)
            self.reduction = reduction

    arrays = np.zeros(2), np.array([1.0, 2.0])
    with pytest.raises(ValueError, match=r"super\(\).__init__\(reduction=.*another name"):
        Mine(reduction)(*arrays)
    assigned = Passed()
    assert Mine("of my own")(*arrays) == 1.5
    assigned.reduction = "sum"
    assert assigned(*arrays) == 3
    assert np.sum(Passed()(*arrays)) == (1.5 if reduction.startswith("mean") else 3)
