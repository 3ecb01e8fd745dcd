"""Losses and metrics of padded sequences are those of the steps that count, however batched."""

import numpy as np
import pytest

import xpnet
from xpnet import layers, losses, metrics, ops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RNG = np.random.default_rng(0)
KEPT = np.arange(4) < np.array([[1], [4], [0], [0], [3], [2], [4]])
IDS, TAGS = RNG.integers(1, 6, (7, 4)) * KEPT, RNG.integers(0, 2, (7, 4))
WEIGHTS = RNG.uniform(0.5, 2, (7, 4)).astype("float32")


class OwnLoss(xpnet.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, sample_weight)


class Count(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.total = self.add_variable()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign(self.total.value + ops.sum(sample_weight))

    def result(self):
        return self.total.value


def tagger(kind=xpnet.Sequential):
    table = np.random.default_rng(1).normal(size=(6, 3))
    embed = layers.Embedding(6, 3, mask_zero=True, weights=table)
    dense = layers.Dense(1, "sigmoid", kernel_initializer="ones", kernel_regularizer="l2")
    return kind([xpnet.Input((None,), dtype="int32"), embed, dense])


def entropies(model):
    p = model.get_weights()[0][IDS].sum(-1)
    p = 1 / (1 + np.exp(-p))
    return p, -np.log(np.where(TAGS, p, 1 - p))


@pytest.mark.parametrize("kind", [xpnet.Sequential, OwnLoss])
@pytest.mark.parametrize("weights", [None, WEIGHTS[:, 0], WEIGHTS], ids=["", "rows", "steps"])
def test_scores_pool_the_steps_of_all_batches(kind, weights):
    model = tagger(kind)
    scores = {"metrics": ["accuracy", "precision"], "weighted_metrics": ["mae"]}
    model.compile(xpnet.optimizers.SGD(0.0), "binary_crossentropy", jit=False, **scores)
    (p, each), w = entropies(model), np.ones((7, 1)) if weights is None else weights.reshape(7, -1)
    wanted = {
        "loss": (w * each)[KEPT].mean() + 0.03,
        "accuracy": ((p > 0.5) == TAGS)[KEPT].mean(),
        "precision": TAGS[KEPT & (p > 0.5)].mean(),
        "mae": (w * abs(p - TAGS))[KEPT].sum() / (w * KEPT).sum(),
    }
    for size in (2, 7):
        found = model.evaluate(IDS, TAGS, size, 0, sample_weight=weights, return_dict=True)
        assert found == pytest.approx(wanted, rel=1e-5)
    history = model.fit(IDS, TAGS, 2, sample_weight=weights, verbose=0).history
    assert {name: logged for name, (logged,) in history.items()} == pytest.approx(wanted, rel=1e-5)


def test_batches_may_have_their_own_lengths():
    model = tagger()
    model.compile("sgd", "binary_crossentropy", ["accuracy", "precision"], jit=False)
    batches = iter([(IDS[:1, :2], TAGS[:1, :2]), (IDS[1:], TAGS[1:])])
    wanted = model.evaluate(IDS, TAGS, verbose=0)
    assert list(model.evaluate(batches, verbose=0)) == pytest.approx(list(wanted))


def test_a_softmax_with_a_mask_of_classes_is_still_an_ending():
    x, allowed = xpnet.Input((3,)), xpnet.Input((3,))
    model = xpnet.Model([x, allowed], layers.Softmax()(x, mask=allowed))
    model.compile("sgd", "crossentropy", jit=False)
    found = model.evaluate([np.array([[0.0, 40, 90]]), np.array([[1, 1, 0]])], [0], verbose=0)
    assert float(found) == pytest.approx(40)


def test_a_step_is_that_of_the_real_steps_alone(backend):
    padded, alone = tagger(), tagger()
    padded.compile(xpnet.optimizers.SGD(1.0), "binary_crossentropy", jit=backend.jit)
    alone.compile(xpnet.optimizers.SGD(1.0), "binary_crossentropy", jit=False)
    assert padded.test_on_batch(0 * IDS, TAGS) == pytest.approx(0.03)
    loss = padded.train_on_batch(IDS, TAGS)
    assert loss == pytest.approx(alone.train_on_batch(IDS[KEPT][None], TAGS[KEPT][None]))
    for found, wanted in zip(padded.get_weights(), alone.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)
    assert np.isfinite(padded.train_on_batch(0 * IDS, TAGS))
    assert all(np.isfinite(weight).all() for weight in padded.get_weights())


def test_each_output_goes_by_its_own_mask():
    inner = tagger()
    whole = layers.GlobalAveragePooling1D(name="whole")(inner.output)
    model = xpnet.Model(inner.input, {"steps": inner.output, "whole": whole})
    options = {"loss_weights": {"steps": 2, "whole": 3}, "metrics": {"whole": ["mse"]}}
    model.compile("sgd", "mae", jit=False, **options)
    p = entropies(inner)[0]
    means = (p * KEPT).sum(1) / np.maximum(KEPT.sum(1), 1)
    steps, errors = abs(p - TAGS)[KEPT].mean(), abs(means - TAGS[:, 0])
    found = model.evaluate(IDS, {"steps": TAGS, "whole": TAGS[:, 0]}, 3, 0)
    wanted = [2 * steps + 3 * errors.mean() + 0.03, steps, errors.mean(), (errors**2).mean()]
    assert list(found) == pytest.approx(wanted, rel=1e-5)


def test_direct_calls_leave_masked_steps_out():
    y, (p, each) = (model := tagger())(IDS), entropies(model)
    total, weighted = each[KEPT].sum(), (each * WEIGHTS)[KEPT].sum()
    for reduction, weights, wanted in [
        ("mean", None, total / KEPT.sum()),
        ("sum", WEIGHTS, weighted),
        ("mean_with_sample_weight", WEIGHTS, weighted / WEIGHTS[KEPT].sum()),
        ("none", None, each * KEPT),
    ]:
        found = losses.BinaryCrossentropy(reduction=reduction)(TAGS[..., None], y, weights)
        np.testing.assert_allclose(found, wanted, rtol=1e-5)
    assert losses.Dice()(TAGS, y) == pytest.approx(losses.Dice()(TAGS[KEPT], p[KEPT]))
    errors = metrics.MeanAbsoluteError()
    assert errors(TAGS, y) == pytest.approx(abs(p - TAGS)[KEPT].mean())
    assert errors.compare(TAGS, y)[[0, 2]] == pytest.approx([abs(p - TAGS)[0, 0], 0])
    assert errors(TAGS, model(0 * IDS)) == 0


def test_ignored_labels_and_masked_steps_are_both_left_out():
    y = layers.Embedding(6, 3, mask_zero=True)(IDS)
    loss, used = losses.SparseCategoricalCrossentropy(True, ignore_class=1), KEPT & (TAGS != 1)
    assert loss(TAGS, y) == pytest.approx(loss(TAGS[used], y[used]))


def test_your_own_scores_get_the_mask_or_a_warning():
    model = tagger()
    model.compile("sgd", lambda y, p: abs(y - p), metrics=[Count()], jit=False)
    wanted = [abs(entropies(model)[0] - TAGS)[KEPT].mean() + 0.03, KEPT.sum()]
    assert list(model.evaluate(IDS, TAGS, 3, 0)) == pytest.approx(wanted, rel=1e-5)
    assert model.test_step((IDS, TAGS))["count"] == 2 * KEPT.sum()
    model.compile("sgd", lambda y, p: ops.mean(abs(y - p)), jit=False)
    with pytest.warns(UserWarning, match="no value for each step"):
        model.evaluate(IDS, TAGS, verbose=0)


@pytest.mark.parametrize("size", [2, 7])
def test_losses_as_metrics_are_means_over_the_steps_that_count(size):
    model, scores = tagger(), [metrics.BinaryCrossentropy(), losses.Huber(), "poisson"]
    model.compile("sgd", "mae", scores, jit=False)
    p, each = entropies(model)
    wanted = [x[KEPT].mean() for x in (each, (p - TAGS) ** 2 / 2, p - TAGS * np.log(p))]
    assert list(model.evaluate(IDS, TAGS, size, 0))[1:] == pytest.approx(wanted, rel=1e-5)
    assert list(model.test_on_batch(IDS, TAGS))[1:] == pytest.approx(wanted, rel=1e-5)
    assert metrics.Poisson()(TAGS, model(IDS)) == pytest.approx(wanted[2], rel=1e-5)


def test_balanced_class_weights_count_no_padding():
    model = tagger()
    model.compile(xpnet.optimizers.SGD(0.0), "binary_crossentropy", jit=False)
    each, tags = entropies(model)[1][KEPT], TAGS[KEPT]
    wanted = (each[tags == 0].mean() + each[tags == 1].mean()) / 2 + 0.03
    found = model.fit(IDS, TAGS, class_weight="balanced", verbose=0).history["loss"]
    assert found == pytest.approx([wanted], rel=1e-5)


@pytest.mark.parametrize("weights", [None, WEIGHTS[:, 0], WEIGHTS], ids=["", "rows", "steps"])
def test_reports_count_no_padding(weights):
    model = tagger()
    model.compile("sgd", "binary_crossentropy", jit=False)
    kept = None if weights is None else (weights.reshape(7, -1) * KEPT)[KEPT]
    pair = TAGS[KEPT], (entropies(model)[0][KEPT] > 0.5).astype(int)
    for name in ("confusion_matrix", "classification_report"):
        found = getattr(model, name)(IDS, TAGS, sample_weight=weights)
        assert str(found) == str(getattr(metrics, name)(*pair, sample_weight=kept))


def test_padding_is_no_mistake():
    model = xpnet.Sequential([layers.Embedding(6, 1, "zeros", mask_zero=True)])
    model.compile("sgd", "mse", jit=False)
    (worst,) = model.worst_mistakes(IDS[:4], np.where(KEPT, IDS[0, 0] == IDS, 9.0)[:4], 1)
    assert (worst.row, worst.truth) == (0, 1)
