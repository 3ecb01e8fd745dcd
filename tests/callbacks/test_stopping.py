import math

import pytest

import xpnet
from nets import assert_same_weights, blobs, classifier
from stepping import scripted
from xpnet.callbacks import EarlyStopping, LambdaCallback

NAN = math.nan


def plain(metrics=()):
    model = xpnet.Sequential([xpnet.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "crossentropy", metrics, jit=False)
    return model


def fit(model, *callbacks, epochs=9, **options):
    return model.fit([0.0, 1.0], [0, 1], epochs=epochs, callbacks=callbacks, verbose=0, **options)


def test_the_best_weights_and_statistics_return_though_stopping_never_fired(backend):
    model, (x, y), seen = classifier(backend), blobs(), []
    record = LambdaCallback(on_epoch_end=lambda *_: seen.append(model.get_weights()))
    stop = EarlyStopping(patience=10, restore_best_weights=True)
    callbacks = [scripted([0.9, 0.4, 0.6, 0.7], "val_loss"), record, stop]
    model.fit(x, y, epochs=4, batch_size=90, validation_data=(x, y), callbacks=callbacks, verbose=0)
    assert_same_weights(model.get_weights(), seen[1])
    assert (model.layers[1].moving_mean.numpy() != seen[3][4]).all()
    assert (stop.best, stop.best_epoch, stop.stopped_epoch) == (0.4, 1, 0)


@pytest.mark.parametrize(
    ("scores", "options", "epochs", "best"),
    [
        ([3, 2, 2, 1], {}, 3, 1),
        ([3, 4, 2, 4, 4, 1], {"patience": 2}, 5, 2),
        ([3, 4, 2, 9], {"mode": "max"}, 3, 1),
        ([3, 2.9, 2.8, 1], {"patience": 2, "min_delta": 0.5}, 3, 0),
        ([NAN, 3, NAN, NAN, 1], {"patience": 2}, 4, 1),
        ([NAN, NAN, 1], {"patience": 2, "mode": "max"}, 2, None),
        ([1, 9, 5, 4, 6, 0], {"start_from_epoch": 2}, 5, 3),
        ([5, 4, 4, 4, 4, 4], {"patience": 3, "baseline": 1}, 3, 1),
    ],
)
def test_when_it_stops_also_in_a_second_fit(scores, options, epochs, best):
    model, stop = plain(), EarlyStopping("score", **{"mode": "min", **options})
    for _ in range(2):
        assert len(fit(model, scripted(scores), stop).epoch) == epochs
        assert (stop.best_epoch, stop.stopped_epoch) == (best, epochs - 1)


@pytest.mark.parametrize(("name", "best"), [("val_recall", 0.9), ("val_loss", 0.1), ("mae", 0.1)])
def test_a_metric_declares_its_direction(name, best):
    stop, scores = EarlyStopping(name, patience=9), scripted([0.5, 0.9, 0.1, NAN], name)
    fit(plain(["recall", "mae"]), scores, stop, epochs=4, validation_data=([1.0], [1]))
    assert stop.best == best


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give fit validation_split"),
        ({"monitor": "acuracy", "mode": "max"}, "Did you mean 'accuracy'"),
        ({"monitor": "gap"}, "Pass mode="),
    ],
)
def test_a_monitor_that_cannot_work_is_refused_before_anything_changes(options, message):
    def gap(y_true, y_pred):
        return y_pred[:, 0]

    model = plain(["accuracy", gap])
    with pytest.raises(ValueError, match=message):
        fit(model, EarlyStopping("loss"), EarlyStopping(**options))
    assert (model.optimizer.iterations, model.history, model.weights) == (0, None, [])


def test_a_score_that_an_earlier_callback_fails_to_log_is_noticed_after_one_epoch():
    model = plain()
    with pytest.raises(ValueError, match="Did you mean 'score'"):
        fit(model, scripted([1]), EarlyStopping("scor", mode="min"))
    assert model.optimizer.iterations == 1


@pytest.mark.parametrize(
    ("own", "of_fit", "lines"), [(None, 2, 1), (None, 0, 0), (0, 2, 0), (1, 0, 1)]
)
def test_it_says_what_it_restored_unless_silenced(capsys, own, of_fit, lines):
    stop = EarlyStopping("loss", verbose=own, restore_best_weights=True)
    plain().fit([0.0], [1], epochs=3, callbacks=[scripted([2, 1, 3], "loss"), stop], verbose=of_fit)
    assert capsys.readouterr().out.count("Restored the weights of epoch 2.") == lines
