"""What a user's loss or metric gets, and what it may return."""

import numpy as np
import pytest
from sklearn import metrics as sk

import xpnet
from nets import compiled, echo
from xpnet import layers, losses, metrics, ops
from xpnet.errors import DataError, ShapeError
from xpnet.optimizers import SGD

RNG = np.random.default_rng(0)
P, T = RNG.random((2, 11, 2), "float32")
LABELS = np.arange(11) % 2
CHOSEN = P[np.arange(11), LABELS].mean()


@pytest.mark.parametrize(
    ("y", "units", "shape", "dtype"),
    [
        (T[:, :1].astype("float64"), 2, (1,), "float32"),
        (T[:, 0], 2, (), "float32"),
        (T, 1, (2,), "float32"),
        (T[:, 0], 1, (1,), "float32"),
        (LABELS[:, None], 2, (1,), "int32"),
        (LABELS[:, None] * 2**40, 2, (1,), "int64"),
        (np.uint8(LABELS * 255), 2, (), "int32"),
        (np.zeros((11, 3, 4), bool), 2, (3, 4), "int32"),
        (np.array(["a", "b"])[LABELS], 2, (), "int32"),
    ],
)
def test_targets_arrive_as_they_were_given(y, units, shape, dtype):
    seen = []

    def loss(y_true, y_pred):
        seen.append((y_true.shape, y_true.dtype.name))
        return y_pred

    model = xpnet.Sequential([layers.Dense(units)])
    model.compile("sgd", loss, jit=False)
    model.fit(P, y, batch_size=9, validation_split=0.2, verbose=0)
    assert {(s[1:], d) for s, d in seen if s[0] < 12} == {(shape, dtype)}


@pytest.mark.parametrize("batch_size", [None, 1, 4, 11])
def test_the_mean_of_each_batch_gives_the_mean_of_all_rows(backend, batch_size):
    def error(y_true, y_pred):
        return ops.mean(ops.square(y_true - y_pred))

    model = echo(backend, 2, loss=error, metrics=[error], optimizer=SGD(0.0))
    expected = pytest.approx([sk.mean_squared_error(T, P)] * 2)
    assert list(model.evaluate(P, T, batch_size=batch_size)) == expected
    history = model.fit(P, T, batch_size=batch_size or 32).history
    assert history["loss"] + history["error"] == expected


def test_the_mean_has_the_gradient_of_the_rows_also_in_a_short_batch(backend):
    kinds = "mse", lambda y, p: ops.mean(ops.square(y - p))
    models = [echo(backend, 2, loss=loss, optimizer=SGD(0.3)) for loss in kinds]
    for model in models:
        model.fit(P, T, batch_size=4, shuffle=False)
    np.testing.assert_allclose(*(model.get_weights()[0] for model in models), rtol=1e-5)


def test_weights_only_scale_a_mean_and_a_warning_says_so(backend):
    model = echo(backend, 2, loss=lambda y, p: ops.mean(abs(y - p)))
    with pytest.warns(UserWarning, match="whole batch"):
        (found,) = model.evaluate(P, T, sample_weight=LABELS)
    assert found == pytest.approx(sk.mean_absolute_error(T, P) * LABELS.mean())


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: ops.sum(ops.one_hot(y, 2) * p, axis=-1),
        lambda y, p: ops.sum(ops.one_hot(y[:, 0], 2) * p, axis=-1),
        lambda y, p: ops.sum(ops.one_hot(y[..., 0], 2) * p, axis=-1),
        lambda y, p: p[xpnet.array_namespace(p).arange(p.shape[0]), y],
        lambda y, p: y * p[:, 1:] + (1 - y) * p[:, :1],
        lambda y, p: y * p[:, 1] + (1 - y) * p[:, 0],
    ],
)
@pytest.mark.parametrize("others", [[], ["accuracy"]])
def test_code_for_either_shape_of_labels_takes_a_column_of_them(backend, loss, others):
    model = echo(backend, 2, loss=loss, metrics=others)
    assert model.evaluate(P, LABELS[:, None])[0] == pytest.approx(CHOSEN)
    assert losses.get(loss)(LABELS[:, None], P) == pytest.approx(CHOSEN)


def test_code_that_reads_the_two_shapes_differently_is_refused(backend):
    def loss(y_true, y_pred):
        return (ops.one_hot(y_true, 2) if y_true.ndim == 1 else y_true) * y_pred

    with pytest.raises(ShapeError, match=r"reshape\(y_true, \(-1, 1\)\) or .*\(-1,\)"):
        echo(backend, 2, loss=loss).evaluate(P, LABELS[:, None])


@pytest.mark.parametrize(
    "loss", [lambda y, p: y - p[:, 0], lambda y, p: ops.mean(y[:, 0] * p[:, :1])]
)
def test_rows_are_not_silently_paired_with_all_others(backend, loss):
    for model in (echo(backend, 1, loss=loss), echo(backend, 1, loss="mse", metrics=[loss])):
        with pytest.raises(ShapeError, match=r"\(n,\) and \(n, 1\)"):
            model.evaluate(P[:, :1], T[:, :1])


