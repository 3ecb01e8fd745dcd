"""Functions of `xpnet.ops`, operators and slices in functional models."""

import copy
import functools
import pickle

import numpy as np
import pytest

import xpnet
from numerics import require, sample
from saved_models import rewrite
from xpnet import activations, layers, ops
from xpnet.errors import ModelFileError, ShapeError, TraceError

TABLE = sample((5, 4), seed=1)
# Each means the same for a symbol and for NumPy's arrays.
EXPRESSIONS = [
    *("x[:, 0]", "x[..., ::-2, None]", "x[:, [3, 0]]", "-x", "abs(x)", "x ** 2", "2 ** x", "1 / x"),
    *("x + TABLE", "TABLE - x", "TABLE * x", "x / x[:, :1]", "x // 0.5", "x % 0.5", "x @ TABLE.T"),
    *("TABLE.T @ x", "x > 0", "0.5 >= x", "(x < 0) & ~(x < -1)", "x.round() == 0", "x != -x"),
    *("x.reshape(-1, 20)", "x.astype('int32') // 2", "x.transpose(0, 2, 1).sum(axis=-1)"),
]


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_operators_mean_what_they_do_in_numpy(text):
    symbol, x = xpnet.Input((5, 4)), sample((3, 5, 4))
    output, expected = (eval(text, {"x": each, "TABLE": TABLE}) for each in (symbol, x))
    assert (output.shape, output.dtype) == ((None, *expected.shape[1:]), expected.dtype)
    found = xpnet.Model(symbol, output)(x)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def patch_model():
    x = xpnet.Input((6, 6, 1))
    patches = ops.image.extract_patches(ops.image.resize(x, (4, 4)), 2)
    y = activations.swish(layers.Dense(4)(ops.reshape(patches, (-1, 4, 4))) + TABLE[:4])
    first, second = ops.split(y, 2, axis=1)
    y = ops.concatenate([ops.mean(first, axis=1), ops.logsumexp(second, 1), -y[:, 0]], -1)
    y = layers.Dense(2, ops.gelu)(y) * xpnet.Variable([2.0, 2.0], name="gain")
    return xpnet.Model(x, ops.softmax(y))


def test_such_a_model_trains_and_is_saved_copied_and_summarised(backend, tmp_path, capsys):
    model, x = patch_model(), sample((50, 6, 6, 1))
    labels = (x[:, :3].mean((1, 2, 3)) > 0).astype(int)
    model.to(backend.backend)
    model.compile(xpnet.optimizers.Adam(0.03), "sparse_categorical_crossentropy", jit=backend.jit)
    model.fit(x, labels, epochs=40, batch_size=50, verbose=0)
    assert (model.predict_classes(x) == labels).mean() > 0.9
    assert not np.array_equal(model.get_weights()[-1], [2, 2])
    expected = model.predict(x[:7])
    np.testing.assert_allclose(model.predict_proba(x[:7]), expected, rtol=1e-5)  # One softmax.
    model.save(tmp_path / "model.xpnet")
    loaded = xpnet.load(tmp_path / "model.xpnet")
    for twin in model, loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_allclose(twin(x[:7]), expected, atol=1e-5)
    loaded.summary()
    assert "logsumexp" in capsys.readouterr().out


