"""`steps_per_epoch` and `validation_steps` with arrays."""

import itertools
import signal

import numpy as np
import pytest

import xpnet
from nets import assert_same_weights
from xpnet import callbacks, layers
from xpnet.errors import ModelFileError

X = np.arange(10, dtype="float32")[:, None]


def new_model(rate=0.0):
    """Make a model whose loss is the mean of a batch's values, until it learns."""
    xpnet.seed(0)
    model = xpnet.Sequential([xpnet.Input((1,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(xpnet.optimizers.SGD(rate), "mae", jit=False)
    return model


def fit(model, **options):
    return model.fit(X, 0 * X, verbose=0, **options).history


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({"steps_per_epoch": 2, "batch_size": 3}, [range(6), [6, 7, 8, 9, 0, 1], range(2, 8)]),
        ({"steps_per_epoch": 4, "batch_size": 3}, [range(10)] * 3),
        ({"steps_per_epoch": 4}, [range(10)] * 3),
        ({"steps_per_epoch": 3, "batch_size": 5}, [[*range(10), *range(n, n + 5)] for n in (0, 5)]),
    ],
)
def test_each_epoch_goes_on_where_the_last_ended(options, epochs):
    history = fit(model := new_model(), epochs=len(epochs), shuffle=False, **options)
    assert history["loss"] == pytest.approx(list(map(np.mean, epochs)))
    assert model.optimizer.iterations == len(epochs) * options["steps_per_epoch"]


def test_shuffled_epochs_reach_every_row():
    history = fit(new_model(), epochs=80, steps_per_epoch=1, batch_size=1)
    assert set(history["loss"]) == set(range(10))


@pytest.mark.parametrize(("size", "steps", "rows"), [(3, 2, 6), (3, 9, 10), (None, 2, 10)])
def test_validation_scores_the_first_batches(size, steps, rows):
    options = {"validation_data": (X, 0 * X), "validation_steps": steps, "batch_size": size}
    assert fit(new_model(), epochs=2, **options)["val_loss"] == [X[:rows].mean()] * 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_run_resumes_exactly_and_only_with_the_same_steps(tmp_path, shuffle):
    options = {"epochs": 3, "steps_per_epoch": 3, "batch_size": 2, "shuffle": shuffle}
    fit(whole := new_model(0.01), **options)
    steps = itertools.count(1)
    stop = callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: next(steps) == 4 and signal.raise_signal(signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        fit(new_model(0.01), checkpoint=tmp_path, callbacks=stop, **options)
    with pytest.raises(ModelFileError, match="steps_per_epoch"):
        other = options | {"steps_per_epoch": 2}
        fit(new_model(0.01), checkpoint=tmp_path, callbacks=stop, **other)
    fit(resumed := new_model(0.01), checkpoint=tmp_path, callbacks=stop, **options)
    assert_same_weights(resumed.get_weights(), whole.get_weights())