def test_pairs_may_be_compared_on_purpose(backend):
    def cox(y_true, y_pred):
        time, risk = y_true[:, 0], y_pred[:, 0]
        at_risk = ops.cast(time >= time[:, None], "float32")
        return y_true[:, 1] * (ops.log(ops.sum(at_risk * ops.exp(risk), axis=1)) - risk)

    terms = [
        e * (np.log(np.exp(P[T[:, 0] >= t, 0]).sum()) - r)
        for (t, e), r in zip(T, P[:, 0], strict=True)
    ]
    assert echo(backend, 1, loss=cox).evaluate(P[:, :1], T)[0] == pytest.approx(np.mean(terms))
    model = echo(backend, 1, loss=lambda y, p: abs(y - p[:, 0][None, :]))
    assert model.evaluate(P[:, :1], T[:, :1])[0] == pytest.approx(abs(T[:, :1] - P[:, 0]).mean())


def test_an_error_says_what_the_code_was_given(backend):
    with pytest.raises(ShapeError, match=r"'lambda', given y_true float32\[\d+, 3\] and y_pred"):
        echo(backend, 2, loss=lambda y, p: y - p).evaluate(P, np.ones((11, 3)))


def test_what_needs_labels_says_so(backend):
    loss = lambda y, p: abs(y - p)  # noqa: E731
    with pytest.raises(ShapeError, match="'mae' cannot compare"):
        echo(backend, 2, loss=loss, metrics=["mae"]).evaluate(P, T[:, :1])
    with pytest.raises(DataError, match="class_weight"):
        echo(backend, 2, loss=loss).fit(P, T[:, :1], class_weight={0: 2})


@pytest.mark.parametrize("reduction", ["sum", "mean_with_sample_weight", None])
def test_a_step_takes_the_reduction(backend, reduction):
    model = echo(backend, 2, loss=losses.MeanAbsoluteError(reduction))
    total = abs(T - P).mean(axis=1) @ T[:, 0]
    divisor = {"sum": 1, "mean_with_sample_weight": T[:, 0].sum(), None: 11}[reduction]
    assert model.train_on_batch(P, T, T[:, 0]) == pytest.approx(total / divisor, rel=1e-5)


@pytest.mark.parametrize("mark", [-1, 255])
def test_an_ignored_label_is_left_out(backend, mark):
    y, kept = np.where(np.arange(11) < 3, mark, LABELS), slice(3, None)
    loss = losses.SparseCategoricalCrossentropy(ignore_class=mark)
    stack = [xpnet.Input((2,)), layers.Dense(2, kernel_initializer=lambda shape: np.eye(2))]
    model = compiled(backend, stack, loss, metrics=[metrics.MeanIoU(2, ignore_class=mark)])
    expected = [
        sk.log_loss(y[kept], ops.softmax(P[kept])),
        sk.jaccard_score(y[kept], P[kept].argmax(axis=1), average="macro"),
    ]
    assert list(model.evaluate(P, y)) == pytest.approx(expected, rel=1e-5)
    model.fit(P, y, class_weight={0: 2}, validation_split=0.3)
    with pytest.raises(ValueError, match="'f1' cannot"):
        echo(backend, 2, loss=loss, metrics=["f1"]).evaluate(P, y)


@pytest.mark.parametrize("prepare", [lambda f: f, xpnet.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "ending",
    [lambda p: p[:, :1], lambda p: ops.clip(ops.sigmoid(ops.log(p / (1 - p))), 0, 1)[:, :1]],
)
def test_probabilities_from_elsewhere_take_noisy_labels(prepare, ending):
    y, p = LABELS[:, None] + np.float32(0.05), P[:, :1]
    found = prepare(lambda y, p: losses.BinaryCrossentropy()(y, ending(p)))(y, P)
    assert found == pytest.approx(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), rel=1e-5)


def test_logits_from_elsewhere_do_not_pass_for_probabilities():
    with pytest.raises(DataError, match="from_logits=True"):
        losses.binary_crossentropy(T, P - 0.5)
    assert np.isnan(xpnet.jit(losses.BinaryCrossentropy())(T, P - 0.5))


def test_a_checkpoint_knows_labels_in_the_form_that_the_first_release_kept(tmp_path):
    def loss(y_true, y_pred):
        return -ops.sum(ops.one_hot(ops.reshape(y_true, (-1,)), 3) * ops.log_softmax(y_pred), -1)

    def train(y, epochs, folder):
        xpnet.seed(0)
        model = xpnet.Sequential([layers.Dense(3)])
        model.compile("adam", loss, jit=False)
        return model.fit(x, y, epochs=epochs, checkpoint=tmp_path / folder, verbose=0).history

    x, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 3
    train(y.astype("int32"), 1, "resumed")
    assert train(y[:, None], 2, "resumed") == train(y[:, None], 2, "unbroken")
