"""A model's own steps and losses in `fit`, against the same training in Keras or PyTorch."""

import copy
import os
import pickle

import numpy as np
import pytest

import xpnet
from own_models import GAN, VAE, Distiller, descend, gan, images, mlp
from xpnet import callbacks, layers, losses, metrics, ops, optimizers
from xpnet.errors import DataError, DivergenceError, ShapeError, TraceError

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(70, 4)).astype("float32")
Y = (X @ GENERATOR.normal(size=(4, 2))).astype("float32")
LABELS = (X[:, 0] > 0).astype("int64") + (X[:, 1] > 0)
WEIGHTS = GENERATOR.uniform(0.5, 2, 70).astype("float32")
QUIET = {"verbose": 0, "shuffle": False}


@pytest.fixture(scope="module")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    return pytest.importorskip("keras")


def with_added_loss(k):
    class Spread(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.tracker = k.metrics.Mean(name="spread")

        def call(self, x):
            spread = k.ops.mean(k.ops.square(x - k.ops.mean(x, axis=0)))
            self.tracker.update_state(spread)
            self.add_loss(0.3 * spread)
            return x

    model = k.Sequential([k.Input((4,)), k.layers.Dense(5, "tanh"), Spread(), k.layers.Dense(2)])
    model.compile(k.optimizers.SGD(0.05), "mse", metrics=["mae"])
    return model, (X, Y)


def with_a_metric_in_an_inner_model(k):
    inner, data = with_added_loss(k)
    model = k.Sequential([k.Input((4,)), inner])
    model.compile(k.optimizers.SGD(0.05), "mse", metrics=[k.losses.cosine_similarity])
    return model, data


def with_activity(k):
    first = k.layers.Dense(
        5, "tanh", activity_regularizer=k.regularizers.L1L2(0.02, 0.05), kernel_regularizer="l2"
    )
    model = k.Sequential([k.Input((4,)), first, k.layers.Dense(2, activity_regularizer="l1")])
    model.compile(k.optimizers.SGD(0.05), "mse", metrics=["mae"])
    return model, (X, Y, WEIGHTS)


def with_only_added_loss(k):
    class Autoencoder(k.Model):
        def __init__(self):
            super().__init__()
            self.down, self.up = k.layers.Dense(2), k.layers.Dense(4)

        def call(self, x):
            y = self.up(self.down(x))
            self.add_loss(k.ops.mean(k.ops.square(x - y), axis=0))  # Keras sums a vector.
            return y

    model = Autoencoder()
    model.compile(k.optimizers.SGD(0.05))
    return model, (X,)


def with_compute_loss(k):
    class Mine(k.Sequential):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            usual = super().compute_loss(x, y, y_pred, sample_weight)
            return usual + (0.1 if training else 0.4) * k.ops.mean(k.ops.abs(y_pred - x[:, :3]))

    model = Mine([k.Input((4,)), k.layers.Dense(3, "softmax", kernel_regularizer="l2")])
    scores = {"metrics": ["accuracy"], "weighted_metrics": ["sparse_categorical_crossentropy"]}
    model.compile(k.optimizers.SGD(0.1), "sparse_categorical_crossentropy", **scores)
    return model, (X, LABELS, WEIGHTS)


def with_compute_metrics(k):
    class Mine(k.Model):
        def __init__(self, *args):
            super().__init__(*args)
            self.seen = k.metrics.Sum(name="seen")

        def compute_metrics(self, x, y, y_pred, sample_weight):
            self.seen.update_state(k.ops.abs(x))
            return super().compute_metrics(x, y, y_pred, sample_weight)

    x = k.Input((4,))
    model = Mine(x, [k.layers.Dense(2, name="a")(x), k.layers.Dense(1, name="b")(x)])
    model.compile(
        k.optimizers.SGD(0.05), ["mse", "mae"], loss_weights=[1, 0.5], metrics=[["mae"], ["mse"]]
    )
    return model, (X, [Y, Y[:, :1]])


def with_stateful_metric(k):
    class Worst(k.metrics.Metric):
        def __init__(self):
            super().__init__(name="worst")
            self.largest = self.add_variable(shape=(), initializer="zeros", name="largest")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.largest.assign(k.ops.maximum(self.largest, k.ops.max(k.ops.abs(y_true - y_pred))))

        def result(self):
            return 1 * self.largest  # Keras would read the Variable itself after validation.

    model = k.Sequential([k.Input((4,)), k.layers.Dense(2)])
    model.compile(k.optimizers.SGD(0.05), "mse", metrics=[Worst(), "mae"])
    return model, (X, Y)


def with_called_loss(k):
    class Doubled(k.losses.MeanSquaredError):
        def __call__(self, y_true, y_pred, sample_weight=None):
            return 2 * super().__call__(y_true, y_pred, sample_weight)

    model = k.Sequential([k.Input((4,)), k.layers.Dense(2)])
    model.compile(k.optimizers.SGD(0.05), Doubled(), metrics=["mae"])
    return model, (X, Y, WEIGHTS)


CASES = [
    with_added_loss,
    with_a_metric_in_an_inner_model,
    with_activity,
    with_only_added_loss,
    with_compute_loss,
    with_compute_metrics,
    with_stateful_metric,
    with_called_loss,
]


@pytest.mark.parametrize("make", CASES)
def test_training_and_scores_are_those_of_keras(make, keras, backend):
    ours, data = make(xpnet)
    ours._xpnet.cache.jit = backend.jit
    theirs, _ = make(keras)
    ours(X), theirs(X)
    theirs.set_weights(ours.get_weights())
    given = dict(zip(["x", "y", "sample_weight"], data, strict=False))
    options = {"batch_size": 16, "epochs": 2, "validation_data": data, **given, **QUIET}

    found, expected = ours.fit(**options).history, theirs.fit(**options).history
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-5, err_msg=name)
    for a, b in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=2e-6)
    given["return_dict"] = make is with_compute_metrics  # Keras sorts several outputs' metrics.
    found, expected = (m.evaluate(**given, batch_size=24, verbose=0) for m in (ours, theirs))
    assert (found if len(found) > 1 else found[0]) == pytest.approx(expected, rel=2e-5)
    found, expected = (m.train_on_batch(**given) for m in (ours, theirs))
    assert found == pytest.approx(expected, rel=2e-5)


