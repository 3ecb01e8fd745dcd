"""Exported files pass the checker, and ONNX Runtime computes what `predict` does."""

import collections
import functools
import json

import numpy as np
import onnx
import onnxruntime
import pytest

import loop_cases
import loop_models
import xpnet
from xpnet import activations, layers, ops
from xpnet.backends import NUMPY
from xpnet.errors import DataError, ShapeError, TraceError
from xpnet.graph import namespace as xp
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.primitives import LEAVES, Primitive
from xpnet.graph.tracing import Spec, trace
from xpnet.interop import from_onnx, to_onnx
from xpnet.interop.onnx.writing.export import WRITERS
from xpnet.network.network import network_of

RNG = np.random.default_rng(0)


class Apply(layers.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def network(shape, *parts, dtype="float32", **options):
    """Weights are random, so that biases and statistics count."""
    parts = [part if isinstance(part, layers.Layer) else Apply(part) for part in parts]
    model = xpnet.Sequential([xpnet.Input(shape, dtype=dtype), *parts], **options)
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -0.5
        weight.assign(RNG.uniform(low, low + 1, weight.shape))
    return model


@pytest.fixture
def export(tmp_path):
    def export(model, **options):
        to_onnx(model, path := tmp_path / "model.onnx", **options)
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, settings)
        names = [port.name for port in session.get_inputs()]

        def run(*xs):
            return session.run(None, dict(zip(names, xs, strict=True)))

        run.path, run.proto = path, onnx.load(path)
        run.ops = collections.Counter(node.op_type for node in run.proto.graph.node)
        return run

    return export


def interpreted(model, *xs):
    graph = trace(lambda *xs: network_of(model).forward(xs, False), list(map(Spec.of, xs))).graph
    return Interpreter(graph, NUMPY)(*xs)


