"""Every shared layer against Keras's: weights, outputs, gradients, penalties and constraints."""

import numpy as np
import pytest

import xpnet
from keras_parity.cases import Also, Per, Roughly, Table, compare, numpy
from keras_parity.names import keras, subclasses

MERGES = "Add Average Concatenate Maximum Minimum Multiply Subtract"
WINDOWS = "Conv?D Conv?DTranspose SeparableConv?D DepthwiseConv?D"
POOLS = "MaxPooling?D AveragePooling?D"
COLOURS = "RandomBrightness RandomColorJitter RandomContrast RandomHue RandomSaturation"
CELLS = "SimpleRNNCell LSTMCell GRUCell"
RANDOM = "*Dropout* Gaussian* Random*"

USUAL = {
    "Conv?D Conv?DTranspose SeparableConv?D": {"filters": 4},
    WINDOWS: {"kernel_size": 3},
    POOLS: {"pool_size": 2},
    "Activation": {"activation": "tanh"},
    "Cropping?D": {"cropping": 1},
    "CategoryEncoding": {"num_tokens": 5},
    "Dense": {"units": 3},
    "Dot": {"axes": 2},
    "EinsumDense": {"equation": "abcd,de->abce", "output_shape": (7, 6, 3), "bias_axes": "e"},
    "MultiHeadAttention": {"num_heads": 2, "key_dim": 3},
    "AdditiveAttention Attention": {},
    "RepeatVector": {"n": 2},
    f"SimpleRNN LSTM GRU {CELLS}": {"units": 3},
    "RNN": {"cell": Per(lambda k: k.layers.GRUCell(3))},
    "StackedRNNCells": {"cells": Per(lambda k: [k.layers.GRUCell(2), k.layers.SimpleRNNCell(3)])},
    "Bidirectional": {"layer": Per(lambda k: k.layers.GRU(3, return_sequences=True))},
    "SpectralNormalization TimeDistributed": {"layer": Per(lambda k: k.layers.Dense(3))},
    "*Dropout*": {"rate": 0.3},
    "Embedding": {"input_dim": 5, "output_dim": 3},
    "GaussianNoise": {"stddev": 0.5},
    "GroupNormalization": {"groups": 2},
    "Lambda": {"function": lambda x, by=2.0: x * by},
    "Normalization": {"mean": 1.0, "variance": 4.0},
    "Permute": {"dims": (3, 1, 2)},
    "RandomBrightness RandomHue": {"factor": 0.4},
    "RandomContrast RandomSaturation": {"factor": (0.2, 0.5)},
    "RandomColorJitter RandomGrayscale": {},
    "CenterCrop RandomCrop Resizing": {"height": 3, "width": 2},
    "RandomFlip": {"mode": "horizontal"},
    "RandomRotation": {"factor": 0.2},
    "RandomTranslation": {"height_factor": 0.3, "width_factor": 0.4},
    "RandomZoom": {"height_factor": 0.4},
    "Rescaling": {"scale": 0.25},
    "Reshape": {"target_shape": (-1, 2)},
    f"{MERGES} Global*Pooling?D UpSampling?D ZeroPadding?D": {},
    "BatchNormalization LayerNormalization ELU LeakyReLU PReLU ReLU Softmax": {},
    "ActivityRegularization Flatten Identity Masking RMSNormalization UnitNormalization": {},
}

