"""Models with loops and attention, for the exporters."""

import numpy as np

import loop_cases
import xpnet
from xpnet import layers, ops


class Case(xpnet.Layer):
    """A function of `loop_cases` on `(batch, steps, 3)`, for all rows together or for each."""

    def __init__(self, case, each_row=False):
        super().__init__()
        self.case, self.each_row = case, each_row

    def build(self, input_shape):
        self.w, self.u = self.add_weight((3, 8)), self.add_weight((2, 8))

    def call(self, x):
        if self.each_row:
            return ops.vectorized_map(lambda row: self.results(row[None, ...])[0, :], x)
        return self.results(x)

    def results(self, x):
        found = loop_cases.results(self.case, ops.moveaxis(x, 1, 0), self.w.value, self.u.value)
        flat = ops.concatenate([ops.ravel(ops.cast(y, "float32")) for y in found if y.size])
        return ops.broadcast_to(flat, (x.shape[0], flat.shape[0]))


def randomized(model):
    """Give biases values too, so that they count."""
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.4, weight.shape) for weight in model.weights])
    return model


def recurrent(length):
    x = xpnet.Input((length, 3))
    masked = layers.Masking()(x)
    ys, h, c = layers.LSTM(4, return_sequences=True, return_state=True)(masked)
    ends = [
        layers.LSTM(4, go_backwards=True)(ys, initial_state=[h, c]),
        layers.Bidirectional(layers.GRU(2, return_sequences=True))(masked),
        layers.GRU(3, reset_after=False)(x),
        layers.SimpleRNN(2, return_sequences=True, go_backwards=True)(x),
        layers.RNN([layers.GRUCell(2), layers.LSTMCell(3)])(masked),
        layers.GlobalAveragePooling1D()(layers.TimeDistributed(layers.Dense(2))(ys)),
        layers.GRU(2, return_sequences=True)(layers.RepeatVector(3)(c)),
    ]
    return randomized(xpnet.Model(x, ends))


def attending(length):
    ids = xpnet.Input((length,), dtype="int32")
    x = layers.Embedding(7, 4, mask_zero=True)(ids)
    ends = [
        layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        layers.GlobalAveragePooling1D()(layers.Attention()([x, x])),
        layers.AdditiveAttention()([x, layers.GRU(4, return_sequences=True)(x)]),
    ]
    return randomized(xpnet.Model(ids, ends))


def padded(model, rows, length):
    """Return an input whose rows end, or start, with zeros. The last of several is all zeros."""
    rng, (symbol,) = np.random.default_rng(1), model.inputs
    x = rng.uniform(1, 7, (rows, length, *symbol.shape[2:])).astype(symbol.dtype)
    x = x if symbol.dtype.kind == "i" else x / 3 - 1
    x[0, length // 2 + 1 :], x[1:2, :1], x[2:][-1:] = 0, 0, 0
    return x
