"""After a divergence the model has the finite weights that the error names."""

import re
import weakref

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier, compiled, echo
from xpnet import layers, optimizers
from xpnet.errors import DivergenceError
from xpnet.training import batches, rollback

X, Y = blobs()


def log_of_target(y_true, y_pred):
    """Its gradient by the bias is 1, so SGD at a rate of 1 counts the steps there."""
    return y_pred + 0 * y_pred * xpnet.array_namespace(y_pred).log(y_true)


def counter(backend, **options):
    return echo(backend, 1, loss=log_of_target, optimizer=optimizers.SGD(1.0, **options))


def steps_taken(model):
    return -model.get_weights()[1].item()


def test_the_step_the_row_and_the_earlier_point_are_named(backend):
    model, y = counter(backend), np.ones(40)
    y[13] = -1
    with pytest.raises(DivergenceError, match=r"step 7\..*at the start of epoch 1\. Row 13 "):
        model.fit(0 * y, y, batch_size=2, shuffle=False, verbose=0)
    assert (steps_taken(model), model.optimizer.iterations) == (0, 0)


def test_a_long_epoch_goes_back_only_a_little(backend, monkeypatch):
    monkeypatch.setattr(rollback, "_TIME_SHARE", np.inf)
    monkeypatch.setattr(batches, "_CALL_SECONDS", 0)
    model, y = counter(backend), np.ones(100)
    y[75] = -1
    with pytest.raises(DivergenceError, match=r"step 76\..*after step 64 of epoch 1"):
        model.fit(0 * y, y, batch_size=1, shuffle=False, verbose=0)
    assert (steps_taken(model), model.optimizer.iterations) == (64, 64)


def test_weights_that_are_blowing_up_are_not_kept(backend, monkeypatch):
    monkeypatch.setattr(rollback, "_TIME_SHARE", np.inf)
    model = echo(backend, 1, loss="mse", optimizer=optimizers.SGD(0.7))  # Errors grow 1.8 times.
    with pytest.raises(DivergenceError, match=r"Epoch 7\d/.*start of epoch 1.*rate below 0.7"):
        model.fit([1], [0], epochs=200, verbose=0)
    assert model.evaluate([1], [0])["loss"] == 1


@pytest.mark.parametrize("options", [{}, {"use_ema": True, "gradient_accumulation_steps": 2}])
def test_training_goes_on_as_if_nothing_had_happened(backend, options):
    def trained(diverge):
        xpnet.seed(0)
        model = classifier(backend)
        model.compile(optimizers.Adam(0.01, **options), "mse", jit=backend.jit)
        y, quiet = np.eye(3)[Y], {"shuffle": False, "verbose": 0}
        model.fit(X, y, **quiet)
        if diverge:
            with pytest.raises(DivergenceError, match="step 3"):
                model.fit(X, np.where(np.arange(90)[:, None] == 70, 1e30, y), **quiet)
        model.fit(X, y, **quiet)
        return model.get_weights()

    assert_same_weights(trained(True), trained(False))


def test_train_on_batch_goes_back_but_not_past_set_weights(backend):
    model = counter(backend)
    for _ in range(3):
        model.train_on_batch([0], [1])
    with pytest.raises(DivergenceError, match="in this step") as caught:
        model.train_on_batch([0], [-1])
    assert steps_taken(model) == 3 - int(re.search(r"(\d+) steps before", str(caught.value))[1])
    model.train_on_batch([0], [1])
    model.set_weights([np.ones((1, 1)), np.array([-50.0])])
    with pytest.raises(DivergenceError, match="just before it"):
        model.train_on_batch([0], [-1])
    assert steps_taken(model) == 50


def test_a_last_step_with_a_bad_gradient_is_undone(backend):
    def distance(y_true, y_pred):
        return xpnet.array_namespace(y_pred).sqrt((y_pred - y_true) * (y_pred - y_true))

    model = echo(backend, 1, loss=distance)
    with pytest.raises(DivergenceError, match=r"last step.*start of epoch 1.*gradient"):
        model.fit([[1]], [1], verbose=0)
    assert model.predict([[3]]).item() == 3


@pytest.mark.parametrize("hider", [layers.ReLU, lambda: layers.MaxPooling1D(2)])
def test_relu_and_pooling_do_not_hide_nan(backend, hider):
    root = layers.Activation(lambda x: xpnet.array_namespace(x).sqrt(x))
    model = compiled(backend, [root, hider(), layers.Flatten(), layers.Dense(1)], "mse")
    with pytest.raises(DivergenceError, match=r"step 1\..*Row 1 "):
        model.fit(np.array([[[1], [2]], [[4], [-1]]]), [0, 0], verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_past_batches_keep_no_large_arrays_alive(backend):
    model, rollouts = counter(backend), []
    for _ in range(12):
        rollout = np.ones((2**21, 1), "float32")
        rollouts.append(weakref.ref(rollout))
        model.train_on_batch(rollout[:32], rollout[:32])
    assert sum(each() is not None for each in rollouts) <= 3
