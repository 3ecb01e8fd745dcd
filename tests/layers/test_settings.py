"""A setting that is assigned later is checked, converted and obeyed like the argument."""

import inspect
import re
import typing

import numpy as np
import pytest

import xpnet
from xpnet import activations, initializers, layers, regularizers
from xpnet.storage.recorded import Recorded


def classes(module):
    found = {getattr(module, name) for name in module.__all__}
    return {kind for kind in found if inspect.isclass(kind) and issubclass(kind, Recorded)}


KINDS = classes(layers) | classes(initializers) | classes(regularizers)
KINDS -= {layers.Layer, layers.InputLayer, layers.Wrapper}
# These take text or ids, and test_lookups.py has their settings.
KINDS -= {
    layers.TextVectorization,
    layers.StringLookup,
    layers.IntegerLookup,
    layers.CategoryEncoding,
}

# A valid value for each argument, spelled as a user would. None of them is a default.
VALUES = {
    **dict.fromkeys(["units", "input_dim", "output_dim", "height", "width", "seed"], 3),
    **dict.fromkeys(["kernel_size", "pool_size", "size", "strides"], 3),
    **dict.fromkeys(["groups", "depth_multiplier", "dilation_rate", "cropping"], 2),
    **dict.fromkeys(["rate", "stddev", "momentum", "epsilon", "alpha", "gain", "l1", "l2"], 0.25),
    **dict.fromkeys(["max_value", "negative_slope", "threshold", "fill_value", "maxval"], 0.5),
    **dict.fromkeys(["factor", "height_factor", "width_factor", "offset", "mean"], 0.3),
    **dict.fromkeys(["use_bias", "center", "scale"], False),
    **dict.fromkeys(["ceil_mode", "keepdims", "invert"], True),
    **dict.fromkeys(["axis", "shared_axes"], 1),
    **dict.fromkeys(["antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"], True),
    **dict.fromkeys(["num_heads", "key_dim", "value_dim"], 3),
    **dict.fromkeys(["use_gate", "use_scale", "flash_attention"], True),
    **dict.fromkeys(["attention_axes", "sliding_window"], 2),
    ("AdditiveAttention", "use_scale"): False,
    "score_mode": "concat",
    "mask": lambda inputs, mask: mask,
    "mask_value": -1,
    "mask_zero": True,
    **dict.fromkeys(["return_sequences", "return_state", "go_backwards", "stateful"], True),
    **dict.fromkeys(["unroll", "zero_output_for_mask"], True),
    **dict.fromkeys(["unit_forget_bias", "reset_after", "use_cudnn"], False),
    "implementation": 1,
    "merge_mode": "sum",
    "value_range": [-1, 1],
    "filters": 6,
    **dict.fromkeys(["n", "power_iterations"], 3),
    "axes": 2,
    "normalize": True,
    "equation": "...a,ac->...c",
    "bias_axes": "b",
    "members": 3,
    "hidden": [5],
    "edges": [np.arange(3), [], (-1, 1)],
    "dropout": 0.25,
    "activation": "tanh",
    "initializer": "he_normal",
    "regularizer": "l1",
    "constraint": "non_neg",
    ("OrthogonalRegularizer", "mode"): "columns",
    "padding": "SAME",
    "output_padding": 0,
    "noise_shape": [None, 1, 1, None],
    "fill_mode": "constant",
    "interpolation": "nearest",
    "mode": "vertical",
    "target_shape": [8, -1],
    "dims": [2, 1, 3],
    "function": activations.selu,
    "arguments": {"alpha": 0.5},
    "value": [1, 2, 3],
    "minval": -2,
    "distribution": "uniform",
    ("Rescaling", "scale"): np.array([1, 2, 3, 4]),
    ("UpSampling", "interpolation"): "bilinear",
    ("VarianceScaling", "mode"): "fan_out",
    ("VarianceScaling", "scale"): 3,
    ("ZeroPadding", "padding"): 2,
}
# What a required argument is at first.
FIRST = {
    **dict.fromkeys(["units", "filters", "input_dim", "output_dim", "height", "width"], 4),
    **dict.fromkeys(["rate", "stddev", "factor", "height_factor", "width_factor", "scale"], 0.1),
    **dict.fromkeys(["kernel_size", "cropping"], 1),
    "activation": "relu",
    **dict.fromkeys(["num_heads", "key_dim"], 2),
    "target_shape": [-1],
    **dict.fromkeys(["n", "axes", "output_shape"], 1),
    "equation": "...a,ab->...b",
    "dims": [1, 2, 3],
    "function": activations.elu,
}
BY_CLASS = {layers.GroupNormalization: {"groups": 1}}
BY_CLASS[layers.MultiHeadAttention] = {"attention_axes": 1}
NO_SETTINGS = [
    (layers.LeakyReLU, "alpha"),
    (layers.Lambda, "output_shape"),
    (layers.EinsumDense, "output_shape"),
    (layers.MultiHeadAttention, "output_shape"),
    (layers.BatchNormalization, "moving_mean_initializer"),
    (layers.BatchNormalization, "moving_variance_initializer"),
    (layers.BatchNormalization, "synchronized"),
    (layers.Normalization, "mean"),
    (layers.Normalization, "variance"),
    (layers.Embedding, "weights"),
    (layers.Embedding, "input_length"),
]
FIXED = {"units", "filters", "kernel_size", "depth_multiplier", "use_bias", "center", "seed"}
FIXED |= {"stateful", "unit_forget_bias", "reset_after"}
FIXED |= {"equation", "bias_axes"}
FIXED |= {"num_heads", "key_dim", "value_dim", "use_gate", "use_scale", "score_mode"}
FIXED |= {"input_dim", "output_dim", "shared_axes", "members", "hidden", "edges"}


