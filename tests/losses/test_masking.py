"""Masked logits and weights of 0 act as if the class or the row were not there."""

import numpy as np
import pytest

import xpnet
from nets import compiled
from numerics import require, sample
from xpnet import layers, losses, metrics, ops
from xpnet.optimizers import SGD

# Dice and Tversky take probabilities, and pool the rows of a batch.
KINDS = [k for k in dict.fromkeys(losses.NAMED.values()) if not issubclass(k, losses.Tversky)]
FOR_CLASSES = [kind for kind in KINDS if kind.takes_indices]
MASKS = [-np.inf, np.finfo("float32").min]
LOGITS, LABELS = sample((4, 3)), np.int32([0, 2, 1, 2])
SOFT = np.float32([[0.7, 0.3, 0], [0.1, 0.2, 0.7], [0, 1, 0], [0.2, 0.2, 0.6]])


def variants(kind):
    """Yield the loss with each setting that changes its formula."""
    if not issubclass(kind, losses.Crossentropy):
        yield kind()
        return
    yield kind(from_logits=True)
    yield kind(from_logits=True, label_smoothing=0.2)
    if issubclass(kind, losses.FocalCrossentropy):
        yield kind(from_logits=True, gamma=0.5)


def with_column(values, fill):
    return np.c_[values, np.full(len(values), fill)].astype("float32")


def run(backend, function, *arrays):
    """Return the value and the gradient by the first array, which must match the eager value."""
    given = list(map(backend.asarray, arrays))
    value, slope = backend.prepare(xpnet.value_and_grad(function))(*given)
    with backend.backend.scope():
        assert float(function(*given)) == pytest.approx(float(value), rel=1e-5)
    return float(value), backend.to_numpy(slope)


@pytest.mark.parametrize("kind", FOR_CLASSES)
def test_a_masked_class_is_as_good_as_absent(backend, kind):
    for loss in variants(kind):
        # A mean over units still counts the masked one.
        per_unit = loss.expects(3, None) != "distributions"
        targets = [(LABELS, LABELS)]
        if isinstance(loss, losses.Crossentropy):
            targets.append((SOFT, with_column(SOFT, 0)))
        for y, wider in targets:
            function = lambda z, y, loss=loss: loss(y, z)  # noqa: E731
            value, slope = run(backend, function, LOGITS, y)
            for mask in MASKS:
                found = run(backend, function, with_column(LOGITS, mask), wider)
                scale = 0.75 if per_unit else 1
                assert found[0] == pytest.approx(value * scale, rel=1e-5)
                np.testing.assert_allclose(found[1], with_column(slope, 0) * scale, atol=1e-6)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("kind", [k for k in KINDS if issubclass(k, losses.Crossentropy)])
def test_a_target_on_a_masked_class_has_a_huge_loss_and_a_finite_gradient(backend, kind, mask):
    loss = kind(from_logits=True)
    value, slope = run(backend, lambda z, y: loss(y, z), np.float32([[1, mask]]), np.int32([1]))
    assert value > 1e36
    assert slope[0, 0] > 0 > slope[0, 1] > -2


@pytest.mark.parametrize(
    "kind", [losses.Crossentropy, losses.KLDivergence, losses.FocalCrossentropy]
)
def test_a_masked_class_is_also_absent_from_a_teachers_gradient(backend, kind):
    def loss(teacher, student):
        return kind(from_logits=True)(ops.softmax(teacher), student)

    _, slope = run(backend, loss, SOFT, LOGITS)
    _, found = run(backend, loss, with_column(SOFT, -np.inf), with_column(LOGITS, -np.inf))
    np.testing.assert_allclose(found, with_column(slope, 0), atol=1e-6)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("ending", ["linear", "softmax", "log_softmax"])
