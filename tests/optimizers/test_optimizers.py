import numpy as np
import pytest

import xpnet
from nets import blobs, classifier, echo
from numerics import require, sample
from stepping import stepper
from xpnet import optimizers
from xpnet.errors import ShapeError
from xpnet.optimizers import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lion, Nadam, RMSprop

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
    "nesterov": (
        lambda: SGD(0.1, 0.8, True),
        "SGD",
        {"lr": 0.1, "momentum": 0.8, "nesterov": True},
    ),
    "amsgrad": (
        lambda: Adam(0.1, 0.9, 0.5, amsgrad=True),
        "Adam",
        {"lr": 0.1, "betas": (0.9, 0.5), "eps": 1e-7, "amsgrad": True},
    ),
    "nadam": (lambda: Nadam(0.1, epsilon=0.01), "NAdam", {"lr": 0.1, "eps": 0.01}),
    "adadelta": (lambda: Adadelta(1, 0.8, 0.01), "Adadelta", {"lr": 1, "rho": 0.8, "eps": 0.01}),
    # PyTorch puts epsilon elsewhere in these, so it has a test of its own.
    "adamax": (
        lambda: Adamax(0.1, 0.8, 0.9, 1e-20),
        "Adamax",
        {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0},
    ),
    "rmsprop": (
        lambda: RMSprop(0.1, epsilon=1e-20),
        "RMSprop",
        {"lr": 0.1, "alpha": 0.9, "eps": 0},
    ),
    "centered": (
        lambda: RMSprop(0.1, 0.8, 0.5, 1e-20, True),
        "RMSprop",
        {"lr": 0.1, "alpha": 0.8, "eps": 0, "momentum": 0.5, "centered": True},
    ),
    "adagrad": (lambda: Adagrad(0.1), "Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.1}),
}


@pytest.mark.parametrize("name", PAIRS)
def test_forty_steps_match_torch_traced_and_eager(backend, name):
    torch, (make, rival, options), initial = require("torch"), PAIRS[name], sample((3, 17))
    tensor = torch.tensor(initial, dtype=torch.float64)
    reference, optimizer, eager = getattr(torch.optim, rival)([tensor], **options), make(), make()
    weight, step = stepper(backend, optimizer, initial)
    twin = xpnet.Variable(initial, backend=backend.backend)
    for gradient in sample((40, 3, 17)):
        tensor.grad = torch.tensor(gradient, dtype=torch.float64)
        reference.step()
        step(gradient)
        eager.apply([gradient], [twin])
    np.testing.assert_allclose([weight.numpy(), twin.numpy()], [tensor.numpy()] * 2, atol=1e-5)
    assert optimizer.iterations == eager.iterations == 40


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: RMSprop(1, rho=0.75, epsilon=5), -4 / 3),  # 4 / sqrt(16 / 4 + 5)
        (lambda: Adagrad(1, 2, epsilon=7), -4 / 5),  # 4 / sqrt(2 + 16 + 7)
        (lambda: Adamax(1, epsilon=6), -4 / 10),
    ],
)
def test_epsilon_sits_where_keras_has_it(backend, make, expected):
    weight, step = stepper(backend, make(), [0.0])
    step([4])
    assert weight.numpy().item() == pytest.approx(expected)


def test_lion_follows_the_paper(backend):
    weight, step = stepper(backend, Lion(0.125, 0.5, 0.75), [0.0] * 4)
    step([4, 4, -4, 0])  # The means become 1, 1, -1 and 0.
    step([-0.9, -1.1, 1, 0])
    assert weight.numpy().tolist() == [-0.25, 0, 0.125, 0]


def test_centered_rmsprop_survives_a_steady_gradient(backend):
    weight, step = stepper(backend, RMSprop(rho=0.3, centered=True), np.zeros(51, "float32"))
    for _ in range(30):
        step(100 * sample((51,)))
    assert np.isfinite(weight.numpy()).all()


@pytest.mark.parametrize("backend", ["numpy-compiled", "cupy-compiled"], indirect=True)
@pytest.mark.parametrize(
    "name", ["RMSprop", "adagrad", "adadelta", "adamax", "nadam", "lion", "nesterov", "amsgrad"]
)
def test_each_name_trains_a_model(backend, name):
    model, optimizer = classifier(backend), optimizers.get(name)
    optimizer.learning_rate = {"adadelta": 30, "adagrad": 0.3}.get(name, 0.03)
    model.compile(optimizer, "crossentropy", ["accuracy"])
    assert model.fit(*blobs(), epochs=10, batch_size=30, verbose=0).history["accuracy"][-1] > 0.9


def test_an_l2_penalty_is_not_weight_decay(backend):
    dense = xpnet.layers.Dense(1, use_bias=False, kernel_regularizer=xpnet.regularizers.L2(0.05))
    model = xpnet.Sequential([xpnet.Input((1,)), dense])
    model.set_weights([np.full((1, 1), 2)])
    model.compile(Adam(0.1), "mse", jit=backend.jit)
    assert model.train_on_batch([0.0], [0.0]) == pytest.approx(0.2)
    assert dense.kernel.numpy().item() == pytest.approx(1.9)


