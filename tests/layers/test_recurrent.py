"""Recurrent layers against PyTorch in float64, and with masks against rows that run alone."""

import copy
import pickle

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, magnitude, require, run, sample
from xpnet import Input, Model, Sequential, layers, ops
from xpnet.errors import DataError, DivergenceError, ShapeError
from xpnet.graph.tracing import leaves

torch = require("torch")

X = sample((5, 4, 2))
MASK = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
EVERYTHING = {"return_sequences": True, "return_state": True}


class Doubled(xpnet.Layer):
    """A cell whose output is not its state, around a cell that is built by its first call."""

    state_size = (3, 3)

    def __init__(self, dropout=0.0, **options):
        super().__init__(**options)
        self.inner, self.last = layers.LSTMCell(3, dropout=dropout), layers.Dense(2)

    def call(self, x, states):
        h, states = self.inner(x, states)
        return 2 * self.last(h), states


def with_random_weights(layer, x=X):
    layer(x)
    layer.set_weights([sample(w.shape, seed=n) / 2 for n, w in enumerate(layer.weights)])
    return layer


def close(actual, expected):
    for mine, wanted in zip(leaves(actual), leaves(expected), strict=True):
        wanted = np.asarray(wanted, "float32")
        assert_matches(np.asarray(mine), wanted, slack=10, scale=magnitude(wanted))


def in_torch(kind, x, states, weights):
    """Run PyTorch's layer in both directions, on weights in Keras's layout."""
    module = getattr(torch.nn, kind)(2, 3, batch_first=True, bidirectional=True).double()
    order = [3, 4, 5, 0, 1, 2, 6, 7, 8] if kind == "GRU" else slice(None)
    given = {}
    for suffix, (kernel, recurrent, bias) in (("l0", weights[:3]), ("l0_reverse", weights[3:])):
        biases = bias if kind == "GRU" else (bias, 0 * bias)
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        for name, value in zip(names, (kernel.T, recurrent.T, *biases), strict=True):
            given[f"{name}_{suffix}"] = value[order]
    lstm = kind == "LSTM"
    first = (torch.stack(states[::2]), torch.stack(states[1::2])) if lstm else torch.stack(states)
    y, last = torch.func.functional_call(module, given, (x, first))
    return [y, last[0][0], last[1][0], last[0][1], last[1][1]] if lstm else [y, *last]


@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
def test_values_and_gradients_in_both_directions(backend, kind):
    inner = getattr(layers, "SimpleRNN" if kind == "RNN" else kind)(3, **EVERYTHING)
    layer = with_random_weights(layers.Bidirectional(inner))
    states = [sample((5, 3), seed=n) for n in range(4 if kind == "LSTM" else 2)]
    arrays = X, *states, *layer.get_weights()
    tensors = [torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in arrays]
    expected = in_torch(kind, tensors[0], tensors[1:-6], tensors[-6:])
    dys = [sample(tuple(y.shape), seed=9 + n) for n, y in enumerate(expected)]
    sum((y * torch.tensor(dy)).sum() for y, dy in zip(expected, dys, strict=True)).backward()

    def everything(given, dys):
        def total(given):
            ys = layer(given[0], initial_state=given[1:])
            return sum(ops.sum(y * dy) for y, dy in zip(ys, dys, strict=True))

        return layer(given), xpnet.grad(total)(given), xpnet.grad(total, wrt=layer.weights)(given)

    expected = [y.detach() for y in expected]
    close(run(backend, everything, [X, *states], dys), [expected, [t.grad for t in tensors]])
    eager = layer(backend.asarray(X), initial_state=states)
    close(list(map(backend.to_numpy, eager)), expected)


MASKED = {
    "GRU": lambda **how: layers.GRU(3, reset_after=False, **how),
    "backwards": lambda **how: layers.LSTM(3, go_backwards=True, **how),
    "stack": lambda **how: layers.RNN([layers.GRUCell(4), Doubled()], **how),
    "both ways": lambda **how: layers.Bidirectional(layers.LSTM(3, **how), None),
}


@pytest.mark.parametrize("sequences", [False, True])
@pytest.mark.parametrize("case", MASKED)
def test_a_masked_row_gives_what_its_steps_give_alone(case, sequences):
    layer = with_random_weights(MASKED[case](return_sequences=sequences, return_state=True))
    padded = np.where(MASK[..., None], X, np.float32("nan"))
    found = leaves(layer(padded, mask=MASK))
    kept = MASK[:, ::-1] if case == "backwards" else MASK
    for row in range(4):
        alone = [y[0] for y in leaves(layer(X[None, row, MASK[row]]))]
        close([y[row, kept[row]] if y.ndim == 3 else y[row] for y in found], alone)
    assert not any(y[4].any() for y in found)
    if sequences:
        np.testing.assert_array_equal(leaves(layer.compute_mask(X, MASK))[0], kept)