def test_losses_lists_the_last_call_and_then_the_weights():
    dense = layers.Dense(
        2, kernel_initializer="ones", kernel_regularizer="l2", activity_regularizer="l1"
    )
    model = xpnet.Sequential([dense])
    model(np.ones((5, 3)))
    model(np.full((4, 3), 2.0))
    assert np.allclose(model.losses, [0.01 * 2 * 6, 0.01 * 6])
    assert np.isclose(model.penalty(), 0.18)


def test_add_loss_outside_call_is_refused():
    model = mlp(2)
    with pytest.raises(TypeError, match="only in `call`"):
        model.add_loss(np.float32(1))


def test_a_subclass_may_still_use_the_names_losses_and_metrics():
    class Notes(xpnet.Sequential):
        def __init__(self):
            super().__init__([layers.Dense(2, kernel_regularizer="l2")])
            self.losses, self.metrics = ["mine"], {"also": "mine"}

    model = Notes()
    model.compile("sgd", "mse")
    expected = np.mean((model.predict(X) - Y) ** 2) + 0.01 * np.sum(model.get_weights()[0] ** 2)
    assert model.evaluate(X, Y)[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["kept", "metrics"])
def test_metrics_that_no_step_updates_leave_the_logs_alone(name):
    model = mlp(3)
    model.compile("sgd", "crossentropy", ["accuracy"], jit=False)
    expected = model.evaluate(X, LABELS, return_dict=True)
    setattr(model, name, kept := [metrics.Accuracy(), metrics.F1Score(), metrics.AUC()])
    model.compile("sgd", "crossentropy", ["accuracy"], jit=False)
    kept[0].update_state(LABELS, model.predict_proba(X))
    kept[1](LABELS, model.predict_proba(X))
    assert model.evaluate(X, LABELS, return_dict=True) == pytest.approx(expected)


def test_the_weights_penalties_alone_are_no_loss():
    model = xpnet.Sequential([layers.Dense(2, kernel_regularizer="l2")])
    model.compile("sgd", metrics=["mae"], jit=False)
    with pytest.raises(ValueError, match="Give compile a loss"):
        model.fit(X, Y, verbose=0)


class Worst(metrics.Metric):
    def __init__(self, errors):
        super().__init__(name="worst")
        self.errors, self.largest = errors, self.add_variable()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.largest.assign(ops.maximum(self.largest, ops.max(self.errors(y_true, y_pred))))

    def result(self):
        return self.largest


