import numpy as np
import pytest

import xpnet
from numerics import require, sample
from xpnet.errors import ShapeError
from xpnet.optimizers import SGD, Adam, AdamW


def stepper(backend, optimizer, initial):
    """Return a weight, and a function that applies one gradient to it."""
    weight = xpnet.Variable(initial, backend=backend.backend)
    step = backend.prepare(lambda gradient: optimizer.apply_gradients([(gradient, weight)]))
    return weight, lambda gradient: step(backend.float32(gradient))


PAIRS = {
    "sgd": (lambda: SGD(0.1), "SGD", {"lr": 0.1}),
    "momentum": (lambda: SGD(0.1, 0.9), "SGD", {"lr": 0.1, "momentum": 0.9}),
    "adam": (lambda: Adam(0.1), "Adam", {"lr": 0.1, "eps": 1e-7}),
    "betas": (
        lambda: Adam(0.1, 0, 0.5, 0.01),
        "Adam",
        {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01},
    ),
    "adamw": (lambda: AdamW(0.1, 0.3), "AdamW", {"lr": 0.1, "eps": 1e-7, "weight_decay": 0.3}),
}


@pytest.mark.parametrize("name", PAIRS)
def test_twenty_steps_match_torch_traced_and_eager(backend, name):
    torch, (make, rival, options), initial = require("torch"), PAIRS[name], sample((3, 17))
    tensor = torch.tensor(initial, dtype=torch.float64)
    reference, optimizer, eager = getattr(torch.optim, rival)([tensor], **options), make(), make()
    weight, step = stepper(backend, optimizer, initial)
    twin = xpnet.Variable(initial, backend=backend.backend)
    for gradient in sample((20, 3, 17)):
        tensor.grad = torch.tensor(gradient, dtype=torch.float64)
        reference.step()
        step(gradient)
        eager.apply([gradient], [twin])
    np.testing.assert_allclose([weight.numpy(), twin.numpy()], [tensor.numpy()] * 2, atol=1e-5)
    assert optimizer.iterations == eager.iterations == 20


def test_adam_adds_epsilon_after_bias_correction(backend):
    weight, step = stepper(backend, Adam(0.001, epsilon=1e-7), [0.0])
    step([1e-6])
    assert weight.numpy().item() == pytest.approx(-0.000909091, rel=1e-5)


def test_adamw_decay_bypasses_the_moments(backend):
    weight, step = stepper(backend, AdamW(0.1, weight_decay=0.05), [2.0])
    step([0])
    assert weight.numpy().item() == pytest.approx(1.99)


def test_a_cut_in_the_rate_acts_at_once(backend):
    optimizer = SGD(0.2, momentum=0.5)
    weight, step = stepper(backend, optimizer, [0.0])
    step([2])
    optimizer.learning_rate = 0.02
    step([2])
    assert weight.numpy().item() == pytest.approx(-0.46)


def test_other_settings_can_be_assigned_too(backend):
    optimizer = SGD(1.0)
    weight, step = stepper(backend, optimizer, [0.0])
    step([1])
    optimizer.momentum = 0.5
    step([1])
    step([1])
    assert weight.numpy().item() == -3.5


def test_a_weight_that_joins_late_gets_its_own_bias_correction(backend):
    optimizer = Adam(0.1)
    early, step = stepper(backend, optimizer, [0.0])
    for _ in range(30):
        step([1])
    late = xpnet.Variable([0.0], backend=backend.backend)
    optimizer.apply([np.ones(1), np.ones(1)], [early, late])
    assert (early.numpy().item(), late.numpy().item()) == pytest.approx((-3.1, -0.1), rel=1e-5)


@pytest.mark.parametrize("make", [lambda: Adam(0.1, 0.6, 0.6), lambda: SGD(0.1, 0.6)])
def test_decaying_state_reaches_zero_without_turning_subnormal(backend, make):
    optimizer = make()
    _, step = stepper(backend, optimizer, [0.0])
    step([1e-17])
    for _ in range(110):
        step([0])
        state = np.concatenate([v.numpy() for v in optimizer.variables if v.shape])
        assert ((state == 0) | (state >= np.finfo("float32").tiny)).all()
    assert not state.any()


def test_a_nan_gradient_is_not_hidden(backend):
    weight, step = stepper(backend, Adam(), [0.0])
    step([np.nan])
    assert np.isnan(weight.numpy()).all()


def test_misspelt_and_impossible_settings_are_refused():
    with pytest.raises(TypeError, match="learning_rte"):
        Adam(learning_rte=0.1)
    for name in ("lr", "learning_rte"):
        with pytest.raises(AttributeError, match="Assign to learning_rate"):
            setattr(Adam(), name, 0.1)
    for options in (
        {"learning_rate": -1},
        {"learning_rate": np.nan},
        {"beta_1": 1},
        {"epsilon": 0},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            Adam(**options)


def test_bad_pairs_change_nothing():
    optimizer, first, second = SGD(), xpnet.Variable([1.0]), xpnet.Variable([1.0, 2.0])
    with pytest.raises(ShapeError, match=r"shape \(1,\)"):
        optimizer.apply([np.ones(1), np.ones(1)], [first, second])
    with pytest.raises(ValueError, match="twice"):
        optimizer.apply([np.ones(1), np.ones(1)], [first, first])
    with pytest.raises(ValueError, match="until it is built"):
        optimizer.apply([], [])
    assert (first.numpy().item(), optimizer.iterations) == (1, 0)
