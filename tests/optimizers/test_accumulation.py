import numpy as np
import pytest

import xpnet
from nets import blobs, compiled, echo
from stepping import stepper
from xpnet.layers import Dense
from xpnet.optimizers import SGD, AdamW
from xpnet.schedules import ExponentialDecay


@pytest.mark.parametrize("rows", [34, 26, 24])  # The last update has 3 batches, 1, or is full.
def test_three_batches_equal_one_of_three_times_the_size(backend, rows):
    def train(batch_size, steps):
        xpnet.seed(0)
        optimizer = AdamW(
            ExponentialDecay(0.1, 2, 0.5),
            0.1,
            epsilon=0.01,
            global_clipnorm=0.7,
            use_ema=True,
            gradient_accumulation_steps=steps,
        )
        model = compiled(backend, [xpnet.Input((4,)), Dense(3)], optimizer=optimizer)
        model.fit(*blobs(rows), epochs=3, batch_size=batch_size, verbose=0)
        assert (optimizer.iterations, optimizer.pending) == (3 * -(-rows // 12), 0)
        return model.get_weights()

    for small, large in zip(train(4, 3), train(12, None), strict=True):
        np.testing.assert_allclose(small, large, atol=1e-6)
    assert np.abs(small).max() > 0.01  # The bias began at zero.


def test_a_loop_of_your_own_updates_when_due_or_flushed(backend):
    optimizer = SGD(1, gradient_accumulation_steps=2)
    weight, step = stepper(backend, optimizer, [0.0])
    seen = []
    for gradient in (1, 3, 8):
        step([gradient])
        seen.append((weight.numpy().item(), optimizer.pending))
    assert seen == [(0, 1), (-2, 0), (-2, 1)]
    optimizer.flush([weight])
    optimizer.flush([weight])
    assert (weight.numpy().item(), optimizer.iterations) == (-10, 2)


def test_train_on_batch_weights_batches_by_their_rows(backend):
    model = echo(backend, 1, loss="mse", optimizer=SGD(0.5, gradient_accumulation_steps=2))
    model.train_on_batch([0.0], [8.0])
    model.train_on_batch([0.0] * 3, [4.0] * 3)
    assert model.predict([0.0]).item() == 5  # The mean of the four targets.


def test_a_weight_that_sits_batches_out_gets_no_old_gradient(backend):
    weights = [xpnet.Variable(0.0, backend=backend.backend) for _ in range(2)]
    optimizer = SGD(1, gradient_accumulation_steps=2)
    both = backend.prepare(lambda g: optimizer.apply([g, g], weights))
    first = backend.prepare(lambda g: optimizer.apply([g], weights[:1]))
    for step, gradient in [
        (both, 100),
        (both, 300),
        (first, 8),
        (both, 2),
        (both, 64),
        (first, 0),
        (both, 0),
        (both, 0),
    ]:
        step(backend.float32(gradient))
    # The second weight's updates: the mean of 100 and 300, half of 2, none, and 0.
    assert [float(w.numpy()) for w in weights] == pytest.approx([-200 - 5 - 32, -200 - 1])
