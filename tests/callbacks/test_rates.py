import pytest

from nets import echo
from stepping import scripted
from xpnet.callbacks import LearningRateScheduler, ReduceLROnPlateau
from xpnet.optimizers import SGD


def rates_used(backend, rate, epochs, *callbacks):
    """Train on a gradient of 1, so that the loss falls by the rate of each epoch's one step."""
    model = echo(backend, 1, loss=lambda y_true, y_pred: y_pred[:, 0], optimizer=SGD(rate))
    losses = model.fit([0.0], [0.0], epochs=epochs + 1, callbacks=callbacks, verbose=0).history[
        "loss"
    ]
    return [losses[epoch] - losses[epoch + 1] for epoch in range(epochs)]


@pytest.mark.parametrize(
    ("rate", "options", "expected"),
    [
        (8, {"patience": 2}, [8, 8, 8, 8, 4, 4, 2]),
        (8, {"patience": 1, "min_lr": 3}, [8, 8, 8, 4, 3, 3, 3]),
        (8, {"patience": 1, "cooldown": 3}, [8, 8, 8, 4, 4, 4, 2]),
        (1, {"patience": 1, "min_lr": 3}, [1] * 7),
        (lambda step: 16 - step, {"patience": 2}, [16, 15, 14, 13, 12 / 2, 11 / 2, 10 / 4]),
    ],
)
def test_a_plateau_cuts_the_rate_or_scales_the_schedule(backend, rate, options, expected):
    plateau = ReduceLROnPlateau("score", 0.5, mode="min", **options)
    assert rates_used(backend, rate, 7, scripted([2] + [1] * 7), plateau) == expected


def test_a_python_function_sets_each_epochs_rate(backend):
    assert rates_used(backend, 8, 3, LearningRateScheduler(lambda _, rate: rate / 2)) == [4, 2, 1]
    assert rates_used(backend, 8, 3, LearningRateScheduler(lambda epoch: epoch)) == [0, 1, 2]
    with pytest.raises(ValueError, match="own schedule"):
        rates_used(backend, lambda step: 1, 3, LearningRateScheduler(lambda epoch: epoch))


def test_a_factor_that_would_not_reduce_is_refused():
    with pytest.raises(ValueError, match="factor"):
        ReduceLROnPlateau(factor=1)