WEIGHTS = "alpha beta bias depthwise embeddings gamma kernel moving_mean moving_variance pointwise"
WEIGHTS += " recurrent"
VALUES = {
    "*": {
        **{
            f"{w}_initializer": [Per(lambda k: k.initializers.Constant(0.7))]
            for w in WEIGHTS.split()
        },
        **{f"{w}_regularizer": ["l2"] for w in WEIGHTS.split()},
        **{f"{w}_constraint": ["non_neg"] for w in WEIGHTS.split()},
        "activation": ["sigmoid"],
        "axis": [1],
        "center": [False],
        "data_format": ["channels_last"],
        "depth_multiplier": [2],
        "dilation_rate": [2, Also(dilation_rate=2, padding="same")],
        "epsilon": [0.5],
        "fill_mode": ["constant", "nearest", "wrap"],
        "fill_value": [Also(fill_mode="constant", fill_value=3.0)],
        "groups": [2],
        "interpolation": ["nearest", "bilinear"],
        "keepdims": [True],
        "kernel_size": [2],
        "momentum": [0.5],
        "negative_slope": [0.1],
        "output_padding": [Also(strides=2, output_padding=1)],
        "padding": ["same", Also(padding="same", strides=2)],
        "scale": [False],
        "seed": [1],
        "strides": [2],
        "synchronized": [],  # Keras has it only on TensorFlow.
        "use_bias": [False],
    },
    # What the base class handles is tried on a few layers.
    "layers.*": {name: [] for name in ("activity_regularizer", "dtype", "name", "trainable")},
    "BatchNormalization Conv2D Dense Dropout": {
        "activity_regularizer": ["l2"],
        "dtype": ["float32"],
        "name": ["mine"],
        "trainable": [False],
    },
    POOLS: {"strides": [1], "pool_size": [3]},
    "Conv1D": {"padding": ["same", "causal", Also(padding="same", strides=2)]},
    "Conv2D": {"kernel_size": [(1, 2)], "strides": [(1, 2)]},
    "Cropping1D": {"cropping": [(0, 2)]},
    "Cropping2D": {"cropping": [(0, 2), ((0, 1), (2, 0))]},
    "ActivityRegularization": {"l1": [0.2], "l2": [0.3]},
    "CategoryEncoding": {"output_mode": ["one_hot", "count"], "sparse": [False]},
    "Dot": {"axes": [(1, 1)], "normalize": [True]},
    "EinsumDense": {"bias_axes": [None, "ce"]},
    "*Attention": {"dropout": [0.0]},  # The tests of attention have the draws.
    "AdditiveAttention": {"use_scale": [False], "score_mode": []},  # Keras ignores it.
    "Attention": {
        "score_mode": ["concat"],
        "use_scale": [True, Also(use_scale=True, score_mode="concat")],
    },
    "MultiHeadAttention": {
        "activity_regularizer": ["l2"],
        "attention_axes": [1, -2, (2, 1)],
        "flash_attention": [False],
        "output_shape": [5, (2, 3)],
        "sliding_window": [Also(sliding_window=2, attention_axes=1)],
        "use_gate": [True],
        "value_dim": [5],
    },
    f"SimpleRNN LSTM GRU RNN {CELLS}": {
        **{name: [True] for name in ("return_sequences", "unroll")},
        # Several outputs, masks and draws are compared in tests/layers/test_recurrent.py.
        **{name: [] for name in ("return_state", "zero_output_for_mask", "seed")},
        **{name: [] for name in ("dropout", "recurrent_dropout", "stateful")},
        "cell": [],
        "go_backwards": [True],
        "recurrent_activation": ["hard_sigmoid"],
        "reset_after": [False, Also(reset_after=False, use_bias=False)],
        "unit_forget_bias": [False],
        "use_cudnn": [False],
    },
    "Bidirectional": {
        "backward_layer": [
            Per(lambda k: k.layers.LSTM(2, return_sequences=True, go_backwards=True))
        ],
        "merge_mode": ["sum", "mul", "ave"],
    },
    "SpectralNormalization": {"power_iterations": [3]},
    "AlphaDropout Dropout": {"noise_shape": [(None, 1, 4, 1)]},
    "ELU": {"alpha": [0.3]},
    "Embedding": {"weights": [[np.arange(15.0).reshape(5, 3)]], "mask_zero": [True]},
    "Masking": {"mask_value": [1.0]},
    "GroupNormalization": {"groups": [1, -1], "axis": [2]},
    "Lambda": {
        "arguments": [{"by": 3.0}],
        "output_shape": [(7, 6, 4)],
        "mask": [lambda _, mask: mask],
    },
    "LayerNormalization UnitNormalization": {"axis": [1, (1, 2)]},
    "RMSNormalization": {"axis": [(2, 3)]},  # On JAX, Keras takes only the last axes.
    "Normalization": {
        "axis": [None],
        "invert": [True],
        "mean": [Also(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])],
    },
    "PReLU": {"shared_axes": [(1, 2)]},
    COLOURS: {"factor": [(0.1, 0.3)], "value_range": [(20, 200)]},
    "RandomColorJitter": {
        **{
            f"{what}_factor": [(0.2, 0.5)]
            for what in ("brightness", "contrast", "hue", "saturation")
        },
        "value_range": [Also(value_range=(20, 200), brightness_factor=0.4)],
    },
    "RandomGrayscale": {"factor": [0.2]},
    "CenterCrop Resizing": {"height": [9]},
    "Resizing": {
        "antialias": [True],
        "crop_to_aspect_ratio": [Also(crop_to_aspect_ratio=True, width=5)],
        "fill_mode": [],  # It has one value.
        "fill_value": [Also(pad_to_aspect_ratio=True, width=5, fill_value=3.0)],
        "interpolation": ["nearest"],
        "pad_to_aspect_ratio": [Also(pad_to_aspect_ratio=True, width=5)],
    },
    "RandomFlip": {"mode": ["vertical"]},
    "RandomRotation": {"factor": [(0.1, 0.1)]},
    "RandomTranslation": {"height_factor": [(0.1, 0.3)], "width_factor": [(-0.3, -0.1)]},
    "RandomZoom": {"height_factor": [(0.2, 0.5)], "width_factor": [(-0.5, -0.2)]},
    "ReLU": {"max_value": [0.5], "threshold": [0.5, Also(threshold=0.5, negative_slope=0.1)]},
    "Rescaling": {"scale": [[1.0, 2.0, 3.0, 4.0]], "offset": [-1.0]},
    "UpSampling?D": {"size": [3]},
    "ZeroPadding?D": {"padding": [2]},
    "ZeroPadding1D": {"padding": [(0, 2)]},
    "ZeroPadding2D": {"padding": [(0, 2), ((0, 1), (2, 0))]},
}

