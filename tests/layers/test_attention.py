"""Attention against PyTorch, in values and gradients. `keras_parity` compares it with Keras."""

import tracemalloc

import numpy as np
import onnxruntime
import pytest
import torch

import xpnet
from xpnet import layers, ops
from xpnet.errors import ShapeError
from xpnet.interop import to_onnx
from xpnet.ops import attention

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


@pytest.fixture(params=["whole", "blocks"])
def cut(request, monkeypatch):
    """Make even short sequences take the loop over blocks, the last of which is not full."""
    if request.param == "blocks":
        monkeypatch.setattr(attention, "_MOST_AT_ONCE", 1)
        monkeypatch.setattr(attention, "_BLOCK", 3)


def randomized(layer, *inputs):
    layer(*inputs)
    layer.set_weights([normal(*weight.shape) / 2 for weight in layer.weights])
    return layer


def value_and_gradients(backend, function, arrays, dy, weights=()):
    def total(*xs):
        return ops.sum(function(*xs) * ops.convert_to_tensor(dy))

    def everything(*xs):
        by_inputs = xpnet.grad(lambda xs: total(*xs))(list(xs))
        by_weights = xpnet.grad(total, wrt=weights)(*xs) if weights else []
        return [function(*xs), *by_inputs, *by_weights]

    return list(map(backend.to_numpy, backend.prepare(everything)(*map(backend.float32, arrays))))


def assert_as_in_torch(found, function, arrays, dy):
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y = function(*tensors)
    expected = [y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(dy).double())]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=2e-5)


def test_multi_head_attention_with_every_mask(backend, cut):
    inputs, dy = [normal(3, 7, 6), normal(3, 5, 4), normal(3, 5, 3)], normal(3, 7, 6)
    real_queries, real_keys = np.arange(7) < [[7], [4], [0]], np.arange(5) < [[5], [2], [0]]
    pairs = RNG.random((3, 7, 5)) < 0.8
    layer = layers.MultiHeadAttention(2, 3, value_dim=5, sliding_window=4)
    randomized(layer, *map(backend.float32, inputs))

    def ours(*xs):
        masks = {"query_mask": real_queries, "key_mask": real_keys, "attention_mask": pairs}
        return layer(*xs, use_causal_mask=True, **masks)

    def theirs(query, value, key, *w):
        behind = np.arange(7)[:, None] - np.arange(5)
        seen = pairs & real_queries[:, :, None] & real_keys[:, None] & (behind >= 0) & (behind < 4)
        projected = (
            torch.einsum("btf,fhd->bhtd", x, w[2 * n]) + w[2 * n + 1][:, None]
            for n, x in enumerate((query, key, value))
        )
        mask = torch.tensor(seen[:, None])
        heads = torch.nn.functional.scaled_dot_product_attention(*projected, mask)
        return torch.einsum("bhtd,hdf->btf", heads, w[6]) + w[7]

    found = value_and_gradients(backend, ours, inputs, dy, layer.weights)
    assert_as_in_torch(found, theirs, [*inputs, *layer.get_weights()], dy)


def test_the_function_with_a_bias_and_shared_heads(backend, cut):
    inputs = [normal(2, 7, 4, 3), normal(2, 5, 2, 3), normal(2, 5, 2, 6), normal(4, 7, 5)]
    dy, real = normal(2, 7, 4, 6), (np.arange(5) < [[5], [3]])[:, None, None]

    def theirs(*xs):
        bias = xs[3].masked_fill(torch.tensor(~real), -torch.inf)
        return torch.nn.functional.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in xs[:3]), bias, scale=0.3, enable_gqa=True
        ).transpose(1, 2)

    found = value_and_gradients(
        backend, lambda *xs: ops.dot_product_attention(*xs, mask=real, scale=0.3), inputs, dy
    )
    assert_as_in_torch(found, theirs, inputs, dy)


