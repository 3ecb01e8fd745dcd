"""Files that the installed Keras writes, against its own predictions."""

import importlib
import os

import numpy as np
import pytest

import xpnet
from xpnet.errors import ModelFileError
from xpnet.graph.tracing import leaves
from xpnet.interop import from_keras

RNG = np.random.default_rng(0)
both_formats = pytest.mark.parametrize("suffix", [".keras", ".h5"])


@pytest.fixture(scope="module")
def keras():
    os.environ.setdefault("KERAS_BACKEND", "torch")
    in_ci = os.environ.get("CI") == "true"
    return importlib.import_module("keras") if in_ci else pytest.importorskip("keras")


def imported(model, path):
    """Give every weight its own values, save, and read the file."""
    for weight in model.weights:
        if "float" in str(weight.dtype):
            low = 0.1 if "variance" in weight.name else -0.5
            weight.assign(RNG.uniform(low, 0.5, tuple(weight.shape)).astype("float32"))
    model.save(path)
    return from_keras(path)


def check(model, path, x):
    ours = imported(model, path)
    found = leaves(ours(x, training=False))
    pairs = zip(ours.outputs, found, leaves(model.predict(x, verbose=0)), strict=True)
    for symbol, got, wanted in pairs:
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, err_msg=symbol.name)
    return ours


def side_by_side(keras, shape, branches, path):
    x = keras.Input(shape)
    model = keras.Model(x, [layer(x) for layer in branches])
    return check(model, path, RNG.normal(size=(3, *shape)).astype("float32") * 3)


@both_formats
@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_recurrent_layers(keras, tmp_path, suffix):
    k, x = keras.layers, keras.Input((None, 3))
    everything = {"return_sequences": True, "return_state": True}
    masked = k.Masking()(x)
    y, *states = k.LSTM(2, dropout=0.1, **everything)(masked)
    backward = k.GRU(2, go_backwards=True, **everything)
    inner = [k.Bidirectional(k.GRU(2, return_sequences=True)), k.LSTM(2, trainable=False)]
    outputs = [
        y,
        k.LSTM(2, recurrent_activation="hard_sigmoid")(x, initial_state=states),
        k.GRU(2, reset_after=False, use_bias=False, go_backwards=True)(masked),
        k.SimpleRNN(2, "softmax", return_sequences=True)(x),
        k.RNN([k.GRUCell(3), k.LSTMCell(2), k.GRUCell(2)])(x),
        k.RNN(k.GRUCell(2), return_sequences=True, zero_output_for_mask=True)(masked),
        *k.Bidirectional(k.SimpleRNN(2, **everything), None, backward_layer=backward)(x, states),
        k.Bidirectional(k.LSTM(2, return_sequences=True), "ave")(masked),
        keras.Sequential([*inner, k.Dense(2)])(x),
    ]
    data = RNG.normal(size=(3, 4, 3)) * np.array([[1, 1, 1, 0], [0, 1, 0, 1], [0] * 4])[..., None]
    ours = check(keras.Model(x, outputs), tmp_path / f"model{suffix}", data.astype("float32"))
    ours.save(tmp_path / "model.xpnet")
    np.testing.assert_array_equal(xpnet.load(tmp_path / "model.xpnet")(data)[-1], ours(data)[-1])


@both_formats
def test_a_stateful_layer_keeps_its_batch_size(keras, tmp_path, suffix):
    model = keras.Sequential([keras.Input((3, 2), 2), keras.layers.GRU(2, stateful=True)])
    ours, x = imported(model, tmp_path / f"model{suffix}"), RNG.normal(size=(6, 3, 2))
    np.testing.assert_allclose(ours.predict(x), model.predict(x, 2, verbose=0), 1e-4, 1e-5)


@both_formats
def test_attention(keras, tmp_path, suffix):
    k, x, memory = keras.layers, keras.Input((5, 4)), keras.Input((None, 4))
    shared = k.MultiHeadAttention(2, 3, value_dim=2, dropout=0.1)
    seen = keras.ops.expand_dims(memory[..., 0] > -1, 1)
    outputs = [
        shared(x, x, use_causal_mask=True),
        shared(query=x, value=memory, attention_mask=seen),
        *k.MultiHeadAttention(1, 2, use_bias=False)(x, value=x, return_attention_scores=True),
        k.MultiHeadAttention(3, 2, output_shape=(2, 3), use_gate=True)(x, memory, memory * 2),
        k.Attention(True, "concat")([x, memory]),
        k.Attention()([x, x, -x], use_causal_mask=True),
        k.AdditiveAttention()([x, memory]),
    ]
    data = [RNG.normal(size=(3, steps, 4)).astype("float32") for steps in (5, 7)]
    check(keras.Model([x, memory], outputs), tmp_path / f"model{suffix}", data)


