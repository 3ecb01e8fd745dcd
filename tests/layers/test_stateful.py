"""Stateful layers: pieces of sequences, a batch at a time, against the whole sequences at once."""

import copy

import numpy as np
import pytest

import xpnet
from numerics import sample
from xpnet import Input, Sequential, layers
from xpnet.errors import DataError, DivergenceError, ShapeError

WHOLE = sample((3, 20, 2))
# Five batches of three rows, of which the last lacks one.
X = WHOLE.reshape(3, 5, 4, 2).swapaxes(0, 1).reshape(15, 4, 2)[:14]
Y = X[..., :1]


def network(rows=3, stateful=True, rate=0.0, jit=False):
    xpnet.seed(0)
    lstm = layers.LSTM(3, return_sequences=True, stateful=stateful)
    model = Sequential([Input((None, 2), batch_size=rows), lstm, layers.Dense(1)])
    model.compile(xpnet.optimizers.SGD(rate), "mse", jit=jit)
    return model


def expected():
    y = np.asarray(network(stateful=False)(WHOLE))
    return y.reshape(3, 5, 4, 1).swapaxes(0, 1).reshape(15, 4, 1)[:14]


def states(model):
    return np.stack([state.numpy() for state in model.layers[0].states])


def close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, 1e-4, 1e-6)


def test_each_batch_goes_on_from_the_one_before(backend):
    model, wanted = network(jit=backend.jit), expected()
    close(model.predict(X), wanted)
    model.reset_states()
    close(np.concatenate([model.predict(X[n : n + 3]) for n in range(0, 14, 3)]), wanted)
    model.reset_states()
    close(np.concatenate([model(X[n : n + 3]) for n in range(0, 14, 3)]), wanted)
    last = states(model)
    model.reset_states()
    close(model.fit(X, Y, shuffle=False, verbose=0).history["loss"], np.mean((wanted - Y) ** 2))
    close(states(model), last)


def test_scores_and_sources_keep_the_batches():
    model, wanted = network(), expected()
    close(model.evaluate(X, Y, sample_weight=np.ones(14))[0], np.mean((wanted - Y) ** 2))
    model.reset_states()
    close(model.predict(X[n : n + 3] for n in range(0, 14, 3)), wanted)
    model.reset_states()
    watcher = xpnet.callbacks.LambdaCallback(on_predict_batch_end=lambda batch, logs: None)
    close(model.predict(X, callbacks=[watcher]), wanted)


def test_fit_keeps_the_order_and_validation_leaves_no_mark():
    model, errors = network(), (expected() - Y) ** 2
    with pytest.warns(UserWarning, match="stateful, so fit keeps the rows in order"):
        history = model.fit(X, Y, validation_split=0.25, verbose=0).history
    close([*history["loss"], *history["val_loss"]], [errors[:9].mean(), errors[9:].mean()])
    close(model.predict(X[9:]), expected()[9:])


def test_looking_at_a_model_leaves_its_states():
    model = network()
    model.predict(X[:3])
    before = states(model)
    model.summary(print_fn=len)
    close(model.layer_outputs(X[3:])[model.layers[1].name], expected()[3:])
    model.layer_statistics(X, Y)
    model.worst_mistakes(X, Y)
    for spoiled in (X.copy(), X[:3].copy()):
        spoiled[-1] = np.nan
        with pytest.raises(DataError, match="nan at row"):
            model.predict(spoiled)
    np.testing.assert_array_equal(states(model), before)


def test_checking_ids_leaves_the_states():
    def made(stateful):
        xpnet.seed(0)
        both = layers.Bidirectional(layers.GRU(2, stateful=stateful, return_sequences=True))
        return Sequential([Input((None,), 1, "int32"), layers.Embedding(5, 2), both])

    ids = np.arange(6).reshape(3, 2) % 5
    forwards = made(False).predict(ids.reshape(1, 6))[..., :2]
    close(made(True).predict(ids)[..., :2].reshape(1, 6, 2), forwards)


def test_a_model_file_holds_the_states_and_a_file_of_weights_does_not(tmp_path):
    model = network()
    model.predict(X[:3])
    model.save(tmp_path / "model.xpnet")
    loaded = xpnet.load(tmp_path / "model.xpnet")
    for twin in (copy.deepcopy(loaded), loaded):
        close(twin.predict(X[3:]), expected()[3:])
    for twin in (xpnet.models.clone_model(loaded), Sequential.from_config(loaded.get_config())):
        assert states(twin).shape == (2, 3, 3)
    single = network(rows=1)
    single.load_weights(tmp_path / "model.xpnet")
    close(single.predict(X[::3]), expected()[::3])


def test_a_checkpoint_resumes_with_the_states(tmp_path):
    options = {"shuffle": False, "verbose": 0, "validation_data": (X[:3], Y[:3])}
    straight, resumed = network(rate=0.1), network(rate=0.1)
    straight.fit(X, Y, epochs=2, **options)
    network(rate=0.1).fit(X, Y, checkpoint=tmp_path, **options)
    resumed.fit(X, Y, epochs=2, checkpoint=tmp_path, **options)
    np.testing.assert_array_equal(resumed.predict(X), straight.predict(X))


def test_a_diverged_fit_takes_the_states_back_with_the_weights():
    model = network(rate=1e30)
    with pytest.raises(DivergenceError):
        model.fit(X, Y, shuffle=False, verbose=0)
    assert np.isfinite(states(model)).all()


class Subclass(xpnet.Model):
    def __init__(self):
        super().__init__()
        self.gru = layers.GRU(2, stateful=True)

    def call(self, x):
        return self.gru(x)


def test_the_batch_size_may_come_from_build_or_a_first_call():
    with pytest.raises(ShapeError, match=r"Input\(shape, batch_size"):
        Subclass().predict(X)
    built, called = Subclass(), Subclass()
    built.build((3, None, 2))
    called(X[:3])
    assert built.gru.states[0].shape == called.gru.states[0].shape == (3, 2)
    assert not built.gru.states[0].numpy().any()
    assert called.predict(X).shape == (14, 2)
    outer = Sequential([Input((4, 2), 3), Sequential([layers.GRU(2, stateful=True)])])
    assert xpnet.models.clone_model(outer).layers[0].layers[0].states[0].shape == (3, 2)
    assert layers.GRU(2, stateful=True).compute_output_shape((3, 4, 2)) == (3, 2)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.fit(X, Y, batch_size=2, shuffle=False),
        lambda model: model.fit(X, Y, shuffle=False, validation_split=0.2, validation_batch_size=2),
        lambda model: model.evaluate(X, Y, batch_size=32),
        lambda model: model.predict(X, batch_size=1),
        lambda model: model.predict_on_batch(X),
        lambda model: model.train_on_batch(X, Y),
        lambda model: model(X),
    ],
)
def test_another_batch_size_is_refused(use):
    with pytest.raises(ShapeError, match="3 rows"):
        use(model := network())
    assert not states(model).any()


def test_export_is_refused(tmp_path):
    with pytest.raises(ValueError, match="stateful"):
        xpnet.interop.to_onnx(network(), tmp_path / "model.onnx")