@pytest.mark.parametrize("errors", [lambda t, p: abs(t - p), lambda t, p: abs(t - p[:, 0])])
def test_whole_methods_do_not_set_each_target_against_every_row(errors, backend):
    class Called(losses.Loss):
        def __call__(self, y_true, y_pred, sample_weight=None):
            return ops.mean(errors(y_true, y_pred))

    model = mlp(1)
    model.compile("sgd", Called(), [Worst(errors)], jit=backend.jit)
    model.fit(X, Y[:, 0], verbose=0)
    expected = np.abs(model.predict(X)[:, 0] - Y[:, 0])
    assert model.evaluate(X, Y[:, 0]) == pytest.approx((expected.mean(), expected.max()), rel=1e-5)
    model.compile("sgd", "mse", [Worst(lambda t, p: abs(t[:, 0] - p))], jit=backend.jit)
    with pytest.raises(ShapeError, match="pairs each of the n rows with every other"):
        model.evaluate(X, Y[:, :1])


@pytest.mark.parametrize("make", [metrics.Accuracy, metrics.F1Score])
def test_results_that_are_dicts_do_not_hide_each_other(make):
    class Named(metrics.Metric):
        def __init__(self):
            super().__init__(name="named")
            self.inner = make()

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.inner.update_state(y_true, y_pred, sample_weight)

        def result(self):
            return {"score": self.inner.result()}

    model = xpnet.Sequential([layers.Dense(3, "softmax")])
    model.compile("sgd", "crossentropy", [Named()], weighted_metrics=[Named()], jit=False)
    logs, p = model.evaluate(X, LABELS, sample_weight=WEIGHTS, return_dict=True), model.predict(X)
    assert logs["named_score"] == pytest.approx(make()(LABELS, p))
    assert logs["weighted_named_score"] == pytest.approx(make()(LABELS, p, WEIGHTS))


def test_a_mean_of_numbers_is_no_metric_for_compile():
    with pytest.raises(ValueError, match="'sum' takes numbers"):
        mlp(2).compile("sgd", "mse", [metrics.Sum()])


def test_the_diagnostics_follow_a_called_loss_beside_a_stateful_metric():
    model, _ = with_called_loss(xpnet)
    model.compile("sgd", model.loss, [Worst(lambda t, p: abs(t - p))], jit=False)
    errors = model.predict(X) - Y
    gradients = [2 * X.T @ errors / 70, 2 * errors.mean(axis=0)]  # Of twice the mean of 140.
    size = np.sqrt(np.mean(np.concatenate([each.ravel() for each in gradients]) ** 2))
    assert model.layer_statistics(X, Y)[0].gradient == pytest.approx(size, rel=1e-4)
    assert model.find_learning_rate(X, Y, steps=20).losses[0] == pytest.approx(
        2 * np.mean(errors**2), rel=1e-3
    )


class Watching(layers.Layer):
    def __init__(self):
        super().__init__()
        self.mean, self.recall = metrics.Mean(), metrics.Recall()

    def call(self, x):
        self.mean.update_state(x)
        self.recall.update_state(ops.ones_like(x[:, 0]), ops.sigmoid(x[:, 0]))
        return x


def test_only_steps_feed_the_metrics_of_layers(backend, tmp_path):
    model = xpnet.Sequential([xpnet.Input((4,)), Watching(), layers.Dense(2)])
    model.compile("sgd", "mse", jit=backend.jit)
    hook = callbacks.LambdaCallback(on_train_batch_end=lambda *_: model.predict(X + 9))
    logs = model.fit(X, Y, callbacks=hook, verbose=0).history
    assert logs["mean"] + logs["recall"] == pytest.approx([X.mean(), np.mean(X[:, 0] > 0)], 1e-4)
    xpnet.interop.to_onnx(model, path := tmp_path / "model.onnx")
    kernel, bias = model.get_weights()
    found = xpnet.interop.from_onnx(path).predict(X)
    np.testing.assert_allclose(found, X @ kernel + bias, atol=1e-5)


def test_a_step_that_is_assigned_after_training_is_obeyed():
    model = mlp(2)
    model.compile("sgd", "mse", jit=False)
    model.fit(X, Y, verbose=0)
    model.test_step = lambda data: {"mean": ops.mean(data[0])}
    assert model.evaluate(X, Y, return_dict=True) == pytest.approx({"mean": X.mean()}, 1e-4)