@both_formats
@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_spatial_layers(keras, tmp_path, suffix, data_format, rank):
    def layer(name, *arguments, **options):
        if rank > 1 or not name.startswith(("Crop", "UpSampling", "SpatialDropout")):
            options["data_format"] = data_format
        return getattr(keras.layers, name.replace("#", f"{rank}D"))(*arguments, **options)

    branches = [
        layer("Conv#", 3, (3, 2, 1)[:rank], strides=2, padding="same", activation="softmax"),
        layer("Conv#", 4, 2, dilation_rate=2, groups=2, use_bias=False),
        layer("Conv#Transpose", 3, 3, strides=2, padding="same", activation="relu"),
        layer("Conv#Transpose", 2, 2, strides=3),
        layer("MaxPooling#", 3, 2, "same"),
        layer("AveragePooling#", 2),
        layer("GlobalAveragePooling#"),
        layer("GlobalMaxPooling#", keepdims=True),
        layer("ZeroPadding#", (1, 2, 0)[: max(rank, 2)]),
        layer("Cropping#", 1),
        layer("UpSampling#", 2),
        layer("SpatialDropout#", 0.5),
        layer("Flatten"),
    ]
    if rank < 3:
        branches += [
            layer("DepthwiseConv#", 3, depth_multiplier=2),
            layer("SeparableConv#", 5, 2, strides=2, depth_multiplier=2, padding="same"),
        ]
    if rank == 2:
        branches += [layer("UpSampling#", (2, 3), interpolation="bilinear")]
    if rank == 1:
        branches += [layer("Conv#", 2, 3, padding="causal", dilation_rate=2)]
    side_by_side(keras, (4, *(5, 7)[: rank - 1], 6), branches, tmp_path / f"m{suffix}")


@both_formats
def test_other_layers(keras, tmp_path, suffix):
    k = keras.layers
    branches = [
        *(
            k.Activation(name)
            for name in xpnet.activations.__all__
            if name not in ("get", "threshold")
        ),
        *(k.Dense(3, "tanh"), k.Dense(2, use_bias=False), k.Reshape((-1, 5)), k.Permute((2, 3, 1))),
        *(k.ReLU(2.0, 0.1, 0.5), k.ReLU(6), k.LeakyReLU(0.25), k.ELU(0.7), k.Softmax(1)),
        *(k.PReLU(), k.PReLU(shared_axes=[1, 2]), k.Identity()),
        *(k.BatchNormalization(), k.BatchNormalization(1, epsilon=0.1, scale=False)),
        *(k.LayerNormalization([1, 3], center=False), k.GroupNormalization(2)),
        *(k.Normalization(), k.Normalization(axis=None, mean=1, variance=4, invert=True)),
        k.Normalization(mean=[1, 2, 3, 4, 5, 6], variance=[0, 1, 2, 3, 4, 5]),
        *(k.Rescaling(0.5, -1), k.Rescaling([1, 2, 3, 4, 5, 6])),
        *(k.Dropout(0.5, (None, 1, 1, 6), seed=1), k.GaussianNoise(1)),
        *(k.RandomFlip(), k.RandomTranslation(0.1, 0.2)),
        k.AveragePooling2D(3, 1, "same"),
        *(k.AlphaDropout(0.1), k.GaussianDropout(0.1), k.UnitNormalization(), k.RMSNormalization()),
        k.EinsumDense("abcd,dc->abc", (None, 5), "relu", "c"),
        k.SpectralNormalization(k.Conv2D(2, 3)),
        lambda x: k.Dot((1, 1), normalize=True)([x, x]),
    ]
    side_by_side(keras, (4, 5, 6), branches, tmp_path / f"m{suffix}")


