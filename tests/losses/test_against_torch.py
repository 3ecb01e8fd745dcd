import numpy as np
import pytest

import xpnet
from nets import echo
from numerics import assert_matches, require, run, sample
from xpnet import layers, losses, ops
from xpnet.errors import DataError

INDICES = np.array([3, 0, 4, 1, 1, 2, 0], "int32")
SOFT = np.random.default_rng(0).dirichlet(np.ones(5), 7).astype("float32")
SOFT[1] = [0, 0.5, 0, 0.5, 0]
BITS = (sample((7, 5)) > 0).astype("float32")
FACTORS = [0.5, 1.0, 2.0, 3.0, 0.1]


def cases():
    torch = require("torch")
    F, factors = torch.nn.functional, torch.tensor(FACTORS, dtype=torch.float64)
    each = F.binary_cross_entropy_with_logits

    def focal(z, y, gamma):
        right = y * z.sigmoid() + (1 - y) * (-z).sigmoid()
        return (1 - right) ** gamma * each(z, y, reduction="none")

    def rival_focal(z, y, gamma, alpha):
        return -(alpha * (1 - z.softmax(-1)) ** gamma * y * z.log_softmax(-1)).sum(-1).mean()

    def both(p):
        return torch.stack([p, 1 - p], -1)

    def crammer(z, y):
        own = z.gather(1, y.long()[:, None])
        return (1 + z - own).scatter(1, y.long()[:, None], 0).amax(1).mean()

    return {
        "mae": (losses.MeanAbsoluteError(), None, BITS, F.l1_loss),
        "huber": (losses.Huber(1.5), None, BITS, lambda z, y: F.huber_loss(z, y, delta=1.5)),
        "log-cosh": (losses.LogCosh(), None, 12 * BITS, lambda z, y: (z - y).cosh().log().mean()),
        "poisson": (
            losses.Poisson(),
            ops.softplus,
            3 * BITS,
            lambda z, y: F.poisson_nll_loss(F.softplus(z), y, log_input=False, eps=1e-7),
        ),
        "hinge": (losses.Hinge(), None, 2 * BITS - 1, lambda z, y: (1 - y * z).relu().mean()),
        "squared hinge": (
            losses.SquaredHinge(),
            None,
            BITS,
            lambda z, y: ((1 - (2 * y - 1) * z).relu() ** 2).mean(),
        ),
        "categorical hinge": (losses.CategoricalHinge(), None, INDICES, crammer),
        "kl": (
            losses.KLDivergence(),
            ops.softmax,
            SOFT,
            lambda z, y: F.kl_div(z.log_softmax(-1), y, reduction="batchmean"),
        ),
        "binary kl": (
            losses.KLDivergence(),
            ops.sigmoid,
            SOFT,
            lambda z, y: F.kl_div(both(z.sigmoid()).log(), both(y), reduction="sum") / y.numel(),
        ),
        "smoothed": (
            losses.Crossentropy(True, 0.2),
            None,
            INDICES,
            lambda z, y: F.cross_entropy(z, y.long(), label_smoothing=0.2),
        ),
        "smoothed binary": (
            losses.BinaryCrossentropy(label_smoothing=0.2),
            ops.sigmoid,
            BITS,
            lambda z, y: each(z, 0.8 * y + 0.1),
        ),
        "multi-label": (
            losses.BinaryCrossentropy(True, pos_weight=FACTORS),
            None,
            BITS,
            lambda z, y: each(z, y, pos_weight=factors),
        ),
        "focal": (
            losses.FocalCrossentropy(),
            ops.softmax,
            SOFT,
            lambda z, y: rival_focal(z, y, 2, 1),
        ),
        "binary focal": (
            losses.BinaryFocalCrossentropy(True, 0.3, 1.5, from_logits=True),
            None,
            BITS,
            lambda z, y: ((0.3 * y + 0.7 * (1 - y)) * focal(z, y, 1.5)).mean(),
        ),
        "categorical focal": (
            losses.CategoricalFocalCrossentropy(FACTORS, 0.5),
            ops.softmax,
            INDICES,
            lambda z, y: rival_focal(z, F.one_hot(y.long()), 0.5, factors),
        ),
    }


