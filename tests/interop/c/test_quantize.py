"""int8 C against the float model."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import c_programs
import xpnet
from c_programs import column_errors
from real_data import load_or_skip
from xpnet import layers
from xpnet.interop import to_c

EXAMPLE = Path(__file__).parents[3] / "examples" / "digits_in_c.py"


def chain(*stack):
    return lambda x: xpnet.Sequential([make() for make in stack])(x)


def conv(filters=4, **options):
    return lambda: layers.Conv2D(filters, 3, padding="same", **options)


def residual(x):
    x = chain(conv(), layers.BatchNormalization, layers.ReLU)(x)
    y = chain(conv(), layers.BatchNormalization, layers.ReLU, conv(), layers.BatchNormalization)(x)
    x = layers.ReLU()(layers.Add()([x, y]))
    x = layers.ReLU()(layers.Subtract()([conv(6, strides=2)()(x), layers.Conv2D(6, 1, 2)(x)]))
    return layers.GlobalAveragePooling2D()(x)


def gated(x):
    x = conv(activation="silu")()(x)
    gate = layers.Dense(4, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    return layers.Multiply()([x, gate])


def joined(x):
    parts = [conv(activation="relu")()(x), conv(3, activation="tanh")()(x), x]
    return layers.MaxPooling2D(3, 2, "same")(layers.Concatenate()(parts))


INTEGER = {
    "residual": residual,
    "gated": gated,
    "joined": joined,
    "norm after relu": chain(conv(activation="relu"), layers.BatchNormalization),
    "separable": chain(conv(activation="relu6"), lambda: layers.SeparableConv2D(5, 3, 2)),
    "grouped": chain(conv(activation="leaky_relu"), conv(6, groups=2, activation="gelu")),
    "transposed": chain(conv(activation="elu"), lambda: layers.Conv2DTranspose(2, 3, 2)),
    "resized": chain(conv(), layers.ZeroPadding2D, layers.UpSampling2D, layers.GlobalMaxPooling2D),
    "averaged": chain(conv(activation="relu"), lambda: layers.AveragePooling2D(3, 2, "same")),
    "permuted": chain(conv(), lambda: layers.Permute((3, 1, 2)), layers.ReLU),
}
MIXED = {
    "norm": chain(conv(8), lambda: layers.LayerNormalization(name="norm")),
    "slopes": chain(conv(), lambda: layers.PReLU(name="slopes")),
}


def errors(branches, folder):
    """Export the branches side by side. Return the export and each one's relative error."""
    rng, x = np.random.default_rng(0), xpnet.Input((6, 5, 3))
    heads = [layers.Dense(8)(layers.Flatten()(branch(x))) for branch in branches.values()]
    model = xpnet.Model(x, heads)
    for weight in model.weights:
        if len(weight.shape) == 1:  # Some of batch normalization's gains become negative.
            sign = rng.choice([-1, 1], weight.shape) if "gamma" in weight.name else 1
            weight.assign(np.float32(sign * rng.uniform(0.2, 0.7, weight.shape)))
    rows = rng.normal(size=(48, 6, 5, 3)).astype("float32")
    export = to_c(model, folder, quantize="int8", calibration=rows)
    wild = np.float32([np.nan, np.inf, -1e30, 100])[:, None, None, None] * rows[:4]
    got = c_programs.run(export, model, np.concatenate([rows, wild]))
    pairs = zip(branches, got, model(rows), strict=True)
    found = {name: np.sqrt(np.mean((a[:48] - b) ** 2) / b.var()) for name, a, b in pairs}
    for reported, a, b in zip(export.errors.values(), got, model(rows), strict=True):
        np.testing.assert_allclose(reported, column_errors(a[:48], b), rtol=1e-3)
    return export, found


def test_layers_compute_in_integers_within_rounding(tmp_path):
    export, found = errors(INTEGER, tmp_path)
    # A byte's rounding is about 1% of a normal spread, and up to ten of them add in squares.
    assert max(found.values()) < 0.035, found
    assert export.error == max(map(max, export.errors.values()))
    assert export.float_layers == ()
    assert not re.search(r"float acc|expf|tanhf|erff|expm1f", export.source.read_text())


def test_other_layers_stay_in_floats_and_are_named(tmp_path):
    export, found = errors(MIXED, tmp_path)
    assert max(found.values()) < 0.035, found
    assert {name.split("/")[-1] for name in export.float_layers} == set(MIXED)


def test_each_channel_has_its_own_scale(tmp_path):
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(3, use_bias=False)])
    model.set_weights([np.outer([1, -1, 0.5, 0.25], [1e-4, 1e4, 0])])
    x = np.random.default_rng(0).uniform(size=(20, 4))
    got = c_programs.run(to_c(model, tmp_path, quantize="int8", calibration=x), model, x)
    assert (np.abs(got - model.predict(x)) <= [1e-6, 1e2, 0]).all()


def test_the_rounding_errors_of_weights_cancel_on_even_images(tmp_path):
    model = xpnet.Sequential([xpnet.Input((3, 3, 8)), layers.Conv2D(1, 3, use_bias=False)])
    kernel = np.full((3, 3, 8, 1), 1.4)  # Rounding each weight to 1 would lose 28.4.
    kernel[0, 0, 0] = 127
    model.set_weights([kernel])
    x = np.ones((2, 3, 3, 8)) * np.reshape([1, 0], (2, 1, 1, 1))
    got = c_programs.run(to_c(model, tmp_path, quantize="int8", calibration=x), model, x)
    assert abs(got[0].item() - kernel.sum()) <= 0.5


def test_a_sum_too_long_for_32_bits_stays_in_floats(tmp_path):
    stack = [layers.Dense(1, name="long", kernel_initializer="ones"), layers.Dense(2)]
    model = xpnet.Sequential([xpnet.Input((70_000,)), *stack])
    x = np.ones((2, 70_000), "float32") * np.float32([[1], [0.5]])
    export = to_c(model, tmp_path, quantize="int8", calibration=x)
    assert "long" in export.float_layers[0]
    np.testing.assert_allclose(c_programs.run(export, model, x), model.predict(x), rtol=0.01)


def test_a_model_without_products_is_refused(tmp_path):
    model = xpnet.Sequential([xpnet.Input((2,)), layers.ReLU()])
    with pytest.raises(ValueError, match="nothing to quantize"):
        to_c(model, tmp_path, quantize="int8", calibration=np.ones((3, 2)))


def test_the_mnist_example_keeps_its_accuracy_on_a_microcontroller(tmp_path, monkeypatch, capsys):
    load_or_skip("mnist")
    c_programs.tool("cc", "--version")
    monkeypatch.setattr(sys, "argv", ["", "--epochs", "1", "--out", str(tmp_path)])
    export = runpy.run_path(str(EXAMPLE), run_name="__main__")["export"]
    before, after = map(float, re.findall(r"accuracy in \w+: (.*)%", capsys.readouterr().out))
    assert after > 97.5
    assert after >= before - 0.5
    sections, _ = c_programs.cortex_m4_sections(export)
    assert sections[".text"] + sections[".rodata"] < 60_000  # Leaving room for expf and a main.
    assert sections[".bss"] < 30_000