@both_formats
def test_merged_shared_and_nested_layers(keras, tmp_path, suffix):
    k = keras.layers
    frozen = k.Dense(4, trainable=False, name="frozen")
    stack = keras.Sequential([keras.Input((4,)), frozen, k.BatchNormalization(), k.Dense(4)])
    a, b = keras.Input((4,)), keras.Input((4,))
    pair = keras.Model([a, b], [stack(a), k.Dense(4)(k.Subtract()([a, b]))], name="pair")
    x, ids = keras.Input((4,), name="x"), keras.Input((3,), dtype="int32", name="ids")
    shared = k.Dense(4, "tanh", name="shared")
    words = k.GlobalAveragePooling1D()(k.Embedding(7, 4)(ids))
    first = pair([shared(k.Dense(4)(shared(x))), words], training=False)
    second = pair([first[1], frozen(x)])
    merges = (k.Add, k.Average, k.Multiply, k.Maximum, k.Minimum, k.Concatenate)
    joined = k.Concatenate()([merge()([*first, second[0]]) for merge in merges])
    model = keras.Model({"x": x, "ids": ids}, {"joined": joined, "second": second[1]})
    rows = {"x": RNG.normal(size=(5, 4)).astype("float32"), "ids": RNG.integers(7, size=(5, 3))}
    ours = check(model, tmp_path / f"m{suffix}", rows)
    assert not ours.get_layer("frozen").trainable
    assert suffix == ".h5" or ours.count_params() == model.count_params()


@pytest.mark.parametrize("options", [{}, {"training": False}])
def test_dropout_acts_in_training_where_it_does_in_keras(keras, tmp_path, options):
    x, ones = keras.Input((200,)), np.ones((1, 200), "float32")
    model = keras.Model(x, keras.layers.Dropout(0.5)(x, **options))
    wanted = keras.ops.convert_to_numpy(model(ones, training=True))
    assert set(imported(model, tmp_path / "m.keras")(ones, training=True)[0]) == set(wanted[0])


@both_formats
def test_operations_on_tensors_and_what_pretrained_models_put_in_front(keras, tmp_path, suffix):
    k, nets, ops = keras.layers, keras.applications, keras.ops
    branches = [
        *(net.preprocess_input for net in (nets.resnet50, nets.mobilenet_v2, nets.densenet)),
        *(ops.relu, ops.relu6, ops.silu, ops.sigmoid, ops.tanh),
        *(k.Resizing(2, 7), k.Resizing(5, 3), k.Dense(2, k.LeakyReLU(0.1))),
        lambda x: (x + x[..., :1]) * x - x,
        lambda x: (1 - x * 2) / 4 - 3,
        lambda x: x[:, 1:, None, -1],
        lambda x: k.Multiply()([x, k.GlobalAveragePooling2D()(x)]),
    ]
    ours, x = (
        side_by_side(keras, (3, 3, 3), branches, tmp_path / f"m{suffix}"),
        np.ones((1, 3, 3, 3)),
    )
    ours.save(tmp_path / "m.xpnet")
    np.testing.assert_equal(xpnet.load(tmp_path / "m.xpnet")(x), ours(x))


@both_formats
def test_a_flattened_channels_first_map_keeps_its_order(keras, tmp_path, suffix):
    first = {"data_format": "channels_first"}
    x = keras.Input((3, 1, 2))
    y = keras.layers.MaxPooling2D(1, **first)(x)
    model = keras.Model(x, [keras.layers.Flatten()(y), keras.layers.Flatten(**first)(y)])
    image = np.arange(6.0).reshape(1, 1, 2, 3).transpose(0, 3, 1, 2)
    as_stored, moved = imported(model, tmp_path / f"m{suffix}").predict(image)
    assert (as_stored.tolist(), moved.tolist()) == ([[0, 3, 1, 4, 2, 5]], [[0, 1, 2, 3, 4, 5]])