def test_a_soft_cap_limits_the_scores():
    query, key = np.full((1, 1, 1, 1), 100.0), np.array([1.0, -1.0]).reshape(1, 2, 1, 1)
    y = ops.dot_product_attention(query, key, key, attn_logits_soft_cap=0.5)
    assert y.item() == pytest.approx(np.tanh(0.5))


def test_dropout_draws_anew_for_each_weight_and_the_gradient_sees_the_same(backend, cut):
    # With equal scores and an identity for the values, the result shows each weight.
    layer, dy = layers.Attention(dropout=0.25), normal(2, 7, 64)
    query, value = np.zeros((2, 7, 64)), np.stack([np.eye(64)] * 2)
    layer([backend.float32(query), backend.float32(value)])

    def weighted(value, query):
        y = layer([query, value], training=True)
        return ops.sum(y * ops.convert_to_tensor(dy)), y

    step = backend.prepare(xpnet.value_and_grad(weighted, has_aux=True))
    patterns = set()
    for _ in range(2):
        (_, y), gradient = step(backend.float32(value), backend.float32(query))
        weights = backend.to_numpy(y)
        np.testing.assert_allclose(np.unique(weights), [0, 1 / 48], rtol=1e-6)
        assert (weights == 0).mean() == pytest.approx(0.25, abs=0.06)
        np.testing.assert_allclose(backend.to_numpy(gradient), weights.mT @ dy, atol=1e-6)
        patterns |= {row.tobytes() for row in weights.reshape(-1, 64)}
    assert len(patterns) == 28


@pytest.mark.parametrize("kind", [layers.Attention, layers.AdditiveAttention])
def test_a_padded_batch_gives_what_its_rows_give_alone(kind, cut):
    x, lengths = normal(3, 7, 4), [7, 4, 0]
    layer, real = randomized(kind(use_scale=True), [x, x]), np.arange(7) < np.c_[lengths]
    y = layer([x, x], mask=[real, real])
    for row, padded, length in zip(x, y, lengths, strict=True):
        if length:
            alone = row[None, :length]
            np.testing.assert_allclose(padded[:length], layer([alone, alone])[0], atol=1e-6)
        assert not padded[length:].any()


@pytest.mark.parametrize("kind", ["heads", "dot", "additive"])
def test_nan_in_the_padding_reaches_no_result_or_gradient(kind, cut):
    layer = {
        "heads": layers.MultiHeadAttention(2, 3, use_gate=True),
        "dot": layers.Attention(use_scale=True),
        "additive": layers.AdditiveAttention(),
    }[kind]
    real = np.arange(7) < np.c_[[7, 4, 0]]

    def total(xs):
        if kind == "heads":
            return ops.sum(layer(*xs, query_mask=real, key_mask=real) ** 2)
        return ops.sum(layer(xs, mask=[real, real]) ** 2)

    def everything(xs):
        return [total(xs), *xpnet.grad(total)(xs), *xpnet.grad(total, wrt=layer.weights)(xs)]

    xs = list(normal(3, 3, 7, 4))
    spoiled = [np.where(real[..., None], x, np.nan) for x in xs]
    for expected, found in zip(everything(xs), everything(spoiled), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, equal_nan=False)