def test_a_contrastive_loss_takes_a_last_batch_of_one_row():
    class Contrastive(xpnet.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            loss = losses.SparseCategoricalCrossentropy(from_logits=True)
            return loss(ops.arange(x.shape[0]), y_pred @ x.T)

    model = Contrastive([layers.Dense(4)])
    model.compile("sgd", jit=False)
    model.fit(X[:33], verbose=0)
    logits = model.predict(X[:32]) @ X[:32].T
    total = np.sum(np.log(np.exp(logits).sum(axis=1)) - np.diag(logits))
    assert model.evaluate(X[:33])[0] == pytest.approx(total / 33, rel=1e-5)


# train_step


def test_a_gan_trains_as_in_pytorch(backend):
    torch = pytest.importorskip("torch")
    noise = GENERATOR.normal(size=(70, 3)).astype("float32")
    model = GAN(mlp(4, 3), mlp(1, 4))
    model.compile(optimizers.SGD(0.1), optimizers.SGD(0.2), jit=backend.jit)
    g, d = (
        [torch.tensor(w, requires_grad=True) for w in part.get_weights()]
        for part in (model.generator, model.discriminator)
    )
    history = model.fit((X, noise), batch_size=16, **QUIET).history

    def run(w, x):
        return torch.tanh(x @ w[0] + w[1]) @ w[2] + w[3]

    def descend(loss, weights, rate):
        for weight, slope in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= rate * slope
        return loss.item()

    softplus, seen = torch.nn.functional.softplus, []
    for real, z in zip(torch.tensor(X).split(16), torch.tensor(noise).split(16), strict=True):
        d_loss = (softplus(-run(d, real)).mean() + softplus(run(d, run(g, z))).mean()) / 2
        d_loss = descend(d_loss, d, 0.2)
        seen.append((d_loss, descend(softplus(-run(d, run(g, z))).mean(), g, 0.1), len(z)))
    d_losses, g_losses, rows = np.transpose(seen)
    assert history["d_loss"] == pytest.approx([d_losses.mean()], rel=1e-5)  # From a Mean.
    assert history["g_loss"] == pytest.approx([np.average(g_losses, weights=rows)], rel=1e-5)
    for ours, theirs in zip(model.get_weights(), g + d, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


class Spy(xpnet.Model):
    """Keeps the shapes and dtypes that its step is given."""

    def __init__(self):
        super().__init__()
        self.count = self.add_state((), dtype="int32")

    def train_step(self, data):
        self.given = xpnet.graph.tracing.map_leaves(
            lambda x: None if x is None else (x.shape[1:], x.dtype.name), data
        )
        self.count.assign(self.count + 1)
        return {"steps": 2.0}


FLAGS, COLUMN = X > 0, LABELS[:, None]
ROW, FLAG, LABEL = ((4,), "float32"), ((4,), "bool"), ((1,), "int64")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"x": X.astype("float64")}, ROW),
        ({"x": [X, FLAGS]}, ([ROW, FLAG],)),
        ({"x": {"a": X}, "y": (COLUMN, FLAGS)}, ({"a": ROW}, (LABEL, FLAG))),
        ({"x": X, "sample_weight": WEIGHTS}, (ROW, None, ((), "float32"))),
        ({"x": X, "y": np.where(FLAGS, np.nan, X)}, (ROW, ROW)),
        ({"x": lambda: iter([X[:8], X[8:16]])}, ROW),
        ({"x": [(X, X, FLAGS, COLUMN)]}, (ROW, ROW, FLAG, LABEL)),
    ],
)
def test_a_step_gets_the_data_as_it_was_given(arguments, expected):
    model = Spy()
    model.compile(jit=False)
    assert model.fit(**arguments, verbose=0).history == {"steps": [2.0]}
    assert model.given == expected


def test_bad_data_is_named_before_any_step():
    model = Spy()
    model.compile(jit=False)
    with pytest.raises(DataError, match=r"x\['b'\] holds nan at row 0"):
        model.fit({"a": X, "b": X * np.nan})
    with pytest.raises(DataError, match="x has 70 and y has 9 rows"):
        model.fit(X, Y[:9])
    assert model.count.numpy() == 0


