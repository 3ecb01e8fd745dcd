import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, compiled, echo
from numerics import require, sample
from xpnet import layers, losses
from xpnet.data import split_rows
from xpnet.optimizers import SGD

ROW_LOSSES, LABELS = np.array([0.2, 0.4, 1.5]), np.array([0, 0, 1])
RIGHT = -np.log(np.expm1(ROW_LOSSES))  # The true class's lead that gives each loss.
LOGIT = np.where(LABELS, RIGHT, -RIGHT)


@pytest.mark.parametrize("units", [1, 2])
@pytest.mark.parametrize(
    ("y", "classes", "weights"),
    [
        (LABELS, None, {0: 1, 1: 4}),
        (["no", "no", "yes"], None, {"yes": 4}),
        (["no", "no", "yes"], ["no", "yes"], {1: 4}),
        ([1, 1, 0], [1, 0], {0: 4}),
    ],
)
def test_class_weights_multiply_rows_and_the_mean_is_over_rows(backend, units, y, classes, weights):
    model = echo(backend, units, optimizer=SGD(0), classes=classes)
    x = np.c_[0 * LOGIT, LOGIT][:, -units:]
    found = [
        *model.fit(x, y, class_weight=weights, batch_size=1, verbose=0).history["loss"],
        model.train_on_batch(x, y, class_weight=weights),
        *model.evaluate(x, y, class_weight=weights),
        *model.evaluate(x, y, sample_weight=[1, 1, 4]),
    ]
    assert found == pytest.approx([2.2] * 4)


def test_a_loss_called_directly_divides_by_rows_too(backend):
    loss = losses.Crossentropy(True)(LABELS, backend.float32(LOGIT), [1, 1, 4])
    assert float(loss) == pytest.approx(2.2)


@pytest.mark.parametrize("shape", [(6,), (6, 2, 4)], ids=["rows", "pixels"])
@pytest.mark.parametrize("hot", [False, True])
def test_a_weighted_step_matches_torch(backend, shape, hot):
    torch, x = require("torch"), sample((*shape, 4))
    y, each = sample((*shape, 3)).argmax(-1), np.arange(6) / 2
    model = compiled(backend, [xpnet.Input(x.shape[1:]), layers.Dense(3)], optimizer=SGD(1.0))
    kernel, bias = (torch.tensor(w, requires_grad=True) for w in model.get_weights())
    rows = torch.nn.functional.cross_entropy(
        (torch.tensor(x) @ kernel + bias).movedim(-1, 1),
        torch.tensor(y),
        torch.tensor([0.5, 1, 3]),
        reduction="none",
    )
    expected = (rows.reshape(6, -1) * torch.tensor(each)[:, None]).mean()
    expected.backward()
    found = model.train_on_batch(x, np.eye(3)[y] if hot else y, each, {0: 0.5, 2: 3})
    assert found == pytest.approx(expected.item(), rel=1e-5)
    for ours, theirs in zip(model.get_weights(), (kernel, bias), strict=True):
        np.testing.assert_allclose(ours, (theirs - theirs.grad).detach(), atol=1e-5)


def test_a_split_shares_out_sample_weights_and_balances_the_training_rows_alone(backend):
    x, y, weights = sample((20, 1)), np.arange(20) % 4 == 0, np.arange(20.0)
    y[16:] = True
    rows = np.logaddexp(0, np.where(y, -x[:, 0], x[:, 0])) * weights
    balance = require("sklearn.utils").compute_class_weight(
        "balanced", classes=np.unique(y), y=y[:15], sample_weight=weights[:15]
    )[y[:15].astype(int)]
    options = {"validation_split": 0.25, "split": "tail", "class_weight": "balanced"}
    model = echo(backend, 1, optimizer=SGD(0))
    history = model.fit(x, y, sample_weight=weights, verbose=0, **options).history
    assert history["loss"] == pytest.approx([np.mean(rows[:15] * balance)])
    assert history["val_loss"] == pytest.approx([rows[15:].mean()])


@pytest.mark.parametrize("shape", [(12,), (12, 2, 3)], ids=["rows", "pixels"])
def test_balancing_counts_a_weight_as_so_many_repeats(backend, shape):
    x, y, counts = sample((*shape, 4)), sample((*shape, 3)).argmax(-1), np.arange(12) % 4
    y[counts == 0] = 3  # A class that has no weight takes no share.
    model = compiled(backend, [xpnet.Input(x.shape[1:]), layers.Rescaling(1)])
    each = (np.log(np.exp(x).sum(-1)) - np.take_along_axis(x, y[..., None], -1)[..., 0]).repeat(
        counts, axis=0
    )
    balance = require("sklearn.utils").compute_sample_weight(
        "balanced", y.repeat(counts, 0).ravel()
    )
    found = model.evaluate(x, y, sample_weight=counts, class_weight="balanced")
    assert found[0] == pytest.approx(each.ravel() @ balance / y.size, rel=1e-5)