def is_fixed(kind, name):
    """Tell whether the weights or the random stream that `build` makes depend on a setting."""
    if "Normalization" in kind.__name__ and kind is not layers.UnitNormalization:
        return name in {"axis", "center", "scale"}
    return name in FIXED or name == "groups"


def arguments(kind):
    """Name what a constructor takes, also through `**options`, apart from what any layer takes."""
    parameters = inspect.signature(kind).parameters
    names = {name for name, each in parameters.items() if each.kind is not each.VAR_KEYWORD}
    if "unknown" in parameters or "args" in parameters:  # It has no constructor of its own.
        return []
    for table in typing.get_args(getattr(parameters.get("options"), "annotation", None)):
        names |= table.__annotations__.keys() - layers.base.LayerOptions.__annotations__.keys()
    return sorted(names)


SETTINGS = [
    pytest.param(kind, name, id=f"{kind.__name__}.{name}")
    for kind in sorted(KINDS, key=str)
    for name in arguments(kind)
    if (kind, name) not in NO_SETTINGS and name not in ("layer", "backward_layer", "cell", "cells")
]


def make(kind, **given):
    if kind in (layers.RNN, layers.Bidirectional):
        return kind((layers.GRUCell if kind is layers.RNN else layers.GRU)(3), **given)
    if issubclass(kind, layers.Wrapper):
        return kind(layers.Dense(3), **given)
    parameters = inspect.signature(kind).parameters.items()
    required = [n for n, p in parameters if p.default is p.empty and n != "options"]
    return kind(**{name: FIRST[name] for name in required} | BY_CLASS.get(kind, {}) | given)


def valid(kind, name):
    role = name.rpartition("_")[2]
    keys = (kind.__name__.rstrip("123D"), name), name, role
    return next(VALUES[key] for key in keys if key in VALUES)