def test_such_a_model_is_exported_to_onnx(tmp_path):
    model, x = patch_model(), sample((7, 6, 6, 1))
    xpnet.interop.to_onnx(model, tmp_path / "model.onnx")
    session = require("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {session.get_inputs()[0].name: x})
    np.testing.assert_allclose(found, model(x), atol=1e-5)


def test_open_lengths_stay_open():
    assert ops.sum(xpnet.Input((None, 3))[:, 1:], -1).shape == (None, None)


def test_a_loaded_model_can_be_extended_by_the_same_functions(tmp_path):
    xpnet.backend.clear_session()
    xpnet.Model(x := xpnet.Input((1,)), ops.negative(x)).save(tmp_path / "model.xpnet")
    xpnet.backend.clear_session()
    loaded = xpnet.load(tmp_path / "model.xpnet")
    longer = xpnet.Model(loaded.input, -loaded.output)
    assert [layer.name for layer in longer.layers[1:]] == ["negative", "negative_1"]


def test_a_function_can_be_named_by_text():
    layer = layers.Operation("image.resize", [None], {"size": (1, 1)})
    assert layer(np.arange(4.0).reshape(1, 2, 2, 1)).item() == 1.5


def test_saved_functions_keep_their_meaning(tmp_path):
    """Release 0.1.0 wrote "ops.logsumexp" for the last axis, and had other names for arguments."""
    functions = [
        xpnet.storage.names.built_in("ops.logsumexp"),
        functools.partial(ops.pad, widths=((0, 0), (1, 0))),
        functools.partial(ops.one_hot, classes=2),
    ]
    xpnet.Sequential([xpnet.Input((1, 1)), *map(layers.Lambda, functions)]).save(tmp_path / "m")
    assert xpnet.load(tmp_path / "m")(np.ones((1, 1, 1))).tolist() == [[[1, 0], [0, 1]]]


def test_mistakes_are_explained():
    x = xpnet.Input((5, 4))
    for mistake in bool, list, np.asarray:
        with pytest.raises(TypeError, match="has no values"):
            mistake(x)
    with pytest.raises(ShapeError, match=r"Operation 'matmul.*cannot be multiplied"):
        x @ x


def test_arithmetic_on_integers_makes_the_layers_that_the_manual_names():
    a, b = (xpnet.Input((1,), dtype="int32") for _ in range(2))
    model = xpnet.Model([a, b], (a * b) * 100_000)
    assert [type(layer) for layer in model.layers[2:]] == [layers.Multiply, layers.Rescaling]
    assert model([np.int32([[2**16]])] * 2).item() == 2**32 * 100_000
    assert ops.add(a, 1).dtype == "int32"


def file_that_calls(path, function, *args):
    xpnet.Model(x := xpnet.Input((10**6,)), ops.negative(x)).save(path)

    def change(document):
        (step,) = (s for s in document["steps"] if s.get("class") == "layers.Operation")
        step["args"] = [function, list(args), {"dict": []}, [args.index(None)]]

    rewrite(path, change)
    return path


@pytest.mark.parametrize(
    "call",
    [
        ("fori_loop", 0, 10**12, {"name": "ops.add"}, None),
        ("array_split", None, 10**12),
        ("unstack", None, 10**6, 1),
    ],
)
def test_a_file_cannot_ask_for_a_long_loop(call, tmp_path):
    with pytest.raises(ModelFileError, match="too many operations"):
        xpnet.load(file_that_calls(tmp_path / "m", *call))


@pytest.mark.parametrize("function", ["os.system", "arguments.array", {"name": "layers.Dense"}])
def test_a_file_can_call_only_listed_functions(function, tmp_path):
    with pytest.raises(ModelFileError, match=r"does not have|takes a function of xpnet\.ops"):
        xpnet.load(file_that_calls(tmp_path / "m", function, None))


def test_a_long_loop_of_the_users_own_is_loaded(tmp_path):
    def looping(x):
        return ops.fori_loop(0, 200_000, lambda _, y: y, x)

    xpnet.Sequential([xpnet.Input((1,)), layers.Lambda(looping)]).save(tmp_path / "m")
    assert xpnet.load(tmp_path / "m", custom_objects=[looping])(np.ones((1, 1))).item() == 1


def test_a_kernel_for_each_row_is_not_exported_for_any_number_of_rows(tmp_path):
    def own_kernels(x):
        return ops.vectorized_map(lambda row: ops.conv(row[None], row[:2, :, None])[0], x)

    model = xpnet.Sequential([xpnet.Input((5, 3)), layers.Lambda(own_kernels)])
    with pytest.raises(TraceError, match="convolution's kernels changes with the size"):
        xpnet.interop.to_onnx(model, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "expression",
    [
        "x - x.mean(axis=0, keepdims=True)",
        "x[:1] * x",
        "x + -np.inf",
        "(x @ x.transpose(1, 0)) @ x",
        "x @ (x.transpose(1, 0) @ x)",
        "abs(x.reshape(-1, 1)).reshape(-1, 4)",
    ],
)
def test_symbols_may_compute_across_the_batch_and_with_infinities(expression):
    symbol, rows = xpnet.Input((4,)), sample((7, 4))
    found, expected = (eval(expression, {"x": x, "np": np}) for x in (symbol, rows))
    assert found.shape == (None, 4)
    np.testing.assert_allclose(xpnet.Model(symbol, found).predict(rows), expected, 1e-4, 1e-5)


def test_steps_may_be_folded_into_the_batch_and_out_again(tmp_path):
    x, dense, rows = xpnet.Input((5, 3)), layers.Dense(2), sample((7, 5, 3))
    y = ops.reshape(dense(layers.Dropout(0.5)(ops.reshape(x, (-1, 3)))), (-1, 5, 2))
    assert y.shape == (None, 5, 2)
    (model := xpnet.Model(x, y)).compile("sgd", "mse")
    model.fit(rows, rows[..., :2], verbose=0)
    model.save(tmp_path / "m")
    kernel, bias = dense.get_weights()
    found = xpnet.load(tmp_path / "m").predict(rows)
    np.testing.assert_allclose(found, rows @ kernel + bias, 1e-4, 1e-5)