# A row's shape. The first match holds.
INPUTS = {
    "SpatialDropout3D": (2, 2, 2, 3),
    "Random*": (5, 4, 3),
    "AlphaDropout Dropout Gaussian* SpatialDropout2D": (2, 4, 3),
    "RepeatVector *Cell *Cells": (4,),
    "*RNN LSTM GRU Bidirectional": (3, 4),
    "*1D* Dot": (7, 4),
    "*3D*": (5, 6, 5, 4),
    "*": (7, 6, 4),
}

# Keras's lookups need TensorFlow. tests/layers/test_lookups.py has worked-out values.
NEED_TENSORFLOW = "*Lookup TextVectorization"
LAYERS = [
    each
    for each in subclasses(keras.Layer)
    if not each.matches(f"Model Sequential InputLayer Wrapper {NEED_TENSORFLOW}")
]
FUNCTIONS = {name: {} for name in MERGES.lower().split()} | {"dot": {"axes": 1}}
TABLE = Table(LAYERS, USUAL, VALUES)


def inputs_for(shared, rng, rows=3):
    shape = next(shape for names, shape in INPUTS.items() if shared.matches(names))
    if shared.matches("CategoryEncoding Embedding"):
        return [rng.integers(5, size=(rows, 4), dtype="int32")]
    if shared.matches(COLOURS):
        return [rng.uniform(20, 200, (rows, *shape)).astype("float32")]
    return list(
        rng.normal(
            size=(2 if shared.matches(f"{MERGES} Dot *Attention") else 1, rows, *shape)
        ).astype("f4")
    )


def call(layer, inputs, training=False):
    if "Cell" in type(layer).__name__:  # Two steps, so that the states count.
        states = layer.get_initial_state(batch_size=inputs[0].shape[0])
        return layer(inputs[0], layer(inputs[0], states)[1], training=training)[0]
    if type(layer).__name__ == "MultiHeadAttention":
        return layer(*inputs, training=training)
    return layer(inputs if len(inputs) > 1 else inputs[0], training=training)


def gradients(library, layer, inputs, dy, training):
    """Return the gradients of `sum(dy * output)`, by each float input and each trainable weight."""
    floats = [x for x in inputs if x.dtype.kind == "f"]
    weights = layer.trainable_weights
    if not (floats or weights):
        return []

    def total(xs):
        return library.ops.sum(library.ops.multiply(call(layer, xs or inputs, training), dy))

    if library is xpnet:
        by_inputs = xpnet.grad(total)(floats) if floats else []
        return [*by_inputs, *(xpnet.grad(total, wrt=weights)(floats) if weights else [])]
    floats = [keras.ops.convert_to_tensor(x) for x in floats]
    if keras.backend.backend() == "torch":
        import torch

        floats = [x.requires_grad_() for x in floats]
        return torch.autograd.grad(total(floats), [*floats, *(w.value for w in weights)])
    import jax

    def of_values(xs, values):
        with keras.StatelessScope(zip(weights, values, strict=True)):
            return total(xs)

    return jax.tree.leaves(jax.grad(of_values, (0, 1))(floats, [w.value for w in weights]))