def agree(run, model, *xs):
    expected = interpreted(model, *xs)
    for actual, wanted in zip(run(*xs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5, strict=True)


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


SHAPES = {1: (9, 4), 2: (9, 6, 4), 3: (5, 6, 7, 4)}
WINDOWS = {
    "Conv{}D": [(3, 3), (3, 2, 2, "same")],
    "Conv{}DTranspose": [(3, 3), (3, 3, 2, "same"), (3, 2, 3)],
    "MaxPooling{}D": [(2,), (3, 2, "same")],
    "AveragePooling{}D": [(2,), (3, 2, "same")],
    "GlobalMaxPooling{}D": [()],
    "GlobalAveragePooling{}D": [()],
    "UpSampling{}D": [(2,)],
    "ZeroPadding{}D": [(1,)],
    "Cropping{}D": [(1,)],
    "SpatialDropout{}D": [(0.5,)],
    "DepthwiseConv{}D": [(3,)],
    "SeparableConv{}D": [(5, 3)],
}
LAYERS = [
    (name.format(rank), args, {}, rank)
    for name, variants in WINDOWS.items()
    for args in variants
    for rank in SHAPES
    if hasattr(layers, name.format(rank))
] + [
    (name, args, options, 2)
    for name, args, options in [
        ("Conv2D", (6, 3), {"groups": 2, "dilation_rate": 2, "padding": "same"}),
        ("DepthwiseConv2D", (3,), {"depth_multiplier": 2, "strides": 2}),
        ("UpSampling2D", ((2, 3),), {"interpolation": "bilinear"}),
        ("Dense", (5, "softmax"), {}),
        ("Softmax", (1,), {}),
        ("ReLU", (), {"max_value": 0.7, "negative_slope": 0.1, "threshold": 0.2}),
        ("Reshape", ((3, -1, 2),), {}),
        ("Permute", ((2, 3, 1),), {}),
        ("Rescaling", ([1, 2, 3, 4], 0.5), {}),
        ("Normalization", (), {"mean": [1, 2, 3, 4], "variance": [4, 3, 2, 0]}),
        ("GroupNormalization", (2,), {}),
        ("LayerNormalization", ((1, 3),), {}),
        ("RandomCrop", (4, 3), {}),
        ("RandomTranslation", (0.2, 0.2), {}),
        ("Dropout", (0.5,), {}),
        ("GaussianNoise", (1.0,), {}),
        *((name, (), {}) for name in ("BatchNormalization", "Flatten", "RandomFlip")),
        *((name, (), {}) for name in ("ELU", "LeakyReLU", "PReLU")),
        *(
            ("Activation", (name,), {})
            for name in activations.__all__
            if name not in ("get", "threshold")
        ),
    ]
]


@pytest.mark.parametrize(("name", "args", "options", "rank"), LAYERS, ids=str)
def test_each_layer_exports_after_a_convolution_and_comes_back(export, name, args, options, rank):
    first = getattr(layers, f"Conv{rank}D")(4, 1)
    model = network(SHAPES[rank], first, getattr(layers, name)(*args, **options))
    run = export(model)
    for rows in (1, 5):
        agree(run, model, x := normal(rows, *SHAPES[rank]))
    agree(run, from_onnx(run.path), x)


def test_merges_with_several_inputs_and_outputs(export):
    a, b = xpnet.Input((4, 5, 3), name="a"), xpnet.Input((4, 5, 3), name="b")
    pair = [layers.Conv2D(3, 1)(a), b]
    kinds = ("add", "subtract", "multiply", "average", "maximum", "minimum", "concatenate")
    ends = {kind: getattr(layers, kind)(pair) for kind in kinds}
    model = xpnet.Model([a, b], ends | {"again": ends["add"], "b": b})
    run = export(model)
    agree(run, model, normal(3, 4, 5, 3), normal(3, 4, 5, 3))
    assert [port.name for port in run.proto.graph.output] == [*kinds, "again", "b_output"]


def test_an_embedding_gives_nan_for_an_unknown_id(export):
    model = network((3,), layers.Embedding(5, 2), dtype="int32")
    run = export(model)
    agree(run, model, ids := np.array([[0, 4, 2]], "int32"))
    agree(run, from_onnx(run.path), ids)
    assert np.isnan(run(np.array([[-1, 5, 2]], "int32"))[0][0, :, 0]).tolist() == [1, 1, 0]


def gradient(function):
    return lambda x: xpnet.grad(lambda x: xp.sum(function(x) ** 2))(x)


def kernel_gradient(groups):
    def function(x):
        loss = lambda k: xp.sum(ops.conv(x, k, 2, "same", groups=groups) ** 2)  # noqa: E731
        return x * xp.sum(xpnet.grad(loss)(xp.asarray(kernel)) * kernel) / 1e3

    kernel = normal(3, 2, 4 // groups, 6)
    return function


def repeated(x, function, length=2):
    return xpnet.scan(lambda h, _: (function(h), None), x, length=length)[0]


def applied(names, call):
    return {name: functools.partial(call, getattr(xp, name)) for name in names.split()}


FUNCTIONS = {
    **applied("abs negative floor ceil round sign exp expm1 tanh", lambda f, x: f(x)),
    **applied("sin cos atan sinh isnan", lambda f, x: f(x)),
    **applied("sqrt log log1p", lambda f, x: f(x * x)),
    **applied("prod min std argmax sort cumulative_sum", lambda f, x: f(x, axis=2)),
    "erf": ops.erf,
    "tiny": lambda x: xp.log1p(x * 1e-9) * 1e9 + xp.expm1(x * 1e-9) * 1e9,
    "remainder": lambda x: xp.concat([x % 0.3, x // -0.1], axis=1),
    "pow": lambda x: xp.abs(x) ** x,
    "double": lambda x: xp.exp(xp.sum(xp.astype(x, xp.float64), axis=1)),
    "clip": lambda x: xp.clip(x, -0.3, 0.2),
    "backwards": lambda x: x[:, ::-1, 4:0:-2, -1],
    "rows_backwards": lambda x: xp.roll(x[::-1], 0, axis=1),
    "attention": lambda x: ops.softmax(x @ x.mT) @ x,
    "fill": lambda x: xp.concat([x, xp.ones((x.shape[0], 1, *x.shape[2:]))], axis=1),
    "own_rows": lambda x: xp.concat(
        [x, np.ones(x.shape, "float32") * np.float32([1, 2, 3, 4])], axis=1
    ),
    "pick": lambda x: xp.take_along_axis(x, xp.argmax(x, axis=1, keepdims=True), axis=1),
    "one_hot": lambda x: ops.one_hot(xp.argmin(x, axis=-1), 4),
    "batch_mean": lambda x: x - xp.sum(x, axis=0) * x.shape[0] + xp.mean(x, axis=0),
    "ceil_mode": lambda x: ops.average_pool(x, 3, 2, 1, ceil_mode=True),
    "spread": gradient(lambda x: x[:, 7:0:-3, ::2]),
    "scatter": gradient(lambda x: xp.take(x, xp.asarray([0, 2, 2]), axis=1)),
    "unpool_max": gradient(lambda x: ops.max_pool(x, (3, 2), 2, "same")),
    "unpool_mean": gradient(lambda x: ops.average_pool(x, 3, 2, "same")),
    "input_grad": gradient(lambda x, k=normal(3, 2, 2, 6): ops.conv(x, k, 2, groups=2) / 4),  # noqa: B008
    "sum_pool": lambda x: xpnet.grad(
        lambda y: xp.sum(gradient(lambda z: ops.average_pool(z, 2))(y) * x)
    )(x),
    "scan_of_images": lambda x, k=normal(3, 2, 4, 4) / 4: xpnet.scan(  # noqa: B008
        lambda h, _: (ops.tanh(ops.conv(h, k, padding="same") + x), None), x, length=3
    )[0],
    "scan_over_rows": lambda x: xpnet.scan(lambda s, row: (s + row, s), x[0, ...], x)[1],
    "kernel_grad": kernel_gradient(1),
    "grouped_kernel_grad": kernel_gradient(2),
}


def test_every_primitive_has_a_writer():
    lazy = LEAVES - {Primitive.IOTA} | {Primitive.BROADCAST}
    assert set(WRITERS) == set(Primitive) - lazy - {Primitive.ALL_REDUCE}  # Only fit has that.


@pytest.mark.parametrize("name", FUNCTIONS)
def test_what_a_users_layer_computes_is_exported(export, name):
    model = network((9, 6, 4), layers.Conv2D(4, 1), FUNCTIONS[name])
    run = export(model)
    for rows in (1, 3):
        agree(run, model, normal(rows, 9, 6, 4))


@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_wrap_and_round_alike(export, dtype):
    def function(x):
        a, b = x[:, 0, :], x[:, 1, :]
        small = b & 7
        parts = [
            a + b,
            a - b,
            a * b,
            -a,
            abs(a),
            a // b,
            a // small,
            a % b,
            a & b,
            a | b,
            a ^ b,
            ~a,
        ]
        parts += [
            a << small,
            a >> small,
            xp.maximum(a, b),
            xp.minimum(a, b),
            xp.max(x >> 1, axis=1),
        ]
        parts += [
            xp.where((a < b) ^ (a <= small) | (a == b), a, b),
            ops.pad(a[:, 1:], [(0, 0), (1, 0)]),
        ]
        return xp.stack(
            [*parts, xp.sum(x >> 20 if x.dtype.itemsize > 2 else x, axis=1, dtype=x.dtype)], axis=1
        )

    model, limits = network((2, 50), function, dtype=dtype), np.iinfo(dtype)
    x = RNG.integers(limits.min, limits.max, (3, 2, 50), dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(export(model)(x)[0], interpreted(model, x)[0], strict=True)


def test_a_residual_cnn_comes_out_tidy(export):
    image = xpnet.Input((12, 10, 3), name="image")
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, padding="same")(image)))
    x = layers.MaxPooling2D()(x + layers.Conv2D(8, 3, padding="same", activation="sigmoid")(x))
    x = layers.AveragePooling2D(3, 2, "same")(layers.Conv2DTranspose(4, 2, 2)(x))
    end = layers.Dense(3, "softmax", name="kind")(layers.Flatten()(layers.Dropout(0.5)(x)))
    model = xpnet.Model(image, end, classes=["cat", "dog", "éléphant"])
    run = export(model)
    agree(run, model, normal(7, 12, 10, 3))
    once = "Transpose Relu Sigmoid MaxPool ConvTranspose AveragePool Reshape MatMul Softmax"
    assert run.ops == dict.fromkeys(once.split(), 1) | {"Conv": 2, "Add": 2}
    for port in (*run.proto.graph.input, *run.proto.graph.output):
        assert port.type.tensor_type.shape.dim[0].dim_param == "batch"
    assert json.loads(run.proto.metadata_props[0].value) == model.classes
    assert from_onnx(run.path).classes == model.classes


def test_a_convolution_that_is_used_twice_keeps_its_own_weights(export):
    image = xpnet.Input((4, 4, 2))
    x = layers.Conv2D(3, 1, bias_initializer="ones")(image)
    model = xpnet.Model(image, [layers.Rescaling(3.0, 1.0)(x), x])
    agree(export(model), model, normal(2, 4, 4, 2))


def test_a_leaky_slope_is_written_and_not_left_to_the_default(export):
    run = export(network((1,), layers.LeakyReLU(0.25)))
    assert run.ops == {"LeakyRelu": 1}
    assert run(np.array([[-4], [2]], "float32"))[0].tolist() == [[-1], [2]]


@pytest.mark.parametrize(("offset", "dtype"), [(50, "float32"), (1e9, "float64")])
def test_table_preprocessing_is_included(export, offset, dtype):
    table = {"size": offset + normal(40).astype(float), "colour": RNG.choice(["red", "blue"], 40)}
    table["size"][3] = np.nan
    encoder = xpnet.data.TableEncoder.fit(table)
    model = network((encoder.width,), layers.Dense(2))
    model.preprocessing = encoder
    run = export(model)
    numbers = encoder.numbers(table)
    np.testing.assert_allclose(run(numbers.astype(dtype))[0], model.predict(table), atol=1e-5)
    again = from_onnx(run.path)
    for result in (again(numbers), again.predict(numbers)):
        np.testing.assert_allclose(result, model.predict(table), atol=1e-5)
    assert json.loads(run.proto.metadata_props[0].value) == list(encoder.features)


def test_a_normalization_of_timestamps_takes_float64(export):
    when, other = xpnet.Input((1,)), xpnet.Input((1,))
    scaled = layers.Normalization(mean=1.7e9, variance=4)(when)
    run = export(xpnet.Model([when, other], layers.Add()([scaled, other])))
    assert run(np.array([[1.7e9 + 1]]), np.float32([[2]]))[0].tolist() == [[2.5]]


def test_open_lengths_stay_free(export):
    parts = [layers.Conv2D(3, 3, 2, "same"), layers.AveragePooling2D(3, 2, "same")]
    parts += [layers.Conv2DTranspose(2, 3, 2, "same"), layers.UpSampling2D(), layers.Cropping2D(1)]
    parts += [lambda x: ops.max_pool(x, 2, ceil_mode=True), layers.MaxPooling2D()]
    model = network((None, None, 2), *parts, layers.GlobalAveragePooling2D())
    run = export(model)
    for height, width in [(12, 17), (15, 14)]:
        agree(run, model, normal(2, height, width, 2))


@pytest.mark.parametrize("case", loop_cases.CASES)
def test_a_loop_takes_any_batch_and_length(export, case):
    run = export(model := network((None, 3), loop_models.Case(case)))
    for rows, length in [(1, 1), (3, 7)]:
        agree(run, model, normal(rows, length, 3))


@pytest.mark.parametrize("make", [loop_models.recurrent, loop_models.attending])
def test_recurrent_layers_attention_and_masks_take_any_batch_and_length(export, make):
    run = export(model := make(None))
    for rows, length in [(1, 1), (4, 7)]:
        agree(run, model, x := loop_models.padded(model, rows, length))
    with pytest.warns(UserWarning, match="guessed"):
        again = from_onnx(run.path)
    assert not again.whole
    agree(run, again, x)


def test_a_loop_may_read_and_give_back_an_input_or_an_output(export):
    x = xpnet.Input((3,))
    y = layers.Dense(3)(x)
    loops = Apply(
        lambda xs: [repeated(xs[0], f) for f in (lambda h: h * xs[1] + xs[0], lambda h: xs[1])]
    )
    ends = loops([x, y])
    agree(export(model := xpnet.Model(x, [y, *ends])), model, normal(2, 3))


def test_a_file_does_not_grow_with_the_steps_or_repeat_shared_weights(export):
    def size(steps, calls):
        x, lstm = xpnet.Input((steps, 64), name="x"), layers.LSTM(64, name="lstm")
        y = lstm(x) if calls == 1 else lstm(x) - lstm(-x)
        return export(xpnet.Model(x, layers.Dense(1, name="y")(y), name="m")).path.stat().st_size

    assert size(5000, 1) - size(5, 1) < 20
    assert size(5, 2) < 1.1 * size(5, 1)


def test_free_lengths_are_shared_only_by_inputs_that_need_it(export):
    a, b = xpnet.Input((None, 2), name="a"), xpnet.Input((None, 2), name="b")
    masks = [xpnet.Input((None,), dtype="bool", name=name) for name in ("of_a", "of_b")]
    ends = [layers.GRU(2)(x, mask=mask) for x, mask in zip((a, b), masks, strict=True)]
    run = export(model := xpnet.Model([a, b, *masks], layers.Dense(1)(layers.Add()(ends))))
    agree(run, model, normal(2, 5, 2), normal(2, 3, 2), normal(2, 5) > 0, normal(2, 3) > 0)
    names = [port.type.tensor_type.shape.dim[1].dim_param for port in run.proto.graph.input]
    assert names == ["a_1", "b_1"] * 2


@pytest.mark.parametrize("keys", ["a", "b"])
def test_a_mask_of_pairs_shares_each_length_with_its_sequence(export, keys):
    a, b = xpnet.Input((None, 2), name="a"), xpnet.Input((None, 2), name="b")
    mask = xpnet.Input((None, None), dtype="bool")
    y = layers.MultiHeadAttention(2, 2)(a, a if keys == "a" else b, attention_mask=mask)
    run = export(model := xpnet.Model([a, b, mask], y + ops.mean(b, axis=1, keepdims=True)))
    agree(run, model, normal(2, 5, 2), normal(2, 3, 2), normal(2, 5, 5 if keys == "a" else 3) > 0)
    names = [n.dim_param for n in run.proto.graph.input[2].type.tensor_type.shape.dim]
    assert names == ["batch", "a_1", f"{keys}_1"]


def test_many_images_of_one_size_need_not_be_square(export):
    images = [xpnet.Input((None, None, 1), name=name) for name in "abcde"]
    run = export(xpnet.Model(images, layers.Add()(images)))
    names = [n.dim_param for n in run.proto.graph.input[4].type.tensor_type.shape.dim]
    assert names[1:3] == ["a_1", "a_2"]


def test_what_cannot_stay_free_is_refused_and_can_be_fixed(export, tmp_path):
    model = network((None, 2), lambda x: x[:, :2000] / x.shape[1] ** 0.5)
    with pytest.raises(TraceError, match=r"apply.*changes with the size.*input_shape="):
        to_onnx(model, tmp_path / "no.onnx")
    agree(export(model, input_shape=(5, 2)), model, normal(3, 5, 2))
    with pytest.raises(ShapeError, match="does not fit"):
        to_onnx(model, tmp_path / "no.onnx", input_shape=(5, 3))
    assert not (tmp_path / "no.onnx").exists()


@pytest.mark.parametrize(
    ("part", "error", "message"),
    [
        (
            lambda x: xp.exp(x) if x.shape[0] > 1000 else x + 1,
            TraceError,
            "the computation changes",
        ),
        (lambda x: x if x.shape[0] == 1 else x - xp.mean(x, axis=0), TraceError, "one row"),
        (lambda x: x * (2 if x.shape[0] == 1 else 3), TraceError, "apply.*one row"),
        (lambda x: x * max(x.shape[0], 2), TraceError, "one row"),
        (lambda x: repeated(x, lambda h: h * max(x.shape[0], 2)), TraceError, "one row"),
        (lambda x: repeated(x, xp.sin, max(x.shape[0], 2)), TraceError, "one row"),
        (lambda x: repeated(x, lambda h: h * x.shape[0] ** 0.5), TraceError, "a constant"),
        (lambda x: x if x.shape[0] == 1 else x[:, ::-1], TraceError, "one row"),
        (lambda x: x * x.shape[0] ** 0.5, TraceError, "each row on its own"),
        (lambda x: x + xpnet.random.normal(x.shape, like=x), ValueError, "random numbers"),
        (layers.Normalization(), DataError, "adapt"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(tmp_path, part, error, message):
    part = part if isinstance(part, layers.Layer) else Apply(part)
    with pytest.raises(error, match=message):
        to_onnx(xpnet.Sequential([xpnet.Input((3,)), part]), tmp_path / "no.onnx")
    assert not list(tmp_path.iterdir())