class Plain(xpnet.Sequential):
    """The usual step, written out as Keras's guide writes it."""

    def train_step(self, data):
        x, y, *weights = data

        def forward():
            y_pred = self(x, training=True)
            return self.compute_loss(x, y, y_pred, *weights), y_pred

        variables = self.trainable_weights
        (loss, y_pred), slopes = xpnet.value_and_grad(forward, wrt=variables, has_aux=True)()
        self.optimizer.apply(slopes, variables, rows=x.shape[0])
        for metric in self.metrics:
            if metric.name == "loss":
                metric.update_state(loss, sample_weight=x.shape[0])
            else:
                metric.update_state(y, y_pred, *weights)
        return {metric.name: metric.result() for metric in self.metrics}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": {"b": 3}, "validation_split": 0.2},
        {"class_weight": "balanced", "sample_weight": WEIGHTS},
    ],
)
@pytest.mark.parametrize("extras", [{}, {"use_ema": True, "gradient_accumulation_steps": 2}])
def test_the_usual_step_written_out_trains_as_the_built_in_one(options, extras, backend):
    names, found = np.array(["a", "b", "c"])[LABELS], []
    for kind in (Plain, xpnet.Sequential):
        xpnet.seed(1)
        stack = [layers.Dense(6), layers.BatchNormalization(), layers.Dropout(0.2), layers.Dense(3)]
        model = kind(stack)  # It is not built yet.
        rate = xpnet.schedules.CosineDecay(0.1)
        scores = ["accuracy", metrics.AUC(), metrics.F1Score()]
        model.compile(optimizers.SGD(rate, **extras), "crossentropy", scores, jit=backend.jit)
        history = model.fit(X, names, 16, 2, verbose=0, **options).history
        found.append((history, model.predict_proba(X), model.classes))
    assert list(found[0][0]) == list(found[1][0])
    for name, values in found[1][0].items():
        assert found[0][0][name] == pytest.approx(values, rel=1e-4), name
    np.testing.assert_allclose(found[0][1], found[1][1], atol=1e-5)
    assert found[0][2] == ["a", "b", "c"]


def test_a_schedule_spans_the_updates_of_an_optimizer_that_is_applied_twice():
    class Twice(Plain):
        def train_step(self, data):
            super().train_step(data)
            return super().train_step(data)

    model, rates = Twice([layers.Dense(2)]), []
    model.compile(optimizers.SGD(xpnet.schedules.CosineDecay(0.1)), "mse", jit=False)
    note = callbacks.LambdaCallback(
        on_epoch_end=lambda *_: rates.append(model.optimizer.learning_rate)
    )
    model.fit(X, Y, epochs=2, callbacks=[note], verbose=0)
    assert rates == pytest.approx([0.05, 0], abs=1e-6)


def test_callbacks_watch_and_steer_every_optimizer():
    model = gan(jit=False)
    cut = callbacks.ReduceLROnPlateau("g_loss", factor=0.5, patience=1, min_delta=100)
    stop = callbacks.EarlyStopping("d_loss", min_delta=100, patience=2)
    history = model.fit(X, epochs=9, callbacks=[cut, stop], verbose=0).history
    assert history["learning_rate"] == pytest.approx([0.02, 0.02, 0.01])
    assert history["learning_rate_1"] == pytest.approx([0.01, 0.01, 0.005])
    with pytest.raises(ValueError, match="reports only 'd_loss', 'g_loss'"):
        model.fit(X, callbacks=[callbacks.EarlyStopping("loss")])


def test_a_loss_tracker_that_no_step_updates_is_not_logged_as_zero():
    model = VAE()
    model.compile(jit=False)
    assert list(model.fit(images(), verbose=0).history) == ["error", "kl"]


def test_validation_without_a_loss_is_refused_before_training():
    model = VAE()
    model.compile(jit=False)
    with pytest.raises(ValueError, match="override test_step"):
        model.fit(images(), validation_split=0.2)
    assert model.optimizer.iterations == 0


def test_an_optimizer_or_a_layer_that_the_model_does_not_hold_is_refused():
    outside, stray = optimizers.SGD(), mlp(2)

    class Loose(xpnet.Model):
        def __init__(self, holds_layer):
            super().__init__()
            self.inner = stray if holds_layer else None

        def train_step(self, x):
            loss, slopes = xpnet.value_and_grad(lambda: ops.mean(stray(x)), wrt=stray.weights)()
            (outside if self.inner else self.optimizer).apply(slopes, stray.weights)
            return {"loss": loss}

    for holds_layer, culprit in ((True, "uses SGD"), (False, "kernel")):
        model = Loose(holds_layer)
        model.compile()
        with pytest.raises(TraceError, match=f"{culprit}.*does not hold"):
            model.fit(X)


@pytest.mark.parametrize(
    ("logs", "error", "words"),
    [(None, TraceError, "must return a dict"), ({"a": "text"}, TypeError, "'a' is 'text'")],
)
def test_logs_must_be_a_dict_of_numbers(logs, error, words):
    model = type("Odd", (xpnet.Model,), {"train_step": lambda self, data: logs})()
    model.compile()
    with pytest.raises(error, match=words):
        model.fit(X)


@pytest.mark.parametrize("regularizer", [None, "l2"])
def test_a_forward_pass_outside_the_differentiated_function_is_refused(regularizer):
    class Early(xpnet.Sequential):
        def train_step(self, x):
            y = self(x)
            return {"loss": descend(self.optimizer, lambda: self.compute_loss(x, x, y), self)}

    model = Early([layers.Dense(4, kernel_regularizer=regularizer)])
    model.compile(loss="mse")
    with pytest.raises(TraceError, match="Call the model inside it"):
        model.fit(X)