def result(thing):
    """Return what a layer, an initializer or a regularizer computes, from a fixed seed."""
    xpnet.seed(0)
    if not isinstance(thing, layers.Layer):
        is_penalty = isinstance(thing, regularizers.Regularizer)
        return [thing(np.linspace(-1, 2, 6).reshape(2, 3) if is_penalty else (2, 3))]
    if isinstance(thing, layers.recurrent.cells.Cell):
        return result(layers.RNN(thing))
    rank = (
        0
        if isinstance(thing, layers.MLPEnsemble | layers.RepeatVector)
        else getattr(thing, "rank", 2)
    )
    rank = 1 if isinstance(thing, layers.RNN | layers.Bidirectional) else rank
    shape = (2, *[6] * rank, 3 if isinstance(thing, layers.augmentation.colours.Colouring) else 4)
    x = np.random.default_rng(0).integers(3, size=shape).astype("float32")
    x = x if isinstance(thing, layers.Embedding) else x - 1
    if isinstance(thing, layers.Normalization):
        thing.adapt(x)
    given = [[x, x] if isinstance(thing, layers.merging.Merge | layers.Attention) else x]
    y = thing(*given * (2 if isinstance(thing, layers.MultiHeadAttention) else 1), training=True)
    return [y, thing.penalty(), *thing.get_weights()]


def assert_refused(thing, name, value, error=ValueError, match=None):
    before = dict(vars(thing))
    with pytest.raises(error, match=match):
        setattr(thing, name, value)
    assert vars(thing).keys() == before.keys()
    assert all(vars(thing)[key] is each for key, each in before.items())


@pytest.mark.parametrize(("kind", "name"), SETTINGS)
def test_every_argument_of_every_class(kind, name):
    value, thing = valid(kind, name), make(kind)
    with pytest.raises((TypeError, ValueError)) as refusal:
        make(kind, **{name: "nonsense"})
    assert_refused(thing, name, "nonsense", refusal.type, re.escape(str(refusal.value)))

    setattr(thing, name, value)
    twin = make(kind, **{name: value})
    assert type(getattr(thing, name)) is type(getattr(twin, name))
    np.testing.assert_equal(result(thing), result(twin))

    # A check accepts its own result, and an unchanged value is no change to a built layer.
    setattr(thing, name, getattr(twin, name))
    setattr(thing, name, value)
    if isinstance(thing, layers.Layer):
        built = make(kind)
        result(built)
        if is_fixed(kind, name):
            assert_refused(built, name, value, match=f"already built with {name}=")
        else:
            setattr(built, name, value)
            if not name.endswith("initializer"):
                built.set_weights(twin.get_weights())
                np.testing.assert_equal(result(built)[:2], result(twin)[:2])


@pytest.mark.parametrize(("kind", "name"), NO_SETTINGS)
def test_arguments_that_only_the_constructor_reads(kind, name):
    assert_refused(make(kind), name, 2, (ValueError, AttributeError))


def test_a_compiled_model_follows_its_activation(backend):
    dense, x = layers.Dense(2, "softmax"), np.linspace(-2, 2, 12, dtype="float32").reshape(4, 3)
    model = xpnet.Sequential([xpnet.Input((3,)), dense])
    model.compile("sgd", "mse", jit=backend.jit)
    model.predict(x)
    logits = x @ dense.kernel.numpy()
    for activation, expected in [(None, logits), ("relu", np.maximum(logits, 0))]:
        dense.activation = activation
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)


def test_settings_that_depend_on_each_other():
    conv = layers.Conv2D(4, 3, groups=2)
    assert_refused(conv, "filters", 5, match="groups=2 must divide its 5 filters")
    assert_refused(conv, "groups", 3, match="groups=3 must divide its 4 filters")
    uniform = initializers.RandomUniform(0, 1)
    assert_refused(uniform, "minval", 2, match="at most its maxval, 1")
    assert_refused(uniform, "maxval", -1, match="at least 0")
    norm = layers.GroupNormalization(2)
    norm.build((None, 6))
    assert_refused(norm, "groups", 4, match="groups=4 must divide its 6 channels")


def test_a_file_may_assign_dependent_settings_in_any_order(tmp_path):
    conv = layers.Conv1D(4, 1, groups=2)
    conv.groups, conv.filters, conv.groups = 1, 9, 3
    model, x = xpnet.Sequential([xpnet.Input((2, 6)), conv]), np.ones((1, 2, 6))
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(xpnet.load(tmp_path / "m")(x), model(x))