def test_an_imported_model_fine_tunes_and_saves(keras, tmp_path):
    k = keras.layers
    base = keras.Sequential([k.Dense(8), k.BatchNormalization()], name="base")
    base.trainable = False
    model = keras.Sequential([base, k.Dense(2, kernel_regularizer=keras.regularizers.L2(0.25))])
    model.build((None, 3))
    x = RNG.normal(size=(200, 3)).astype("float32")
    ours = check(model, tmp_path / "m.keras", x)
    assert isinstance(ours, xpnet.Sequential)
    assert ours.layers[-1].kernel_regularizer.l2 == 0.25
    ours.compile(xpnet.optimizers.Adam(0.02), "crossentropy")
    losses = ours.fit(x, (x[:, 0] > 0) * 1, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    for got, wanted in zip(ours.get_layer("base").get_weights(), base.get_weights(), strict=True):
        np.testing.assert_array_equal(got, wanted)
    ours.save(tmp_path / "m.xpnet")
    np.testing.assert_allclose(xpnet.load(tmp_path / "m.xpnet")(x), ours(x), atol=1e-6)


@both_formats
def test_any_function_of_ops_with_its_settings_and_constants(keras, tmp_path, suffix):
    ops = keras.ops
    branches = [
        lambda x: ops.mean(x, axis=(1, 2), keepdims=True) / (1 + ops.square(x)),
        lambda x: ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (-1, 36)),
        lambda x: ops.einsum("abcd,ed->abe", x, np.arange(6, dtype="float32").reshape(2, 3)),
        lambda x: ops.where(x > 0.5, ops.split(x, 3, axis=-1)[1], 2.0),
        lambda x: ops.stack([ops.maximum(x, 2), ops.cast(ops.cast(x, "int32"), "float32")], 1),
        lambda x: ops.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), constant_values=3),
        lambda x: ops.take(x, np.array([2, 0]), axis=1),
        lambda x: ops.image.resize(x, (5, 2), interpolation="bilinear"),
        lambda x: ops.logsumexp(ops.gelu(ops.clip(x, -1, 2)), axis=1),
        lambda x: keras.activations.relu(x, max_value=2),
    ]
    ours = side_by_side(keras, (4, 3, 3), branches, tmp_path / f"m{suffix}")
    assert any(layer.name.startswith("einsum") for layer in ours.layers)
    ours.save(tmp_path / "m.xpnet")
    x = np.ones((1, 4, 3, 3))
    np.testing.assert_equal(xpnet.load(tmp_path / "m.xpnet")(x), ours(x))


@both_formats
def test_the_layers_of_convnext_and_inception_resnet(keras, tmp_path, suffix):
    convnext = importlib.import_module("keras.src.applications.convnext")
    inception = importlib.import_module("keras.src.applications.inception_resnet_v2")
    branches = [
        convnext.LayerScale(1e-6, 3),
        convnext.StochasticDepth(0.25),
        lambda x: inception.CustomScaleLayer(0.17)([x, keras.layers.Dense(3)(x)]),
    ]
    ours = side_by_side(keras, (2, 3), branches, tmp_path / f"m{suffix}")
    ours.save(tmp_path / "m.xpnet")
    loaded, x = xpnet.load(tmp_path / "m.xpnet"), np.ones((2000, 2, 3))
    np.testing.assert_equal(loaded(x), ours(x))
    rows, counts = np.unique(loaded(x, training=True)[1], axis=0, return_counts=True)
    np.testing.assert_allclose(rows, [0 * x[0], x[0] / 0.75], rtol=1e-6)
    assert counts[0] == pytest.approx(500, abs=60)


@both_formats
def test_an_imported_model_trains_under_its_constraints_and_penalties(keras, tmp_path, suffix):
    k, c = keras.layers, keras.constraints
    stack = [
        k.Dense(
            4, kernel_constraint=c.MaxNorm(0.2), activity_regularizer=keras.regularizers.L1(0.1)
        ),
        k.LayerNormalization(beta_constraint="non_neg", gamma_constraint=c.MinMaxNorm(1, 2, 0.5)),
        k.ActivityRegularization(l2=0.05),
        k.Dense(2, bias_constraint=c.UnitNorm()),
    ]
    model = keras.Sequential([keras.Input((3,)), *stack])
    x, y = (RNG.normal(size=(8, n)).astype("float32") for n in (3, 2))
    ours = check(model, tmp_path / f"m{suffix}", x)
    for each in (ours, model):
        each.compile("sgd", "mse")
    assert ours.train_on_batch(x, y) == pytest.approx(float(model.train_on_batch(x, y)), rel=1e-5)
    for got, wanted in zip(ours.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


@both_formats
def test_resizing_and_cropping(keras, tmp_path, suffix):
    k = keras.layers
    branches = [
        *(k.Resizing(4, 9, "nearest"), k.Resizing(3, 3, crop_to_aspect_ratio=True)),
        *(k.Resizing(8, 8, pad_to_aspect_ratio=True, fill_value=2), k.CenterCrop(3, 4)),
        k.Resizing(4, 5, data_format="channels_first"),
    ]
    side_by_side(keras, (6, 8, 3), branches, tmp_path / f"m{suffix}")


def test_augmentation_draws_as_if_it_had_been_written_for_xpnet(keras, tmp_path):
    def stack(k):
        unit = {"value_range": (0, 1)}
        return [
            *(
                k.RandomBrightness(0.2, seed=1, **unit),
                k.RandomContrast((0.1, 0.3), seed=2, **unit),
            ),
            *(k.RandomSaturation(0.6, seed=3, **unit), k.RandomHue(0.1, seed=4, **unit)),
            k.RandomColorJitter(brightness_factor=0.1, hue_factor=0.2, seed=5, **unit),
            *(k.RandomGrayscale(0.3, seed=6), k.RandomFlip("vertical", seed=7)),
            k.RandomRotation(0.1, fill_mode="constant", seed=8),
            *(k.RandomZoom(0.2, seed=9), k.RandomTranslation(0.1, (0, 0.3), seed=10)),
        ]

    x = RNG.uniform(size=(4, 6, 6, 3)).astype("float32")
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack(keras.layers)])
    ours = check(model, tmp_path / "m.keras", x)
    for read, written in zip(ours.layers, stack(xpnet.layers), strict=True):
        np.testing.assert_allclose(
            read(x, training=True), written(x, training=True), atol=1e-6, err_msg=read.name
        )