def test_targets_may_come_from_an_earlier_forward_pass():
    weight = xpnet.Variable(np.float32(2))

    @xpnet.jit
    def slopes(x):
        start, target = weight.value, weight * x + 1
        ends = (lambda: (weight * x - target) ** 2, lambda: (weight - start + 1) ** 2)
        return [xpnet.grad(end, wrt=weight)() for end in ends]

    assert slopes(np.float32(3)) == [-6, 2]


def test_labels_out_of_range_are_named_as_the_cause():
    model = Plain([layers.Dense(3)])
    model.compile("sgd", "crossentropy", jit=False)
    with pytest.raises(DivergenceError, match=r"in the data.*labels from 0 to 2\.$"):
        model.fit(X, LABELS + 1, **QUIET)


class Phased(xpnet.Model):
    """It trains a second network, with another optimizer and metric, from the second epoch."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.late = mlp(1), mlp(1), False
        self.other = optimizers.SGD(0.1, gradient_accumulation_steps=2)

    def train_step(self, x):
        logs = {"loss": descend(self.optimizer, lambda: ops.mean(self.first(x) ** 2), self.first)}
        if self.late:
            descend(self.other, lambda: ops.mean(self.second(x) ** 2), self.second)
            self.rows[0].update_state(ops.ones_like(x[:, 0]))
            logs["rows"] = self.rows[0].result()
        return logs


class Phases(callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        if epoch == 1 or (epoch and not self.model.late):
            self.model.late = True


def phased():
    xpnet.seed(0)
    model = Phased()
    model.rows = [metrics.Sum(name="rows")]
    model.compile("sgd", jit=False)
    return model


def test_a_callback_may_bring_in_another_metric_and_optimizer():
    def replace(epoch, logs):
        if epoch == 0:
            model.rows = [metrics.Sum(name="rows")]

    model = phased()
    hooks = [Phases(), callbacks.LambdaCallback(on_epoch_end=replace)]
    assert model.fit(X, epochs=3, callbacks=hooks, **QUIET).history["rows"] == [70, 70]
    assert not model.other.pending  # Three steps, of which the last ends the accumulation.


@pytest.mark.parametrize("anew", [False, True])
def test_a_run_in_phases_resumes(tmp_path, anew):
    countdown = []

    def interrupt(batch, logs):
        if countdown and countdown.pop():
            raise KeyboardInterrupt

    def fit(model, **options):
        hooks = [Phases(), callbacks.LambdaCallback(on_train_batch_end=interrupt)]
        return model.fit(X, epochs=3, callbacks=hooks, **options, **QUIET).history

    expected, options = fit(whole := phased()), {"checkpoint": tmp_path, "checkpoint_every": 0}
    countdown += [True, *[False] * 7]
    with pytest.raises(KeyboardInterrupt):
        fit(model := phased(), **options)
    model = phased() if anew else model
    assert fit(model, **options) == expected
    assert all(map(np.array_equal, model.get_weights(), whole.get_weights()))


def test_a_step_can_call_the_compiled_loss():
    class Direct(xpnet.Sequential):
        def test_step(self, data):
            return {"loss": self.loss(data[1], self(data[0]))}

    model = Direct([layers.Dense(2)])
    assert model.loss is None
    model.compile("sgd", losses.MeanAbsoluteError(), jit=False)
    assert model.evaluate(X, Y)["loss"] == pytest.approx(abs(model.predict(X) - Y).mean())
    with pytest.raises(AttributeError, match="compute_loss"):
        model.compiled_loss(Y, Y)


def test_one_array_of_targets_goes_to_the_only_output_with_a_loss():
    hidden = layers.Dense(3)(x := xpnet.Input((4,)))
    model = xpnet.Model(x, [hidden, layers.Dense(2)(hidden)])
    model.compile("sgd", [None, "mse"], jit=False)
    assert model.evaluate(X, Y)["loss"] == pytest.approx(((model.predict(X)[1] - Y) ** 2).mean())


def test_a_model_without_call_is_told_what_it_lacks(tmp_path):
    model = gan(jit=False)
    with pytest.raises(TypeError, match="test_step"):
        model.fit(X, validation_split=0.2)
    with pytest.raises(ValueError, match="train_on_batch"):
        VAE().load_weights(tmp_path / "weights")


def test_divergence_restores_both_networks_and_names_the_cause():
    class Broken(GAN):
        def generator_loss(self, scores):
            return ops.mean(ops.log(scores - 100))

    model = gan(Broken)
    before = model.get_weights()
    with pytest.raises(DivergenceError, match=r"at step 1.*came from log"):
        model.fit(X, verbose=0)
    assert all(map(np.array_equal, before, model.get_weights()))


def test_evaluating_in_a_batch_hook_leaves_the_training_scores_alone():
    class Evaluating(callbacks.Callback):
        def on_batch_end(self, batch, logs):
            self.model.evaluate(X, -Y)

    found = []
    for hooks in ([], [Evaluating()]):
        xpnet.seed(0)
        model = Plain([layers.Dense(2)])
        model.compile("sgd", "mse", ["mae", metrics.R2Score()], jit=False)
        found.append(model.fit(X, Y, callbacks=hooks, verbose=0).history)
    assert found[0] == found[1]


def test_the_built_in_step_says_that_its_metrics_hold_nothing():
    model = mlp(2)
    model.compile("sgd", "mse", [error := metrics.MeanAbsoluteError()], jit=False)
    model.fit(X, Y, verbose=0)
    for result in (model.get_metrics_result, model.metrics[1].result):
        with pytest.raises(ValueError, match="Read the history"):
            result()
    with pytest.raises(ValueError, match="fit or evaluate"):
        error.result()
    error.update_state(Y, Y + 2)
    assert error.result() == pytest.approx(2)


def test_the_steps_can_be_called_by_hand():
    model = xpnet.Sequential([layers.Dense(3)])
    model.compile(optimizers.SGD(0.1), "crossentropy", ["accuracy"])
    twin = copy.deepcopy(model)
    xpnet.seed(3)
    logs = model.train_step((X, LABELS))
    xpnet.seed(3)
    assert logs == pytest.approx(twin.train_on_batch(X, LABELS, return_dict=True))
    model.reset_metrics()
    assert model.test_step((X, LABELS)) == pytest.approx(twin.evaluate(X, LABELS, return_dict=True))


# Stopping and going on


class Interrupt(callbacks.Callback):
    def __init__(self, hook=None, at=0):
        self.hook, self.left = hook, [at]

    def get_state(self):
        return {}

    def set_state(self, state):
        pass

    def count(self, hook):
        self.left[0] -= hook == self.hook
        if hook == self.hook and not self.left[0]:
            raise InterruptedError

    def on_train_batch_begin(self, batch, logs):
        self.count("train")

    def on_test_batch_begin(self, batch, logs):
        self.count("test")


OUTSIDE = xpnet.Variable(0.0, trainable=False)


class Judged(GAN):
    """It has a pooled metric, a Variable outside it, and a validation that draws numbers."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.auc = metrics.AUC()

    def test_step(self, real):
        fake = self.generator(xpnet.random.normal((real.shape[0], 3)))
        for x, label in ((real, 1.0), (fake, 0.0)):
            scores = ops.sigmoid(self.discriminator(x))
            self.auc.update_state(ops.ones_like(scores) * label, scores)
        return {"auc": self.auc.result()}

    def train_step(self, real):
        OUTSIDE.assign(OUTSIDE + 1)
        return super().train_step(real) | self.test_step(real) | {"outside": OUTSIDE}