def test_padding_reaches_no_gradient(backend):
    layer = with_random_weights(layers.Bidirectional(layers.LSTM(3, **EVERYTHING)))

    def gradients(x, mask):
        def total(x):
            return sum(ops.sum(y * y) for y in layer(x, mask=mask))

        return xpnet.grad(total)(x), xpnet.grad(total, wrt=layer.weights)(x)

    by_x, by_weights = run(backend, gradients, np.where(MASK[..., None], X, np.nan), MASK)
    alone = [xpnet.jit(gradients, compile=False)(X[None, n, MASK[n]], None) for n in range(4)]
    alone = [[backend.to_numpy(g) for g in leaves(each)] for each in alone]
    close(by_x[MASK], np.concatenate([each[0][0] for each in alone]))
    assert not by_x[~MASK].any()
    close(by_weights, [sum(each) for each in zip(*(each[1:] for each in alone), strict=True)])


def test_a_cell_that_makes_nan_of_padding_has_the_gradient_of_its_rows_alone():
    class Direction(xpnet.Layer):
        state_size = X.shape[2]

        def build(self, shape):
            self.kernel = self.add_weight((shape[1], shape[1]))

        def call(self, x, states):
            z = x @ self.kernel + states[0]
            return (h := z / ops.sqrt(ops.sum(z * z, axis=1, keepdims=True))), [h]

    layer = with_random_weights(layers.RNN(Direction()))
    gradient = xpnet.grad(lambda x, mask: ops.sum(layer(x, mask=mask)), wrt=layer.weights)
    close(gradient(X, MASK), [sum(gradient(X[None, n, MASK[n]], None)[0] for n in range(4))])


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("start", [None, [sample((5, 3))]], ids=["zeros", "given"])
def test_a_masked_step_repeats_the_output_before_it_or_is_zero(zeros, start):
    layer = with_random_weights(layers.GRU(3, zero_output_for_mask=zeros, **EVERYTHING))
    y, state = layer(X, initial_state=start, mask=MASK)
    before = np.concatenate([np.zeros_like(y[:, :1]), y[:, :-1]], 1)
    np.testing.assert_array_equal(y[~MASK], 0 * y[~MASK] if zeros else before[~MASK])
    np.testing.assert_array_equal(state[4], start[0][4] if start else 0)


def test_masks_pass_through_a_model_that_is_given_states():
    ids, start = Input((None,), dtype="int32"), Input((3,))
    x = layers.Embedding(4, 2, mask_zero=True)(ids)
    x = layers.Bidirectional(layers.GRU(3, return_sequences=True))(x, initial_state=[start, start])
    x, state = layers.GRU(3, go_backwards=True, **EVERYTHING)([x, start])
    model = Model([ids, start], [layers.GlobalAveragePooling1D()(x), state])
    given = sample((1, 3))
    close(model([np.array([[0, 1, 3, 0, 0]]), given]), model([np.array([[1, 3]]), given]))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("which", ["dropout", "recurrent_dropout"])
def test_dropout_is_the_same_at_every_step(which, traced):
    layer = layers.SimpleRNN(8, None, False, return_sequences=True, seed=0, **{which: 0.5})
    x = np.ones((50, 3, 8), "float32") * (which == "dropout")
    layer(x)
    layer.set_weights([np.eye(8), np.eye(8) * (which != "dropout")])

    def apply(x, training):
        return layer(x, initial_state=np.ones((1, 8)), training=training)

    apply = xpnet.jit(apply, compile=False) if traced else apply
    y = apply(x, True)
    kept = y[:, :1] != 0
    np.testing.assert_array_equal(y, kept * np.c_[[2, 2, 2] if which == "dropout" else [2, 4, 8]])
    assert 0.4 < kept.mean() < 0.6
    assert len(np.unique(kept, axis=0)) > 30
    assert (apply(x, True) != y).any()
    assert (apply(x, False) == 1).all()


@pytest.mark.parametrize(
    "cell",
    [
        lambda: Doubled(0.5),
        lambda: layers.GRUCell(3, dropout=0.5, recurrent_dropout=0.1, reset_after=False),
    ],
    ids=["inside a user's", "a mask for each gate"],
)
def test_a_dropped_feature_has_no_gradient_at_any_step(cell):
    layer, x = layers.RNN(cell(), return_sequences=True), sample((20, 3, 8))
    dropped = xpnet.grad(lambda x: ops.sum(layer(x, training=True)))(x)[:, 1:] == 0
    assert 0.05 < dropped.mean() < 0.6
    assert (dropped == dropped[:, :1]).all()


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_a_mask_for_each_gate_keeps_the_gates_in_their_places(kind):
    layer = with_random_weights(kind(3, dropout=1e-7, recurrent_dropout=1e-7))
    close(layer(X, training=True), layer(X))