def test_masks_and_scores_along_several_axes():
    image, real = normal(2, 3, 4, 5), RNG.random((2, 3, 4)) < 0.7
    pairs, flat = RNG.random((3, 1, 3, 4)) < 0.8, image.reshape(2, 12, 5)
    layer = randomized(layers.MultiHeadAttention(2, 3), image, image)
    y, scores = layer(
        image, image, value_mask=real, attention_mask=pairs, return_attention_scores=True
    )
    seen = np.broadcast_to(pairs, (3, 4, 3, 4)).reshape(12, 12) & real.reshape(2, 1, 12)
    np.testing.assert_allclose(y.reshape(2, 12, 5), layer(flat, flat, attention_mask=seen), 0, 1e-5)
    assert layer.compute_output_shape(image.shape, image.shape) == y.shape
    assert scores.shape == (2, 2, 3, 4, 3, 4)
    np.testing.assert_array_equal(scores[:, 0].reshape(2, 12, 12) > 0, seen)
    np.testing.assert_allclose(scores.sum((-2, -1)), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mha, x: mha(x, x, x[:, :2]), "value and key may differ only in the last axis"),
        (lambda mha, x: mha(x), r"for self-attention, layer\(x, x\)"),
        (lambda mha, x: mha(x, x[:, :0]), "no keys"),
        (lambda mha, x: mha(x, x[:1]), "query and value may differ only"),
        (lambda mha, x: mha(x[0], x[0]), r"takes shape \(batch, steps, features\)"),
        (lambda mha, x: mha(x, x, attention_mask=x[..., 0]), r"pass \(batch, 1, keys\)"),
        (lambda mha, x: mha(x, x, value_mask=x), "value_mask has shape"),
        (lambda mha, x: mha(x[None], x[None], use_causal_mask=True), "one axis of steps"),
        (lambda mha, x: layers.MultiHeadAttention(1, 1, attention_axes=2)(x, x), "the features"),
        (lambda mha, x: layers.Attention()(x), r"takes a list: \[query, value\]"),
        (lambda mha, x: layers.Attention()([x, x[..., :2]]), "the same number of features"),
        (lambda mha, x: layers.Attention()([x, x], mask=x[..., 0]), "mask must be a list"),
        (lambda mha, x: ops.dot_product_attention(x, x, x), "batch, queries, heads"),
    ],
)
def test_inputs_that_do_not_fit(call, message):
    with pytest.raises(ShapeError, match=message):
        call(layers.MultiHeadAttention(2, 3), normal(2, 3, 4))


def masked_model():
    ids = xpnet.Input((None,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True)(ids)
    x, _ = layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x, return_attention_scores=True)
    x = layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x, use_causal_mask=True)
    x = layers.GlobalAveragePooling1D()(layers.Attention()([x, x]))
    return xpnet.Model(ids, layers.Dense(1)(x))


@pytest.mark.filterwarnings("error")
def test_a_model_passes_its_masks_through_attention(cut):
    model, ids = masked_model(), np.array([[3, 1, 4, 1, 5], [2, 7, 0, 0, 0], [0, 0, 0, 0, 0]])
    model.compile("adam", "mse", jit=False)
    assert np.isfinite(model.fit(ids, np.ones(3), batch_size=2, verbose=0).history["loss"])
    y = model.predict(ids)
    np.testing.assert_allclose(y[1], model.predict(ids[1:2, :2])[0], atol=1e-6)
    assert np.isfinite(y).all()


@pytest.mark.parametrize("backend", ["numpy-interpreted", "numpy-compiled"], indirect=True)
def test_memory_is_linear_in_the_length(backend, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 8)
    layer, x = layers.MultiHeadAttention(1, 2, dropout=0.1), normal(1, 1000, 2)
    layer(x[:, :2], x[:, :2])

    def total(x):
        return ops.sum(layer(x, x, value_mask=x[..., 0] < 1, use_causal_mask=True, training=True))

    step = backend.prepare(xpnet.grad(total))
    step(x[:, :600])  # The first call imports the compiler.
    tracemalloc.start()
    try:
        step(x)
        assert tracemalloc.get_traced_memory()[1] < 3 * 1000**2  # A score takes 4 bytes.
    finally:
        tracemalloc.stop()


def test_an_export_takes_any_length(tmp_path):
    model, ids = masked_model(), RNG.integers(9, size=(2, 530), dtype="int32")
    model.compile("sgd", "mse", jit=False)
    to_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for x in (ids, ids[:, :3]):
        (y,) = session.run(None, {session.get_inputs()[0].name: x})
        np.testing.assert_allclose(y, model.predict(x), atol=1e-6)
