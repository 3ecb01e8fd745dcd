"""Float C against `predict`, compiled with every warning and both sanitizers."""

import numpy as np
import pytest

import c_programs
import loop_cases
import loop_models
import xpnet
from xpnet import activations, layers, ops
from xpnet.graph.nodes import Graph
from xpnet.interop import to_c
from xpnet.interop.c.passes import prepared
from xpnet.interop.c.running import RowRunner
from xpnet.interop.frozen import fixed_specs, freeze

RNG = np.random.default_rng(0)


class Apply(xpnet.Layer):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def call(self, x):
        return self.function(xpnet.array_namespace(x), x)


def side_by_side(shape, branches, dtype="float32"):
    x = xpnet.Input(shape, dtype=dtype)
    model = xpnet.Model(x, [(b if isinstance(b, xpnet.Layer) else Apply(b))(x) for b in branches])
    model.set_weights([RNG.uniform(0.1, 0.5, w.shape) + w for w in model.get_weights()])
    return model


def check(model, folder, *inputs, **options):
    got = c_programs.run(to_c(model, folder, **options), model, *inputs)
    with np.errstate(all="ignore"):
        given = list(inputs) if len(inputs) > 1 else inputs[0]
        wanted = xpnet.Layer.__call__(model, given)  # Unlike a model, a layer lets NaN in.
    for symbol, a, b in zip(model.outputs, got, wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, err_msg=symbol.name)
    # Calibration runs the same graph on many rows at once, and has to agree with C.
    dtype = np.dtype(options.get("input_dtype", "float32"))
    graph = prepared(freeze(model, fixed_specs(model)).graph, dtype)
    for node, a in zip(graph.outputs, got, strict=True):
        (b,) = RowRunner(Graph(graph.inputs, [node], {}), 2)(inputs)
        np.testing.assert_allclose(b.reshape(a.shape), a, rtol=1e-5, atol=1e-5, err_msg=node.origin)


def test_attention(tmp_path):
    x = xpnet.Input((5, 4))
    heads = layers.MultiHeadAttention(2, 3)(x, x, value_mask=x[..., 0] > -1, use_causal_mask=True)
    model = xpnet.Model(x, [heads, layers.AdditiveAttention()([heads, x])])
    check(model, tmp_path, RNG.normal(size=(3, 5, 4)).astype("float32"))


def test_image_layers(tmp_path):
    branches = [
        layers.Conv2D(5, (3, 2), (2, 1), "same", activation="relu"),
        layers.Conv2D(6, 2, dilation_rate=2, groups=2, padding="same"),
        layers.Conv2D(1, (7, 6)),
        layers.DepthwiseConv2D(3, depth_multiplier=2),
        layers.SeparableConv2D(3, 3, 2, "same"),
        layers.Conv2DTranspose(3, (3, 2), (2, 3), "same"),
        layers.Conv2DTranspose(2, 2, dilation_rate=2),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D(2, ceil_mode=True),
        layers.GlobalAveragePooling2D(),
        layers.GlobalMaxPooling2D(),
        layers.BatchNormalization(),
        layers.LayerNormalization(),
        layers.GroupNormalization(2),
        layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
        layers.PReLU(shared_axes=[1, 2]),
        layers.ZeroPadding2D(((1, 0), (2, 1))),
        layers.Cropping2D(1),
        layers.UpSampling2D(2, interpolation="bilinear"),
        layers.Permute((3, 1, 2)),
        layers.Dense(3),
        layers.Dropout(0.5),
    ]
    check(side_by_side((7, 6, 4), branches), tmp_path, RNG.normal(size=(3, 7, 6, 4)))