def test_scaling_can_be_fitted_on_the_rows_that_a_split_trains_on(backend):
    x, y = blobs()
    kept, held = split_rows(90, 0.2, strata=y)
    model = echo(backend, 4, optimizer=SGD(0))
    history = model.fit(x, y, epochs=2, validation_split=0.2, verbose=0).history
    assert history["loss"] == pytest.approx([model.evaluate(x[kept], y[kept])[0]] * 2)
    assert history["val_loss"] == pytest.approx([model.evaluate(x[held], y[held])[0]] * 2)


def test_a_one_shot_generator_is_refused_for_training_and_validation(backend):
    model, pair = echo(backend, 1), ([1, 2], [0, 1])
    with pytest.raises(ValueError, match="array"):
        model.fit((pair for _ in "ab"), epochs=3)
    with pytest.raises(ValueError, match="validation_data must be"):
        model.fit(*pair, epochs=3, validation_data=(pair for _ in "ab"))
    assert model.optimizer.iterations == 0


def test_each_output_has_weights_of_its_own(backend):
    x = xpnet.Input((1,))
    model = xpnet.Model(x, {"z": layers.Rescaling(1)(x), "a": layers.Rescaling(0)(x)})
    model.compile("sgd", {"z": "crossentropy", "a": "mae"}, jit=backend.jit)
    y = {"z": LABELS, "a": [3, 6, 9]}

    def scores(**weights):
        return model.evaluate(LOGIT, y, **weights)[1:]

    assert scores(sample_weight=[1, 1, 4]) == pytest.approx((2.2, 15))
    assert scores(sample_weight={"a": [1, 0, 0]}) == pytest.approx((0.7, 1))
    assert scores(sample_weight=[[1, 1, 4], None]) == pytest.approx((2.2, 6))
    assert scores(class_weight={"z": {1: 4}}) == pytest.approx((2.2, 6))
    for weights in ({1: 4}, {"b": {1: 4}}, {"a": {1: 4}}):
        with pytest.raises(ValueError, match="class_weight"):
            scores(class_weight=weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {2: 1}}, r"key 2.*\['ant', 'bee'\]"),
        ({"class_weight": {"bees": 1}}, "Did you mean 'bee'"),
        ({"class_weight": {"bee": 1, 1: 2}}, "same class"),
        ({"class_weight": {"bee": -1}}, "at least 0"),
        ({"class_weight": [1, 4]}, "a dict"),
        ({"sample_weight": [1, 2]}, r"shape \(2,\).*\(3,\)"),
        ({"sample_weight": np.ones((3, 2))}, r"shape \(3, 2\)"),
        ({"sample_weight": [1, -2, 1]}, "-2 at row 1"),
        ({"sample_weight": [1, np.nan, 1]}, "nan at row 1"),
        ({"validation_data": (np.eye(2), [0, 1], [1])}, "validation sample_weight"),
    ],
)
def test_bad_weights_are_refused_before_any_change(backend, options, message):
    model = echo(backend, 2)
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        model.fit(np.ones((3, 2)), ["ant", "ant", "bee"], **options)
    assert_same_weights(before, model.get_weights())
    assert model.classes is None


def test_rows_with_several_labels_have_no_class_to_weigh(backend):
    with pytest.raises(ValueError, match="pos_weight"):
        echo(backend, 2, "sigmoid").fit(np.eye(2), [[1, 1], [0, 1]], class_weight={1: 2})


@pytest.mark.parametrize("placeholder", [np.nan, -1, 255])
@pytest.mark.parametrize("hot", [False, True])
def test_a_target_without_weight_may_be_a_placeholder(backend, placeholder, hot):
    x, y = sample((3, 2, 2, 3)), sample((3, 2, 2, 3)).argmin(-1)
    weights = np.arange(12).reshape(y.shape) % 2 * np.array([1, 1, 0])[:, None, None]
    each = np.log(np.exp(x).sum(-1)) - np.take_along_axis(x, y[..., None], -1)[..., 0]
    y = np.eye(3)[y] if hot else y.astype(float)
    y[weights == 0] = placeholder
    model = compiled(backend, [xpnet.Input(x.shape[1:]), layers.Rescaling(1)])
    rows = [(x[[i]], y[[i]], weights[[i]]) for i in range(3)]
    found = [*model.evaluate(x, y, sample_weight=weights), *model.evaluate(rows)]
    assert found == pytest.approx([(each * weights).mean()] * 2)
    with pytest.raises(ValueError, match="row 1"):  # Its placeholders count.
        model.evaluate(x, y, sample_weight=weights + np.array([0, 1, 0])[:, None, None])
    model.compile("sgd", "crossentropy", ["accuracy"])
    with pytest.raises(ValueError, match="weighted_metrics"):
        model.fit(x, y, sample_weight=weights)