@pytest.mark.parametrize(("hook", "at"), [("train", 3), ("train", 8), ("test", 2), ("test", 7)])
def test_a_run_resumes_exactly(tmp_path, backend, hook, at):
    def run(folder, *interrupt):
        xpnet.seed(0)
        OUTSIDE.move(backend.backend)
        OUTSIDE.assign(0)
        model = gan(Judged, jit=backend.jit)
        options = {"checkpoint": tmp_path / folder, "checkpoint_every": 0, "verbose": 0}
        history = model.fit(
            X, None, 16, 3, validation_data=X, callbacks=Interrupt(*interrupt), **options
        )
        return history.history, model.get_weights()

    history, weights = run("whole")
    with pytest.raises(InterruptedError):
        run("broken", hook, at)
    again, same = run("broken")
    assert again == history
    assert all(map(np.array_equal, weights, same))


@pytest.mark.parametrize("way", ["file", "pickle", "copy"])
def test_a_stored_gan_goes_on_exactly(tmp_path, way):
    model = gan(jit=False)
    model.fit(X, verbose=0)
    if way == "file":
        model.save(tmp_path / "gan.xpnet")
        twin = xpnet.load(tmp_path / "gan.xpnet", custom_objects=[GAN])
    else:
        twin = pickle.loads(pickle.dumps(model)) if way == "pickle" else copy.deepcopy(model)
    assert twin.fit(X, verbose=0).history == model.fit(X, verbose=0).history
    assert all(map(np.array_equal, twin.get_weights(), model.get_weights()))