def test_differences_in_training_are_a_warning_and_change_no_prediction(keras, tmp_path):
    class Box(keras.constraints.Constraint):
        """A user's own, which the file only names."""

    k = keras.layers
    stack = [k.RandomPerspective(), k.RandomElasticTransform(), k.RandomRotation(0.1)]
    stack += [k.Dense(2, kernel_constraint=Box()), k.ReLU(dtype="float64", negative_slope=0.5)]
    model = keras.Sequential([keras.Input((4, 4, 3)), *stack])
    with pytest.warns(UserWarning, match="(?s)RandomPerspective.*kernel_constraint.*not float64"):
        ours = check(model, tmp_path / "m.keras", RNG.normal(size=(2, 4, 4, 3)).astype("float32"))
    assert isinstance(ours.layers[2], xpnet.layers.RandomRotation)


def test_fourier_transforms_are_imported(keras, tmp_path):
    x, k = keras.Input((3, 4)), keras.ops
    y = k.irfft(k.fft2(k.fft(k.rfft(x, fft_length=6))), fft_length=5)
    (theirs := keras.Model(x, y)).save(tmp_path / "m.keras")
    data = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    ours = from_keras(tmp_path / "m.keras").predict(data)
    np.testing.assert_allclose(ours, theirs.predict(data, verbose=0), atol=1e-4)


def test_everything_unsupported_is_listed_at_once(keras, tmp_path):
    class Dense(keras.layers.Dense):
        """Not Keras's, though it has its name."""

    k, x = keras.layers, keras.Input((3, 2))
    outputs = [
        k.Lambda(lambda x: x * 2, name="a")(x),
        keras.Sequential([k.AdaptiveMaxPooling1D(2, name="b")])(x),
        Dense(2, name="c")(x),
        k.Dense(2, lambda x: x * 2, name="d")(x),
        k.TimeDistributed(k.Dense(2, lora_rank=1), name="f")(x),
        k.Dense(2, lora_rank=1, name="h")(x),
        keras.ops.imag(x),
    ]
    keras.Model(x, outputs).save(tmp_path / "m.keras")
    with pytest.raises(ModelFileError) as caught:
        from_keras(tmp_path / "m.keras")
    for line in [
        "'a' (Lambda): it holds Python code",
        "'b' (AdaptiveMaxPooling1D): xpnet has no such layer",
        "'c' (Dense): xpnet has no such layer",
        "'d' (Dense): xpnet lacks a custom activation",
        "'f' (Dense): xpnet lacks 'lora_rank' set to 1",
        "'h' (Dense): xpnet lacks 'lora_rank' set to 1",
        "(Imag): xpnet.ops has no such function",
    ]:
        assert line in str(caught.value)


@both_formats
def test_more_than_ten_layers_of_one_class_keep_their_order(keras, tmp_path, suffix):
    side_by_side(keras, (3,), [keras.layers.Dense(2) for _ in range(12)], tmp_path / f"m{suffix}")