def test_the_next_step_obeys_a_zero_rate_and_a_frozen_layer(backend):
    model = echo(backend, 1, loss="mse", optimizer=Nadam(0.1, weight_decay=0.1))
    model.train_on_batch([1.0], [0.0])
    before = model.predict([1.0]).item()
    model.optimizer.learning_rate = 0
    model.train_on_batch([1.0], [0.0])
    model.optimizer.learning_rate, model.trainable = 0.1, False
    with pytest.warns(UserWarning, match="no trainable weights"):
        model.train_on_batch([1.0], [0.0])
    assert model.predict([1.0]).item() == before < 1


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


def quickly_decaying():
    return [
        SGD(0.1, 0.6),
        SGD(0.1, 0.6, True),
        Adam(0.1, 0.6, 0.6),
        AdamW(0.1, 0.1, 0.6, 0.6, amsgrad=True),
        Adamax(0.1, 0.6, 0.6),
        Nadam(0.1, 0.6, 0.6),
        RMSprop(0.1, 0.6, 0.6, centered=True),
        Adagrad(),
        Adadelta(1, 0.6),
        Lion(0.1, 0.6, 0.6),
    ]


def step_all(backend, every, initial):
    """Like `stepper`, for several optimizers with a weight each."""
    weights = [xpnet.Variable(initial, backend=backend.backend) for _ in every]

    def step(gradient):
        for optimizer, weight in zip(every, weights, strict=True):
            optimizer.apply([gradient], [weight])

    prepared = backend.prepare(step)
    return weights, lambda gradient: prepared(backend.float32(gradient))


def test_decaying_state_reaches_zero_without_turning_subnormal(backend):
    every = [*quickly_decaying(), SGD(0, use_ema=True, ema_momentum=0.6)]
    weights, step = step_all(backend, every, [1e-17] * 2)
    step([1e-17, 1e-20])
    weights[-1].assign([0, 0])
    for _ in range(110):
        step([0, 0])
        state = [(v.name, v.numpy()) for each in every for v in each.variables if v.shape]
        for name, values in state:
            assert ((values == 0) | (abs(values) >= np.finfo("float32").tiny)).all(), name
    lasting = {name for name, values in state if values.any()}
    assert lasting == {"variable/peak_square", "variable/squares"}  # A maximum and a sum.


def test_a_gradient_that_is_not_finite_is_not_hidden(backend):
    weights, step = step_all(backend, [*quickly_decaying(), SGD(global_clipnorm=1)], [0.0] * 2)
    step([np.nan, np.inf])
    assert not np.isfinite([weight.numpy() for weight in weights]).any()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Adam, "beta_1", 7),
        (Nadam, "beta_2", 1),
        (Adamax, "epsilon", 0),
        (AdamW, "weight_decay", -1),
        (Adam, "amsgrad", "no"),
        (SGD, "momentum", 1),
        (SGD, "nesterov", 0.9),
        (RMSprop, "rho", np.nan),
        (Adadelta, "rho", -1),
        (Adagrad, "initial_accumulator_value", -1),
        (Lion, "beta_2", "0.9"),
        (SGD, "learning_rate", -1),
        (SGD, "global_clipnorm", 0),
        (SGD, "clipvalue", -1),
        (SGD, "ema_momentum", 1),
        (SGD, "use_ema", 0.99),
        (SGD, "gradient_accumulation_steps", 2.5),
    ],
)
def test_a_setting_is_checked_when_it_is_given_and_when_it_is_assigned(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value})
    optimizer = kind()
    with pytest.raises(ValueError, match=name):
        setattr(optimizer, name, value)
    assert getattr(optimizer, name) == getattr(kind(), name)


def test_only_your_own_optimizer_takes_other_attributes():
    class Mine(Adam): ...

    with pytest.raises(AttributeError, match="Did you mean 'beta_1'"):
        Adam().beta1 = 0.5
    mine = Mine()
    mine.trust = 3
    assert mine.trust == 3
    with pytest.raises(ValueError, match="Mine's beta_1"):
        mine.beta_1 = 7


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


def test_a_weight_counts_only_its_own_steps_however_often_it_is_frozen(backend):
    weights = [xpnet.Variable(0.0, backend=backend.backend) for _ in range(2)]
    optimizer = xpnet.optimizers.Adam(1)
    both = backend.prepare(lambda g: optimizer.apply([g, g], weights))
    first = backend.prepare(lambda g: optimizer.apply([g], weights[:1]))
    for step in [both, both, *[first] * 20, both, first, both]:
        step(backend.float32(1))
    # With the right bias correction, a constant gradient moves a weight by the rate each time.
    assert [float(w.numpy()) for w in weights] == pytest.approx([-25, -4], rel=1e-5)


def test_weight_decay_follows_the_schedule(backend):
    optimizer = AdamW(xpnet.schedules.ExponentialDecay(0.4, 1, 0.5), weight_decay=0.5)
    weight, step = stepper(backend, optimizer, [1.0])
    for _ in range(3):
        step([0])
    assert weight.numpy().item() == pytest.approx((1 - 0.2) * (1 - 0.1) * (1 - 0.05))