def test_settings_reach_the_cell_and_its_copies():
    layer = layers.LSTM(3, recurrent_regularizer="l2")
    layer.units, layer.dropout = 4, 0.25
    model = Sequential(
        [Input((None, 2)), layer, layers.RepeatVector(2), layers.Bidirectional(layer)]
    )
    for cell in (layer.cell, model.layers[2].backward_layer.cell):
        assert (cell.units, cell.dropout) == (4, 0.25)
    model.layers[2].forward_layer.dropout = 0.5
    layer.cell.recurrent_dropout = 0.125
    for twin in (xpnet.models.clone_model(model), Sequential.from_config(model.get_config())):
        assert (twin.layers[0].cell.units, twin.layers[0].cell.dropout) == (4, 0.25)
        assert twin.layers[0].cell.recurrent_dropout == 0.125
        assert twin.layers[2].forward_layer.cell.dropout == 0.5
    assert len(model.losses) == 3
    recurrent = layer.cell.recurrent_kernel.numpy()
    close(recurrent @ recurrent.T, np.eye(4))
    with pytest.raises(ValueError, match="already built with units=4"):
        layer.units = 5
    assert not layers.Bidirectional(
        layers.RNN(Doubled()), trainable=False
    ).forward_layer.cell.trainable


def test_a_model_trains_and_is_saved_cloned_and_described(tmp_path):
    x = Input((None, 2))
    both = layers.Bidirectional(layers.RNN([layers.GRUCell(2), Doubled(0.1)], True), "sum")
    _, *states = layers.LSTM(3, return_state=True, dropout=0.1)(both(x))
    y = layers.LSTM(3)(x, initial_state=states)
    model = Model(x, layers.Dense(1)(y))
    assert not {*both.forward_layer.weights} & {*both.backward_layer.weights}
    model.compile(xpnet.optimizers.Adam(0.05), "mse", jit=False)
    before = model.evaluate(X, X[:, 0, :1])[0]
    model.fit(X, X[:, 0, :1], batch_size=3, epochs=8, verbose=0)
    assert model.evaluate(X, X[:, 0, :1])[0] < 0.7 * before

    model.save(tmp_path / "model.xpnet")
    copies = [xpnet.load(tmp_path / "model.xpnet", custom_objects=[Doubled]), copy.deepcopy(model)]
    copies.append(pickle.loads(pickle.dumps(model)))
    for twin in (xpnet.models.clone_model(model), Model.from_config(model.get_config())):
        assert not {*twin.weights} & {*model.weights}
        twin.set_weights(model.get_weights())
        copies.append(twin)
    for twin in copies:
        np.testing.assert_array_equal(twin(X[:, :3]), model(X[:, :3]))
    model.summary(print_fn=(text := []).append)
    assert "(None, None, 2)" in text[0]
    close(model.layer_outputs(X)[both.name], both(X))


def test_ids_that_a_cell_looks_up_are_checked():
    class Summing(xpnet.Layer):
        state_size = 2

        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(5, 2)

        def call(self, x, states):
            return (h := states[0] + self.table(x[:, 0])), h

    model = Sequential([Input((3, 1), dtype="int32"), layers.RNN(Summing())])
    ids = np.arange(6).reshape(2, 3, 1)
    close(model.predict(ids % 5), model.get_weights()[0][ids[..., 0] % 5].sum(1))
    with pytest.raises(DataError, match=r"Row 1 of x .* not 5"):
        model.predict(ids)


def test_a_state_that_explodes_is_blamed():
    growing = layers.SimpleRNN(1, None, recurrent_initializer=xpnet.initializers.Constant(1e20))
    model = Sequential([growing, layers.Dense(1)])
    model.compile("sgd", "mse", jit=False)
    with pytest.raises(DivergenceError, match=r"infinity came from matmul in .*simple_rnn_cell"):
        model.fit(X, X[:, 0, 0], verbose=0)


class Growing(xpnet.Layer):
    state_size = 1

    def call(self, x, states):
        return x, [x]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: layers.GRU(3)(X[:, 0]), ShapeError, "return_sequences=True"),
        (lambda: layers.GRU(3)(X[..., None]), ShapeError, r"\(batch, steps, features\)"),
        (lambda: layers.GRU(3)(X[:, :0]), ShapeError, "at least one step"),
        (lambda: with_random_weights(layers.GRU(3))(X[..., :1]), ShapeError, "of 2 features"),
        (lambda: layers.GRU(3)(X, mask=MASK.T), ShapeError, r"mask must .* \(5, 4\)"),
        (lambda: layers.LSTM(2)(X, initial_state=X[:, 0]), ShapeError, "must be 2 arrays"),
        (lambda: layers.GRU(3)(X, initial_state=X[:, 0]), ShapeError, r"\(5, 3\), not .*\(5, 2\)"),
        (lambda: layers.GRU(2)([X, X[:, 0]], initial_state=X[:, 0]), ValueError, "not both"),
        (lambda: layers.RNN(Growing())(X), ShapeError, "new states of <Growing"),
        (lambda: layers.RNN(layers.Dense(3)), TypeError, "state_size"),
        (lambda: layers.LSTM(3, return_sequence=True), TypeError, "return_sequences"),
        (lambda: layers.LSTM(3, dropout=1), ValueError, "dropout"),
        (lambda: layers.Bidirectional(layers.Dense(3)), TypeError, "an LSTM"),
        (lambda: layers.Bidirectional(layers.GRU(2))([X, X[:, 0]]), ShapeError, "2 arrays"),
        (
            lambda: layers.Bidirectional(layers.GRU(3), backward_layer=layers.GRU(3)),
            ValueError,
            "go_backwards=True",
        ),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