def test_activations_and_user_code_even_on_nan_and_infinity(tmp_path):
    branches = [
        *(
            layers.Activation(name)
            for name in activations.__all__
            if name not in ("get", "glu", "threshold")
        ),
        lambda xp, x: activations.glu(x[..., :4]),
        lambda xp, x: xp.sin(x) * xp.cos(x) + xp.abs(x) ** 1.5 - xp.floor(x),
        lambda xp, x: xp.minimum(x, -x) / xp.prod(x, axis=1, keepdims=True),
        lambda xp, x: x @ x.mT,
        lambda xp, x: xp.concat([xp.flip(x, axis=2), x[:, :, ::2]], axis=2),
        lambda xp, x: xp.cumulative_sum(xp.where(xp.isfinite(x), x, 0.0), axis=2),
        lambda xp, x: xp.argmax(x, axis=2),
        lambda xp, x: xp.any(x > 1, axis=1) ^ xp.all(xp.astype(x, xp.bool), axis=1),
        lambda xp, x: xp.astype(xp.exp(xp.astype(x, xp.float64)), xp.float32),
        lambda xp, x: xp.ones_like(x),
        lambda xp, x: xp.asarray([[1.0, 2, 3], [0, -1, 4]], dtype=x.dtype) @ x,
        lambda xp, x: xp.take(x, xp.asarray([4, 0]), axis=2),
        lambda xp, x: xp.take_along_axis(x, xp.astype(x > 0, xp.int32), axis=2),
    ]
    x = RNG.normal(size=(4, 3, 5)).astype("float32") * 2
    x[0, 0, 0], x[1, 1, 1], x[2, 2, 2] = np.nan, -np.inf, 0
    check(side_by_side((3, 5), branches), tmp_path, x)