def test_a_model_without_call_has_weights_to_count_show_and_save(tmp_path, capsys):
    model, other = gan(), gan()
    assert model.count_params() == (3 * 8 + 8 + 8 * 4 + 4) + (4 * 8 + 8 + 8 + 1)
    model.summary()
    assert "Total params: 117" in capsys.readouterr().out
    model.save_weights(tmp_path / "weights.xpnet")
    other.load_weights(tmp_path / "weights.xpnet")
    assert all(map(np.array_equal, other.get_weights(), model.get_weights()))


def test_distillation_leaves_the_teacher_alone():
    model = Distiller(mlp(3), mlp(3))
    model.compile(optimizers.Adam(0.05), metrics=["accuracy"])
    before = model.teacher.get_weights()
    model.fit(X, model.teacher.predict(X).argmax(1), epochs=40, verbose=0)
    assert all(map(np.array_equal, before, model.teacher.get_weights()))
    assert model.history.history["accuracy"][-1] > 0.9


# predict_step


class Both(xpnet.Sequential):
    def predict_step(self, x):
        return {"twice": 2 * self(x), "centred": [x - ops.mean(x, axis=0)]}


def test_predict_gives_what_predict_step_returns(backend):
    model = Both([xpnet.Input((4,)), layers.Dense(2)])
    kernel, bias = model.get_weights()
    centred = np.concatenate([part - part.mean(0) for part in np.split(X, [32, 64])])
    for given in (X, lambda: iter(np.split(X, [32, 64]))):
        found = model.predict(given)
        np.testing.assert_allclose(found["twice"], 2 * (X @ kernel + bias), atol=1e-5)
        np.testing.assert_allclose(found["centred"][0], centred, atol=1e-5)
    np.testing.assert_allclose(model.predict_on_batch(X)["centred"][0], X - X.mean(0), atol=1e-5)


def test_predict_step_must_keep_the_rows():
    model = mlp(2)
    model.predict_step = ops.mean
    with pytest.raises(ShapeError, match="a row for each"):
        model.predict(X)


# Hooks


def test_the_test_and_predict_hooks_run_as_in_keras(keras):
    seen = {}
    for k in (xpnet, keras):
        events = seen[k] = []

        def hook(name, events=events):
            def note(self, *args, logs=None):
                *batch, logs = args if logs is None else (*args, logs)
                outputs = (logs or {}).get("outputs")
                value = (logs or {}).get("loss", 0) if outputs is None else len(outputs)
                events.append((name, *batch, round(float(value), 3)))
                if name == "on_predict_batch_end" and batch == [1]:
                    self.model.stop_predicting = True

            return note

        names = [n for n in dir(callbacks.Callback) if n.startswith(("on_test", "on_predict"))]
        spy = type("Spy", (k.callbacks.Callback,), {name: hook(name) for name in names})()
        model = k.Sequential([k.Input((4,)), k.layers.Dense(2, kernel_initializer="ones")])
        model.compile(k.optimizers.SGD(0.0), "mse")
        options = {"callbacks": [spy], "verbose": 0}
        model.fit(X, Y, 30, 3, validation_data=(X, Y), validation_freq=2, **options)
        model.evaluate(X, Y, **options)
        assert len(model.predict(X, 20, **options)) == 40
    assert seen[xpnet] == seen[keras]


def test_a_loss_of_none_leaves_an_output_untrained():
    x = xpnet.Input((4,))
    model = xpnet.Model(x, [layers.Dense(2, name="a")(x), layers.Dense(1, name="b")(x)])
    model.compile("sgd", [losses.MeanSquaredError(), None], jit=False)
    expected = np.mean((model.predict(X)[0] - Y) ** 2)
    assert model.evaluate(X, {"a": Y})["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_metric_may_keep_its_own_attribute_named_variables():
    class Chosen(xpnet.metrics.Metric):
        def __init__(self):
            super().__init__()
            self.variables = [1]

        def call(self, y_true, y_pred):
            return y_true[:, self.variables[0]]

    class Own(xpnet.Sequential):
        def test_step(self, data):
            return super().test_step(data)

    model, y = Own([xpnet.layers.Dense(2)]), np.float32([[1, 2], [3, 8]])
    model.compile("sgd", "mse", [Chosen()])
    assert model.evaluate(y, y)["chosen"] == 5