def draws(layer, inputs, count=2000):
    """Describe what training makes of one row: each element's mean, and their covariances."""
    rows = numpy(call(layer, [np.repeat(x[:1], count, 0) for x in inputs], training=True))
    flat = rows.reshape(count, -1)
    spread = flat.std(0).max()
    error = 7 / count**0.5  # Five standard errors of the difference between two samples.
    return {
        "type": (rows.shape, rows.dtype),
        "mean": Roughly(flat.mean(0, "f8"), error * spread + 1e-4),
        "covariance": Roughly(np.cov(flat.T), 1.5 * error * spread**2 + 1e-4),
    }


def observe(case, library):
    rng = np.random.default_rng(0)
    layer, inputs = case.make(library), inputs_for(case.shared, rng)
    if case.shared.matches("RandomCrop"):  # Keras draws once a batch, and crops only in training.
        return {numpy(layer(inputs[0], training=True))[0].tobytes() for _ in range(100)}
    call(layer, inputs)
    weights = layer.weights
    if case.shared.matches("SpectralNormalization"):  # Its order differs.
        weights = sorted(weights, key=lambda w: w.name.split("/")[-1])
    first = list(map(numpy, weights))
    seen = {
        "name": layer.name.rstrip("0123456789").rstrip("_"),
        "weights": [
            (
                w.name.split("/")[-1],
                tuple(w.shape),
                str(w.dtype),
                any(w is t for t in layer.trainable_weights),
            )
            for w in weights
        ],
        # Random ones are compared as initializers, and as defaults of arguments.
        "first values": [w if np.ptp(w) == 0 or "weights" in case.changed else None for w in first],
    }
    if not case.shared.matches("Normalization"):
        for w in weights:
            w.assign(rng.uniform(0.5 if "variance" in w.name else -1, 1, w.shape).astype("f4"))
    seen["inference"] = y = numpy(call(layer, inputs))
    seen["penalty"] = float(sum(map(numpy, layer.losses)))
    random = case.shared.matches(RANDOM)
    seen["training"] = draws(layer, inputs) if random else numpy(call(layer, inputs, True))
    dy = rng.normal(size=y.shape).astype("float32")
    training = not (random or case.shared.matches("SpectralNormalization"))  # It must repeat.
    seen["gradients"] = steps = [numpy(g) for g in gradients(library, layer, inputs, dy, training)]
    if case.shared.matches("MultiHeadAttention") and layer.use_bias:
        # The keys' bias adds the same to all of a query's scores, so its gradient is rounding.
        seen["gradients"] = [*steps[:5], bool(abs(steps[5]).max() < 1e-4), *steps[6:]]
    if weights := layer.trainable_weights:
        steps = [library.ops.multiply(step, 1.0) for step in steps[-len(weights) :]]
        library.optimizers.SGD(0.1).apply(steps, weights)
        seen["weights after a step"] = [numpy(w) for w in weights]
    return seen


def test_every_layer_and_argument_has_a_case():
    assert not (gaps := TABLE.gaps), f"These need a case: {gaps}"


@TABLE.each
def test_a_layer(case):
    compare(case, observe)


@pytest.mark.parametrize("case", [case for case in TABLE.cases if not case.changed], ids=str)
def test_float64_and_bytes_come_out_as_in_keras_or_as_float32(case):
    inputs = inputs_for(case.shared, np.random.default_rng(0))
    for dtype in ("float64", "uint8"):
        given = [(abs(x) % 4).astype(dtype) for x in inputs]
        found = call(case.make(xpnet), given).dtype
        assert found == "float32" or found == numpy(call(case.make(keras), given)).dtype


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_merging_function(name):
    inputs = list(np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32"))
    ours, theirs = (
        numpy(getattr(k.layers, name)(inputs, **FUNCTIONS[name])) for k in (xpnet, keras)
    )
    np.testing.assert_allclose(ours, theirs, 1e-5, strict=True)


@pytest.mark.parametrize(
    "given", [{"shape": (3, None)}, {"batch_shape": (None, 2), "dtype": "int32"}]
)
def test_an_input(given):
    def described(k):
        symbols = k.Input(**given, name="x"), k.layers.InputLayer(**given, name="x").output
        return [
            (x.shape, str(x.dtype), k.Model(x, k.layers.Identity()(x)).layers[0].name)
            for x in symbols
        ]

    assert described(xpnet) == described(keras)