def values_and_gradients(z):
    return {
        name: xpnet.value_and_grad(lambda z, c=case: c[0](c[2], c[1](z) if c[1] else z))(z)
        for name, case in cases().items()
    }


def test_values_and_gradients_match_torch_and_stay_finite_at_extremes(backend):
    torch, z = require("torch"), 2 * sample((7, 5), seed=1)
    z[0, 0] = 0
    ours = backend.prepare(values_and_gradients)
    for name, found in ours(backend.asarray(z)).items():
        value, gradient = map(backend.to_numpy, found)
        *_, y, reference = cases()[name]
        tensor = torch.tensor(z, dtype=torch.float64, requires_grad=True)
        expected = reference(tensor, torch.tensor(y, dtype=torch.float64))
        expected.backward()
        assert_matches(value, np.float32(expected.item()), name, slack=5)
        assert_matches(gradient, tensor.grad.float().numpy(), name, slack=5, scale=0.1)
    for name, found in ours(backend.asarray(1e6 * z)).items():
        assert all(np.isfinite(backend.to_numpy(array)).all() for array in found), name


def test_log_cosh_is_accurate_at_every_size(backend):
    errors = np.float32([0, 1e-6, 1e-3, -1, 9.9, 10.1, 500])
    found = run(backend, losses.log_cosh, np.zeros((7, 1), "f4"), errors[:, None])
    assert_matches(found, np.log1p(2 * np.sinh(errors.astype("f8") / 2) ** 2).astype("f4"))


@pytest.mark.parametrize("y", [[-1, 1, 1], [0, 1, 1]])
def test_a_hinge_model_is_judged_by_the_sign_of_its_margin(backend, y):
    model, x = echo(backend, 1, loss="hinge", metrics=["accuracy", "recall"]), [-0.2, 0.3, -1]
    assert model.evaluate(x, y) == pytest.approx((3.5 / 3, 2 / 3, 1 / 2))
    assert model.predict_classes(x).tolist() == [0, 1, 0]
    assert model.confusion_matrix(x, y).counts.tolist() == [[1, 0], [1, 1]]
    with pytest.raises(ValueError, match="margins"):
        model.predict_proba(x)


@pytest.mark.parametrize(
    ("activation", "loss", "y", "message"),
    [
        (None, "hinge", [-1, 0, 1], "0 at row 1.*-1 and 1"),
        (None, "hinge", [0, 1, 2], "2 at row 2"),
        (ops.softplus, "poisson", [0, -1, 2], "-1 at row 1.*counts"),
        (None, "kl_divergence", [0, 1, 2], "0 to 1"),
    ],
)
def test_targets_that_a_loss_cannot_mean_are_refused(activation, loss, y, message, backend):
    with pytest.raises(DataError, match=message):
        echo(backend, 1, activation, loss).fit([1, 2, 3], y)


@pytest.mark.parametrize(
    ("units", "make", "message"),
    [
        (1, losses.Poisson, "softplus"),
        (1, losses.CategoricalHinge, "a unit for each class"),
        (3, lambda: losses.BinaryCrossentropy(pos_weight=[1, 2]), "2 entries, for 3"),
        (3, lambda: losses.BinaryFocalCrossentropy(alpha=0.3), "apply_class_balancing"),
        (3, lambda: losses.Crossentropy(label_smoothing=1), "label_smoothing"),
        (3, lambda: losses.Huber(0), "delta"),
        (3, xpnet.metrics.RootMeanSquaredError, "is a metric"),
    ],
)
def test_settings_that_cannot_work_are_refused(units, make, message):
    with pytest.raises(ValueError, match=message):
        xpnet.Sequential([xpnet.Input((2,)), layers.Dense(units)]).compile("sgd", make())