def test_a_file_with_settings_that_were_never_checked_opens(tmp_path):
    stack = [layers.Dense(2), layers.Dropout(0.1), layers.LeakyReLU()]
    model, x = xpnet.Sequential([xpnet.Input((3,)), *stack]), np.eye(3)
    for layer, unchecked in zip(stack, [{"units": 5}, {"rate": 1.0}, {"alpha": 2}], strict=True):
        vars(layer).update(unchecked)
    model.save(tmp_path / "m")
    loaded = xpnet.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded(x), model(x))
    assert loaded.outline() == model.outline()
    assert_refused(loaded.layers[1], "rate", 2)


def test_a_failed_build_leaves_the_settings_open():
    conv = layers.Conv1D(4, 1, groups=2)
    with pytest.raises(xpnet.errors.ShapeError):
        conv(np.ones((1, 2, 3)))
    conv.groups = 1
    assert conv(np.ones((1, 2, 3))).shape == (1, 2, 4)


@pytest.mark.parametrize(
    "thing", [layers.Dense(1), xpnet.Sequential(), initializers.HeNormal(), regularizers.L2()]
)
def test_attributes_of_the_users_own(thing):
    thing.note, thing.checks = "mine", 3
    assert (thing.note, thing.checks) == ("mine", 3)


@pytest.mark.parametrize("checks", [3, ["rate"], {"rate": "high"}, {"rate": abs}, lambda self: 0])
def test_a_class_attribute_called_checks_does_no_harm(checks):
    dropout = type("Mine", (layers.Dropout,), {"checks": checks})(0.1)
    dropout.rate = 0.2
    assert_refused(dropout, "rate", -0.5)


class Gated(layers.Dense):
    """Keeps a word where Dense keeps a function, and changes `units` once it is built."""

    def __init__(self, units):
        super().__init__(2 * units)
        self.activation = "gated"

    def build(self, input_shape):
        super().build(input_shape)
        self.units //= 2

    def call(self, x):
        y = x @ self.kernel.value
        return y[:, : self.units] * (y[:, self.units :] if self.activation == "gated" else 1)


def test_a_subclass_may_give_a_setting_its_own_meaning(tmp_path):
    gated, x = Gated(2), np.eye(3, dtype="float32")
    model = xpnet.Sequential([xpnet.Input((3,)), gated])
    kernel = gated.kernel.numpy()
    np.testing.assert_allclose(model.predict(x), kernel[:, :2] * kernel[:, 2:], rtol=1e-6)
    gated.activation = "open"
    model.save(tmp_path / "m")
    loaded = xpnet.load(tmp_path / "m", custom_objects=[Gated])
    np.testing.assert_allclose(loaded.predict(x), kernel[:, :2], rtol=1e-6)


def test_a_subclass_keeps_the_checks_of_the_other_settings():
    with pytest.raises(ValueError, match="Gated's units"):
        Gated(0)
    gated = Gated(2)
    gated.kernel_regularizer = "l2"
    assert isinstance(gated.kernel_regularizer, regularizers.L2)
    assert_refused(gated, "units", 0)


def test_the_constructor_converts_what_a_subclass_assigned_before_it():
    class Dense(layers.Dense):
        def __init__(self, activation):
            self.activation = activation
            super().__init__(2, activation)

        def __setattr__(self, name, value):
            super().__setattr__(name, value)

    assert Dense("relu").activation is activations.relu


def test_a_subclass_may_make_a_setting_a_property():
    class Scheduled(layers.Dropout):
        @property
        def rate(self):
            return self._rate() if callable(self._rate) else self._rate

        @rate.setter
        def rate(self, value):
            self._rate = value

    dropout = Scheduled(0.1)
    dropout.rate = lambda: 0.5
    assert set(dropout(np.ones((1, 100)), training=True).ravel()) == {0, 2}
    with pytest.raises(ValueError, match="Scheduled's rate"):
        Scheduled(1)