def test_integers_wrap_around_without_undefined_behaviour(tmp_path):
    branches = [
        lambda xp, x: (x * 65537 + x - 2**30) & 1023,
        lambda xp, x: (x // xp.flip(x, axis=1)) % 1000,
        lambda xp, x: ((-x << 3) >> 22) | (xp.abs(x) >> 20),
        lambda xp, x: (
            xp.astype(x, xp.uint8) // 3 + xp.astype(xp.astype(x, xp.uint8) >= 0, xp.uint8)
        ),
        lambda xp, x: xp.max(xp.astype(x, xp.int64), axis=1, keepdims=True) >> 12,
    ]
    x = np.array([[-(2**31), 2**31 - 1, 0, -1], [-7, 7, 2, 2], [5, -9, -4, 0]], "int32")
    model = side_by_side((4,), branches, "int32")
    check(model, tmp_path, x, input_dtype="int32")


def test_loops(tmp_path):
    branches = [loop_models.Case(case, each_row=True) for case in loop_cases.CASES]
    kernel = RNG.normal(size=(2, 3, 3)).astype("float32")

    def convolve(h, x):
        return ops.tanh(ops.conv(h, kernel, padding="same") + x), None

    branches += [
        lambda xp, x: xpnet.scan(convolve, x, xp.stack([x, -x, x]), reverse=True)[0],
        lambda xp, x: x * xpnet.scan(lambda n, _: (n * 0.5, None), 1.0, length=1)[0],
    ]
    check(side_by_side((5, 3), branches), tmp_path, RNG.normal(size=(2, 5, 3)).astype("float32"))


@pytest.mark.parametrize("make", [loop_models.recurrent, loop_models.attending])
def test_recurrent_layers_attention_and_masks(tmp_path, make):
    check(model := make(6), tmp_path, loop_models.padded(model, 3, 6))


def test_a_loop_takes_no_more_code_or_memory_for_more_steps(tmp_path):
    sizes = set()
    for steps in (100, 999):
        model = xpnet.Sequential([xpnet.Input((steps, 3)), layers.LSTM(4), layers.Dense(2)])
        export = to_c(model, tmp_path)
        sizes.add((export.ram_bytes, export.flash_bytes, export.source.read_text().count("\n")))
    assert len(sizes) == 1
    assert export.ram_bytes <= 4 * (2 * 2 * 4 + 2 * 16)  # Two slots a state, and two products.
    assert c_programs.cortex_m4_sections(export)[0][".bss"] == export.ram_bytes


def test_a_loop_is_refused_in_int8(tmp_path):
    model = xpnet.Sequential([xpnet.Input((5, 3)), layers.GRU(2, name="memory")])
    with pytest.raises(ValueError, match=r"memory runs a loop.*export it in floats"):
        to_c(model, tmp_path / "c", quantize="int8", calibration=RNG.normal(size=(9, 5, 3)))
    assert not list(tmp_path.iterdir())


def test_several_inputs_and_an_embedding(tmp_path):
    ids, signal, unused = xpnet.Input((3,), dtype="int32"), xpnet.Input((3, 4)), xpnet.Input((2,))
    joined = layers.Add()([layers.Embedding(9, 4)(ids), signal])
    model = xpnet.Model([ids, signal, unused], [layers.Conv1D(2, 2, padding="causal")(joined), ids])
    inputs = RNG.integers(9, size=(5, 3)), RNG.normal(size=(5, 3, 4)), np.ones((5, 2))
    check(model, tmp_path, *inputs)
    inputs = np.array([[9, 1, 1], [-1, 1, 1], [np.nan, 1e30, 1]]), inputs[1][:3], inputs[2][:3]
    unknown, _ = c_programs.run(to_c(model, tmp_path), model, *inputs)
    assert np.isnan(unknown).any(axis=(1, 2)).all()


@pytest.mark.parametrize(("offset", "c_type"), [(0, "float"), (1.7e9, "double")])
def test_a_table_model_takes_its_raw_numbers(tmp_path, offset, c_type):
    table = {"size": np.add(offset, [1.5, np.nan, 900, 4] * 5), "kind": ["a", "b", "c", "a"] * 5}
    model = xpnet.Sequential([layers.Dense(3, "tanh"), layers.Dense(2)])
    model.preprocessing = xpnet.data.TableEncoder.fit(table)
    wanted, export = model.predict(table), to_c(model, tmp_path)
    got = c_programs.run(export, model, model.preprocessing.numbers(table, "x"))
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert f"net_predict(const {c_type} *input" in export.header.read_text()
    assert '"size",\n    "kind",' in export.source.read_text()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_timestamp_keeps_its_last_digits(tmp_path, dtype):
    x = 1.7e9 + np.arange(8.0)[:, None]
    scaling = layers.Normalization(mean=1.7e9, variance=4)
    model = xpnet.Sequential([xpnet.Input((1,), dtype=dtype), scaling])
    got = c_programs.run(to_c(model, tmp_path), model, x)
    np.testing.assert_array_equal(got[:, 0], np.arange(8) / 2)


def test_tiny_weights_survive_and_softmax_does_not_overflow(tmp_path):
    x = xpnet.Input((3,))
    model = xpnet.Model(x, [layers.Dense(3, use_bias=False)(x), layers.Softmax()(x)])
    weights = np.array([[2.5e-8, 1, -3e38], [1e-37, 1 / 3, 16777216], [0, -0.1, 1e10]], "float32")
    model.set_weights([weights])
    export = to_c(model, tmp_path)
    assert "2.50000003e-08f" in export.source.read_text()
    products, chances = c_programs.run(export, model, np.vstack([np.eye(3), [800, 799, 0]]))
    np.testing.assert_array_equal(products[:3], weights)
    np.testing.assert_allclose(chances[3], [0.731059, 0.268941, 0], atol=1e-6)


def test_long_sums_keep_their_digits(tmp_path):
    branches = [lambda xp, x: xp.mean(x, axis=2), lambda xp, x: x @ x.mT]
    model, x = side_by_side((1, 10**6), branches), np.full((1, 1, 10**6), 201.0)
    mean, squares = c_programs.run(to_c(model, tmp_path), model, x)
    np.testing.assert_allclose([mean.item(), squares.item()], [201, 201**2 * 1e6], rtol=1e-6)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.GlobalAveragePooling2D(),
        lambda: layers.AveragePooling2D(150),
        lambda: layers.Conv2D(1, 150, kernel_initializer=xpnet.initializers.Constant(150**-2)),
    ],
)
def test_sums_of_some_thousand_terms_keep_their_digits(tmp_path, layer):
    model = xpnet.Sequential([xpnet.Input((150, 150, 1)), layer()])
    export = to_c(model, tmp_path)
    found = c_programs.run(export, model, np.full((1, 150, 150, 1), 0.7003))
    np.testing.assert_allclose(found, 0.7003, 1e-5)
    assert "double" not in export.source.read_text()


