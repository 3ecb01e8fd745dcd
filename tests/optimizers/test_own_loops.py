"""The methods that training loops written for Keras call."""

import numpy as np
import pytest

import xpnet
from stepping import stepper
from xpnet import layers, schedules
from xpnet.optimizers import SGD


def test_a_traced_step_reads_the_count_and_the_rate_of_each_call(backend):
    weight = xpnet.Variable([0.0], backend=backend.backend)
    optimizer = SGD(schedules.InverseTimeDecay(1.0, 1, 1.0))

    def step(gradient):
        rate = optimizer.learning_rate
        optimizer.apply([gradient], [weight])
        return rate, optimizer.iterations

    step = backend.prepare(step)
    seen = [[float(x) for x in step(backend.float32([1]))] for _ in range(3)]
    np.testing.assert_allclose(seen, [[1, 1], [1 / 2, 2], [1 / 3, 3]], rtol=1e-6)
    optimizer.learning_rate = 0.125
    assert float(step(backend.float32([1]))[0]) == 0.125


def test_apply_defaults_to_the_weights_that_it_was_built_for():
    weights, optimizer = [xpnet.Variable(1.0), xpnet.Variable(2.0)], SGD(1)
    with pytest.raises(ValueError, match="2 gradients for 0 weights"):
        optimizer.apply([np.float32(1), np.float32(3)])
    assert not optimizer.built
    optimizer.build(weights)
    optimizer.apply([np.float32(1), np.float32(3)])
    assert (optimizer.built, [w.numpy() for w in weights]) == (True, [0, -1])


@pytest.mark.parametrize("trained", [False, True])
def test_weights_are_spared_the_decay_also_after_loading(tmp_path, trained):
    ones = {"kernel_initializer": "ones", "bias_initializer": "ones"}
    stack = [layers.Dense(1, name="biased", **ones), layers.Dense(1, **ones)]
    model = xpnet.Sequential([xpnet.Input((1,)), *stack])
    model.compile(SGD(1, weight_decay=0.5), "mse", loss_weights=0.0)
    x = np.ones((1, 1))
    if trained:
        model.train_on_batch(x, x)
    model.optimizer.exclude_from_weight_decay([stack[1].kernel], ["^bi"])
    model.save(tmp_path / "m.xpnet")
    for each in (model, xpnet.load(tmp_path / "m.xpnet")):
        each.train_on_batch(x, x)
        values = np.array([w.item() for w in each.get_weights()]) * (2 if trained else 1)
        assert values.tolist() == [0.5, 1, 1, 1]
    with pytest.raises(TypeError, match="var_names="):
        model.optimizer.exclude_from_weight_decay(["bias"])


def test_finalizing_puts_the_averages_in_place_each_time(backend):
    optimizer = SGD(1, use_ema=True, ema_momentum=0.5)
    weight, step = stepper(backend, optimizer, [0.0])
    step([-3])
    step([-3])
    for _ in range(2):
        optimizer.finalize_variable_values([weight, xpnet.Variable(1.0)])
        assert weight.numpy() == pytest.approx((3 + 2 * 6) / 3)
    step([-3])
    optimizer.finalize_variable_values([weight])
    assert weight.numpy() == pytest.approx((3 + 2 * 6 + 4 * 8) / 7)


def test_training_goes_on_from_the_averages_at_the_given_frequency(backend):
    optimizer = SGD(1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2)
    weight, step = stepper(backend, optimizer, [0.0])
    for expected in (3, 5, 8):
        step([-3])
        assert weight.numpy() == pytest.approx(expected)


def test_a_schedule_may_define_call_alone(backend):
    class WarmUp(schedules.LearningRateSchedule):
        def __init__(self, steps):
            super().__init__()
            self.steps = steps

        def __call__(self, step):
            return xpnet.ops.minimum(xpnet.ops.cast(step, "float32") / self.steps, 1.0)

    optimizer = SGD(WarmUp(2))
    weight, step = stepper(backend, optimizer, [0.0])
    for _ in range(4):
        step([-1])
    assert (weight.numpy(), optimizer.learning_rate) == (2.5, 1)