@both_formats
@pytest.mark.filterwarnings("ignore:.*mask")
def test_masks_reach_the_layers_that_they_reach_in_keras(keras, tmp_path, suffix):
    k, ids, steps = keras.layers, keras.Input((4,), dtype="int32"), keras.Input((4, 3))
    a, b = k.Embedding(6, 3, mask_zero=True)(ids), k.Masking(-1)(steps)
    inner = keras.Input((4, 3))
    sequences = [a, b, k.Dense(2)(a), k.LSTM(2, return_sequences=True)(b), k.Conv1D(2, 2)(a)]
    sequences += [merge()([a, x]) for merge in (k.Add, k.Multiply, k.Maximum) for x in (b, steps)]
    sequences += [k.TimeDistributed(k.Dense(2))(a), k.Reshape((4, 3))(a), k.Dot(2)([a, b])]
    sequences += [keras.Sequential([k.Dense(2), k.ReLU()])(b), k.GroupNormalization(1)(a)]
    sequences += [keras.Model(inner, k.GRU(2, return_sequences=True)(inner))(a)]
    if suffix == ".keras":
        sequences += [k.Concatenate(axis)([a, x]) for axis in (1, 2) for x in (b, steps)]
        sequences += [a + b, k.Bidirectional(k.GRU(1, return_sequences=True))(a)]
    pools = k.GlobalAveragePooling1D, k.GlobalMaxPooling1D
    outputs = [pool()(x) for x in sequences for pool in pools]
    if suffix == ".keras":
        query, value = k.Dense(3)(a), k.Dense(3)(b)
        attended = k.MultiHeadAttention(1, 2)(query, value)
        attended = k.Add()([query, k.Multiply()([attended, steps])])
        outputs.append(pools[0]()(attended))
    model = keras.Model([ids, steps], outputs)
    data = [np.array([[1, 2, 0, 0], [0, 3, 4, 0]]), RNG.normal(size=(2, 4, 3)).astype("float32")]
    data[1][0, 3:] = data[1][1, 2:] = -1
    ours = check(model, tmp_path / f"m{suffix}", data)
    ours.save(tmp_path / "m.xpnet")
    for again, first in zip(xpnet.load(tmp_path / "m.xpnet")(data), ours(data), strict=True):
        np.testing.assert_array_equal(again, first)


@both_formats
@pytest.mark.filterwarnings("ignore:.*mask")
def test_time_distributed_holds_layers_and_models(keras, tmp_path, suffix):
    k = keras.layers
    frame = keras.Sequential([k.Conv2D(2, 2), k.BatchNormalization(), k.MaxPooling2D()])
    inner = [frame, k.Conv2D(3, 1, data_format="channels_first"), k.Flatten(), k.Dense(2)]
    stack = [*map(k.TimeDistributed, inner)]
    model = keras.Sequential([keras.Input((3, 5, 5, 1)), *stack[:3], keras.Sequential(stack[3:])])
    check(model, tmp_path / f"m{suffix}", RNG.normal(size=(2, 3, 5, 5, 1)).astype("float32"))
    stack = [k.Embedding(6, 2, mask_zero=True), k.TimeDistributed(k.LSTM(2)), k.GRU(2)]
    model = keras.Sequential([keras.Input((2, 3)), *stack])
    check(model, tmp_path / f"m{suffix}", np.array([[[1, 2, 0], [0, 0, 0]]]))


@pytest.mark.filterwarnings("ignore:.*mask")
def test_a_masked_transformer_and_decoder_and_their_copies(keras, tmp_path):
    k, ids = keras.layers, keras.Input((4,), dtype="int32")
    a, b, c, d = (k.Embedding(6, 3, mask_zero=True)(ids) for _ in range(4))
    outputs = [  # Keras loses the masks of a and b, so the values at padded queries count.
        k.GlobalAveragePooling1D()(k.Add()([x, k.MultiHeadAttention(2, 2, dropout=rate)(x, x)]))
        for x, rate in ((a, 0.0), (b, 0.1))
    ]
    outputs.append(k.MultiHeadAttention(1, 2)(c, c, use_causal_mask=True))
    outputs.append(k.GRU(2)(d, initial_state=k.GRU(2)(d)))
    outputs.append(k.GlobalAveragePooling1D()(k.Masking()(k.LayerNormalization((1, 2))(d))))
    data = np.array([[1, 2, 0, 0], [0, 3, 4, 0]])
    ours = check(keras.Model(ids, outputs), tmp_path / "m.keras", data)
    ours.save(tmp_path / "m.xpnet")
    for twin in (
        *(xpnet.load(tmp_path / "m.xpnet"), xpnet.models.clone_model(ours)),
        xpnet.Model.from_config(ours.get_config()),
    ):
        twin.set_weights(ours.get_weights())
        for again, first in zip(twin(data), ours(data), strict=True):
            np.testing.assert_array_equal(again, first)
