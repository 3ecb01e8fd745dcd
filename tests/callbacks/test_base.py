import pytest

from nets import echo
from xpnet.callbacks import (
    Callback,
    CallbackList,
    CSVLogger,
    EarlyStopping,
    History,
    LambdaCallback,
    ReduceLROnPlateau,
)
from xpnet.optimizers import SGD

X = [1.0, 2.0, 3.0, 4.0]


def test_hooks_run_in_order(backend):
    events, callback = [], Callback()
    for hook in ("train", "epoch", "batch"):
        for moment in ("begin", "end"):
            name = f"on_{hook}_{moment}"
            setattr(callback, name, lambda *args, name=name: events.append((name, *args[:-1])))
    model = echo(backend, 1, loss="mse")
    history = model.fit(X, X, epochs=4, initial_epoch=3, batch_size=2, callbacks=[callback])
    batches = [(f"on_batch_{moment}", n) for n in (0, 1) for moment in ("begin", "end")]
    epoch = [("on_epoch_begin", 3), *batches, ("on_epoch_end", 3)]
    assert events == [("on_train_begin",), *epoch, ("on_train_end",)]
    assert (history.epoch, callback.model, callback.params["steps"]) == ([3], model, 2)


@pytest.mark.parametrize(("hook", "steps"), [("on_epoch_end", 8), ("on_train_batch_end", 2)])
def test_stop_training_ends_this_fit_alone(backend, hook, steps):
    model, callback = echo(backend, 1, loss="mse"), Callback()
    setattr(callback, hook, lambda number, logs: setattr(model, "stop_training", number == 1))
    model.fit(X, X, epochs=9, batch_size=1, callbacks=[callback], verbose=0)
    assert model.optimizer.iterations == steps
    assert model.fit(X, X, epochs=2, batch_size=1, verbose=0).epoch == [0, 1]


def test_a_callback_can_set_the_rate_and_add_to_the_history(backend):
    class Halt(Callback):
        def on_epoch_end(self, epoch, logs):
            logs["rate"] = self.model.optimizer.learning_rate
            self.model.optimizer.learning_rate = 0

    model = echo(backend, 1, loss="mse", optimizer=SGD(0.125))
    history = model.fit([1], [0], epochs=3, callbacks=[Halt()], verbose=0)
    assert history.history == {"loss": [1, 0.25, 0.25], "rate": [0.125, 0, 0]}


def test_epoch_hooks_do_not_ask_for_single_steps():
    ours = [History(), Callback(), EarlyStopping(), ReduceLROnPlateau(), CSVLogger("log.csv")]
    assert not CallbackList([*ours, LambdaCallback(on_epoch_end=print)]).watches("train")
    assert CallbackList([LambdaCallback(on_train_batch_end=print)]).watches("train")


def test_a_hook_that_would_never_run_is_refused():
    class Misspelt(Callback):
        def on_epoch_ended(self, epoch, logs): ...

    with pytest.raises(TypeError, match="on_epoch_ended would never be called"):
        CallbackList([Misspelt()])
    with pytest.raises(ValueError, match="Did you mean 'on_epoch_end'"):
        LambdaCallback(on_epoch_ended=print)