def test_names_stay_text(tmp_path):
    names = ['say "hi"\\', "??/", "*/ int x; /*", "é1 猫", "%s\n#error", "\x017"]
    dense = layers.Dense(len(names), name="*??\\")
    model = xpnet.Sequential([xpnet.Input((2,), name='in"*'), dense], classes=names)
    loop = "for (int i = 0; i < 6; i++) { fputs(My_net_classes[i], stdout); putchar(0); }"
    export = to_c(model, tmp_path / "new" / "folder", "My_net")
    program = c_programs.build(export, f"int main(void) {{ {loop} return 0; }}")
    assert c_programs.tool(program).decode().split("\0")[:-1] == names


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_reported_memory_is_what_the_compiler_allocates(tmp_path, quantize):
    stack = [layers.Conv2D(5, 3, activation="relu"), layers.MaxPooling2D(), layers.Conv2D(7, 2)]
    stack += [layers.Activation("tanh"), layers.Flatten(), layers.Dense(3, "softmax")]
    model = xpnet.Sequential([xpnet.Input((12, 11, 3)), *stack], classes=["cat", "horse", "ox"])
    rows = RNG.normal(size=(8, 12, 11, 3)) if quantize else None
    export = to_c(model, tmp_path, quantize=quantize, calibration=rows)
    sections, needed = c_programs.cortex_m4_sections(export)
    assert (sections[".bss"], sections[".data"]) == (export.ram_bytes, 0)
    assert sections[".rodata"] == export.flash_bytes
    assert needed <= {"expf", "tanhf"}
    assert f"#define NET_RAM_BYTES {export.ram_bytes}\n" in export.header.read_text()
    if not quantize:  # The first image and its pool, whose memory all later results reuse.
        assert export.ram_bytes == 4 * (10 * 9 * 5 + 5 * 4 * 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my-net"}, "'my-net' starts C identifiers"),
        ({"name": "../net"}, "C identifiers"),
        ({"name": "math"}, "hide C's own header"),
        ({"quantize": "int4"}, "None or 'int8'"),
        ({"quantize": "int8"}, "go together"),
        ({"calibration": np.ones((4, 2))}, "go together"),
        ({"quantize": "int8", "calibration": np.ones((4, 3))}, "calibration"),
        ({"quantize": "int8", "calibration": np.ones((0, 2))}, "calibration"),
        ({"quantize": "int8", "calibration": np.full((4, 2), np.nan)}, "calibration"),
        ({"quantize": "int8", "calibration": [[0.5, 1]], "input_dtype": "uint8"}, "0.5"),
        ({"input_dtype": "float16"}, "Unknown input_dtype"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        to_c(xpnet.Sequential([xpnet.Input((2,)), layers.Dense(2)]), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_gradient_inside_prediction_is_refused_by_name(tmp_path):
    def saliency(xp, x):
        return xpnet.grad(lambda x: xp.sum(ops.max_pool(x, 2)))(x)

    model = xpnet.Sequential([xpnet.Input((4, 1)), Apply(saliency, name="saliency")])
    with pytest.raises(ValueError, match=r"saliency.* has no C code"):
        to_c(model, tmp_path)


def test_texts_of_any_length_are_refused_with_the_setting_that_fixes_it(tmp_path):
    words = layers.TextVectorization(vocabulary=["a", "b"])
    text = xpnet.Input((1,), dtype="string")
    model = xpnet.Sequential([text, words, layers.Embedding(4, 2), layers.GRU(2)])
    with pytest.raises(ValueError, match="TextVectorization an output_sequence_length"):
        to_c(model, tmp_path)