def test_a_model_that_masks_and_then_scales_its_logits_trains_as_torch_does(backend, ending, mask):
    class Masked(xpnet.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight((), "ones")

        def call(self, z):
            xp = xpnet.array_namespace(z)
            return xp.concat([z, z[:, :1] + float(mask)], axis=1) * self.gain.value

    torch = require("torch")
    stack = [xpnet.Input((3,)), layers.Dense(3), Masked(), layers.Activation(ending)]
    scores = ["accuracy", "auc", "f1", metrics.TopKCategoricalAccuracy(2)]
    model = compiled(backend, stack, losses.Crossentropy(label_smoothing=0.1), SGD(1), scores)
    kernel, bias, gain = weights = [
        torch.tensor(w, requires_grad=True) for w in model.get_weights()
    ]
    z = (torch.tensor(LOGITS) @ kernel + bias) * gain
    loss = torch.nn.functional.cross_entropy(z, torch.tensor(LABELS).long(), label_smoothing=0.1)
    loss.backward()
    p, oracle = z.softmax(1).detach().numpy(), require("sklearn.metrics")
    assert model.train_on_batch(LOGITS, LABELS) == pytest.approx(
        [
            loss.item(),
            oracle.accuracy_score(LABELS, p.argmax(1)),
            oracle.roc_auc_score(LABELS, p, multi_class="ovr"),
            oracle.f1_score(LABELS, p.argmax(1), average="macro"),
            oracle.top_k_accuracy_score(LABELS, p, k=2),
        ]
    )
    for ours, theirs in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(ours, (theirs - theirs.grad).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "masked"), [(ops.softmax, 0), (ops.log_softmax, -np.inf), (ops.logsumexp, -np.inf)]
)
def test_a_wholly_masked_row_spoils_no_other(backend, function, masked):
    torch, z = require("torch"), np.float32([[1, -np.inf, 3], [-np.inf] * 3])
    found = backend.prepare(lambda z: function(z, -1))(backend.float32(z))
    assert (backend.to_numpy(found)[1] == masked).all()
    kept = torch.tensor([1.0, 3.0], requires_grad=True)
    expected = getattr(torch, function.__name__)(kept, 0).reshape(-1)[0]
    expected.backward()

    def first(z):
        return xpnet.array_namespace(z).reshape(function(z, -1), (-1,))[0]

    value, slope = run(backend, first, z)
    assert value == pytest.approx(expected.item())
    np.testing.assert_allclose(slope, [np.insert(kept.grad.numpy(), 1, 0), [0] * 3], atol=1e-6)
    _, by_gain = run(backend, lambda gain, z: first(gain * z), np.ones((), "float32"), z)
    assert by_gain == pytest.approx((kept.grad @ kept).item(), rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_of_weight_zero_may_hold_anything(backend, kind):
    loss = next(variants(kind))
    y, z = LABELS if kind.takes_indices else SOFT, abs(LOGITS)
    value, slope = run(backend, lambda z, y: loss(y, z), z, y)
    spoiled = np.r_[z, np.float32([[np.nan] * 3, [-np.inf] * 3, [np.inf, 0, 1], [3e38] * 3])]
    unknown = np.full_like(y, -1 if kind.takes_indices else np.nan)
    weights = np.float32([2] * 4 + [0] * 4)
    found = run(backend, lambda z, y, w: loss(y, z, w), spoiled, np.r_[y, unknown], weights)
    assert found[0] == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(found[1], np.r_[slope, 0 * slope], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["accuracy", "f1", "auc", "mae", "rmse", "r2"])
def test_metrics_leave_out_rows_of_weight_zero(backend, name):
    metric, p = metrics.get(name), ops.softmax(LOGITS)
    y = LABELS if metric.takes_indices else SOFT
    spoiled = np.r_[y, np.full_like(y, -1)], backend.float32(np.r_[p, p * np.nan])
    weights = np.repeat([1, 0], 4)
    assert float(metric(*spoiled, weights)) == pytest.approx(float(metric(y, p)))
    metric.update_state(*spoiled, np.zeros(8))
    metric.update_state(*spoiled, weights)
    assert metric.result() == pytest.approx(float(metric(y, p)))


class Logarithm(xpnet.Layer):
    def call(self, x):
        return xpnet.array_namespace(x).log(x)


LARGE = {"kernel_initializer": xpnet.initializers.Constant(2)}


def log_error(y_true, y_pred):
    return (xpnet.array_namespace(y_pred).log(y_true) - y_pred) ** 2


@pytest.mark.parametrize("pixels", [(), (2, 2)], ids=["rows", "pixels"])
@pytest.mark.parametrize(
    ("stack", "loss", "x", "y"),
    [
        (lambda: [layers.Dense(1)], log_error, 1, 0),
        (lambda: [layers.Dense(1, "exponential", kernel_initializer="ones")], "poisson", 500, 1),
        (lambda: [Logarithm(), layers.Dense(2, "tanh"), layers.Dense(1)], "mse", -1, 1),
        (lambda: [layers.Dense(4, "relu", **LARGE), layers.Dense(1)], "mse", 3e38, 1),
        (lambda: [layers.Dense(4, "exponential", **LARGE), layers.Dense(1)], "mae", 99, 1),
        (
            lambda: [
                layers.Lambda(lambda x: x * x),
                layers.Dense(4, "gelu"),
                layers.LayerNormalization(),
                layers.Dense(1),
            ],
            "mse",
            1e20,
            1,
        ),
    ],
    ids=["target", "output", "hidden", "largest input", "exponential", "square"],
)
def test_a_step_ignores_what_has_no_weight_and_no_finite_loss(backend, stack, loss, x, y, pixels):
    weights = (np.arange(5 * np.prod(pixels, dtype=int)) % 3).reshape(5, *pixels)
    unused, clean = weights[..., None] == 0, abs(sample((5, *pixels, 1))) + 0.5
    results = []
    for data in ((clean, clean), (np.where(unused, x, clean), np.where(unused, y, clean))):
        xpnet.seed(0)
        model = xpnet.Sequential([xpnet.Input(clean.shape[1:]), *stack()])
        model.compile(SGD(0.01), loss, weighted_metrics=["mae", "r2"], jit=backend.jit)
        history = model.fit(*data, sample_weight=weights, verbose=0).history
        scores = model.evaluate(*data, sample_weight=weights)
        results.append(np.concatenate([*history.values(), scores, *model.get_weights()], None))
    np.testing.assert_allclose(*results, rtol=1e-5, equal_nan=False)


def test_an_output_with_a_loss_weight_of_zero_is_left_out(backend):
    x = xpnet.Input((1,))
    y = layers.Dense(1, kernel_initializer="zeros")(x)
    model = xpnet.Model(x, {"used": y, "unused": y})
    model.compile(SGD(0.25), log_error, loss_weights={"unused": 0}, jit=backend.jit)
    scores = model.train_on_batch([1.0], {"used": [np.e], "unused": [0.0]})
    assert scores == pytest.approx((1, 1, np.inf))
    assert np.concatenate(model.get_weights(), None) == pytest.approx([0.5, 0.5])


def test_a_weight_of_zero_keeps_its_own_gradient(backend):
    loss, weights = losses.MeanSquaredError(), np.zeros(2, "float32")
    _, slope = run(backend, lambda w, z: loss([0, 0], z, w), weights, np.float32([2, 4]))
    assert slope == pytest.approx([2, 8])


def test_a_convolution_ignores_an_image_that_overflows_and_has_no_weight(backend):
    x, found = sample((4, 6, 6, 1)), []
    for last in (x[3:], np.full_like(x[3:], 3e38)):
        xpnet.seed(0)
        stack = [layers.Conv2D(2, 3, **LARGE), layers.MaxPooling2D(), layers.Conv2D(3, 2)]
        model = xpnet.Sequential([xpnet.Input((6, 6, 1)), *stack, layers.Flatten()])
        model.compile(SGD(0.1), "crossentropy", ["accuracy"], jit=backend.jit)
        model.train_on_batch(np.r_[x[:3], last], LABELS, sample_weight=[1, 2, 1, 0])
        found.append(np.concatenate(model.get_weights(), None))
    np.testing.assert_allclose(*found, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("scaling", ["own layer", "Multiply"])
@pytest.mark.parametrize(
    "loss", ["hinge", "squared_hinge", "categorical_hinge", "crossentropy", "focal", "mse"]
)
def test_a_learned_scale_after_a_mask_trains_as_after_a_low_logit(backend, loss, scaling):
    class Temperature(xpnet.Layer):
        def build(self, input_shape):
            self.t = self.add_weight((), "ones")

        def call(self, z):
            return z / self.t.value

    found = []
    for mask in np.float32([[0, 0, 0, -1e4], [0, 0, 0, -np.inf]]):
        xpnet.seed(0)
        x = xpnet.Input((3,))
        z = layers.Lambda(lambda z, mask=mask: z + mask)(layers.Dense(4)(x))
        gate = layers.Dense(4, "softplus")(x)
        z = layers.Multiply()([z, gate]) if scaling == "Multiply" else Temperature()(z)
        model = xpnet.Model(x, layers.Activation("sigmoid")(z) if loss == "mse" else z)
        model.compile(SGD(0.1), loss, jit=backend.jit)
        model.train_on_batch(LOGITS, np.eye(4)[LABELS])
        found.append(np.concatenate(model.get_weights(), None))
    np.testing.assert_allclose(*found, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize(
    ("units", "unknown", "classes"),
    [(1, "?", "ab"), (2, "?", "ab"), (2, None, "ab"), (3, "c", "abc")],
)
def test_a_name_without_weight_is_a_class_only_if_it_has_a_unit(units, unknown, classes):
    model = xpnet.Sequential([xpnet.Input((3,)), layers.Dense(units)])
    model.compile("sgd", "crossentropy", jit=False)
    model.fit(LOGITS, ["a", "b", unknown, "a"], sample_weight=[1, 1, 0, 1], verbose=0)
    assert list(model.classes) == list(classes)
