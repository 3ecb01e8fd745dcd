"""What int8 keeps in floats and what it reports, against the compiled C."""

import itertools
import tracemalloc
import warnings

import numpy as np
import pytest

import c_programs
import xpnet
from c_programs import column_errors
from xpnet import layers
from xpnet.interop import to_c
from xpnet.interop.c import calibrate, running


def int8(model, folder, rows):
    return to_c(model, folder, quantize="int8", calibration=rows)


def kept(export):
    return {name.split("/")[-1]: what for name, what in export.kept.items()}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def mlp(inputs, outputs, activation=None, **options):
    xpnet.seed(0)
    stack = [layers.Dense(24, "relu", name="first"), layers.Dense(24, "relu", name="second")]
    last = layers.Dense(outputs, activation, name="last")
    return xpnet.Sequential([xpnet.Input((inputs,)), *stack, last], **options)


def detector(level):
    """Return a model that says "alarm" where the first of three readings is above `level`."""
    stack = [layers.Dense(2, "relu"), layers.Dense(1, "sigmoid", name="alarm")]
    model = xpnet.Sequential([xpnet.Input((3,)), *stack], classes=["calm", "alarm"])
    model.set_weights([np.eye(3, 2), np.zeros(2), np.array([[4.0], [0]]), np.array([-4.0 * level])])
    return model


class Lazy(xpnet.data.LazyRows):
    def __init__(self, x):
        self.x, self.shape, self.dtype = x, x.shape, x.dtype

    def take(self, rows):
        return self.x[rows]


@pytest.mark.parametrize(
    ("start", "form"),
    [
        (1, np.asarray),
        (69_969, Lazy),
        (40_001, lambda x: ((part, None) for part in np.array_split(x, 7))),
    ],
    ids=["array", "lazy", "generator"],
)
def test_rare_alarms_are_found_wherever_they_are(tmp_path, start, form):
    x, model = normal(70_000, 3), detector(8)
    x[start : start + 30, 0] += 13
    export = int8(model, tmp_path, form(x))
    alarms = c_programs.run(export, model, x)[:, 0] > 0.5
    assert np.flatnonzero(alarms).tolist() == list(range(start, start + 30))
    assert export.agreement == {"alarm": {"calm": 1.0, "alarm": 1.0}}
    assert not export.kept
    for text in (str(export), export.header.read_text()):
        assert '100.00% agreement on "alarm": 30 of 30' in text


def test_one_alarm_at_the_very_threshold_is_not_lost(tmp_path):
    x, model = normal(3000, 3), detector(8)
    x[:30, 0] = np.linspace(10, 127, 30)  # Bytes now have steps of 1, which makes 8.005 an 8.
    x[0, 0] = 8.005
    export = int8(model, tmp_path, x)
    assert (c_programs.run(export, model, x)[:, 0] > 0.5).sum() == 30


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("activation", [None, "softmax", "sigmoid"])
def test_the_figures_are_those_of_the_compiled_c(tmp_path, monkeypatch, activation, compiled):
    monkeypatch.setattr(running, "_WORTH_COMPILING", 0 if compiled else np.inf)
    x, model = normal(3001, 6), mlp(6, 3, activation, classes=["a", "b", "c"])
    export = int8(model, tmp_path, x)
    got, wanted = c_programs.run(export, model, x), model.predict(x)
    np.testing.assert_allclose(export.errors["last"], column_errors(got, wanted), rtol=1e-3)
    before, after = (
        y > 0.5 if activation == "sigmoid" else y == y.max(axis=1, keepdims=True)
        for y in (wanted, got)
    )
    shares = (before & after).sum(axis=0) / before.sum(axis=0)
    assert export.agreement["last"] == pytest.approx(dict(zip("abc", shares, strict=True)))
    assert shares.min() < 1
    assert (export.kept, export.float_layers) == ({}, ())


def test_inputs_of_different_sizes_keep_only_the_first_layer(tmp_path):
    sizes, model = np.float32([1e4, 1, 1e-3, 1]), mlp(4, 2)
    first, *others = model.get_weights()
    model.set_weights([first / sizes[:, None], *others])
    x = normal(500, 4) * sizes
    export = int8(model, tmp_path, x)
    assert column_errors(c_programs.run(export, model, x), model.predict(x)).max() < 0.05
    assert kept(export) == {"first": "input and weights"}
    assert 'the input and weights of "' in export.header.read_text()


def test_an_outlier_does_not_crush_the_other_rows_and_the_weights_stay_bytes(tmp_path):
    x, model = normal(6000, 4), mlp(4, 1)
    x[4321, 2] = 1e6  # This also swells the output's spread, against which all errors look small.
    export = int8(model, tmp_path, x)
    got, wanted = c_programs.run(export, model, x), model.predict(x)
    assert column_errors(got[:4000], wanted[:4000]) < 0.05
    assert got[4321] == pytest.approx(wanted[4321], rel=0.05)
    assert set(export.kept.values()) == {"input"}
    assert export.flash_bytes < to_c(model, tmp_path).flash_bytes / 2


def test_an_outlier_does_not_hide_rare_values_among_zeros(tmp_path):
    model = xpnet.Sequential([xpnet.Input((2,)), layers.Dense(1, "relu")])
    model.set_weights([np.array([[1.0], [0]]), np.array([-8.0])])
    x = normal(20_000, 2)
    x[7000:7030, 0] += 20
    x[5, 0] = 1e6
    got = c_programs.run(int8(model, tmp_path, x), model, x)
    np.testing.assert_allclose(got[7000:7030, 0], x[7000:7030, 0] - 8, rtol=0.02)


@pytest.mark.parametrize("activation", ["relu", None])
@pytest.mark.parametrize(("count", "size"), [(1, 9999), (3, 200), (30, 60), (30, 1e8), (300, 9999)])
def test_outliers_do_not_hide_the_error_of_an_output_that_is_mostly_near_zero(
    tmp_path, activation, count, size
):
    stack = [layers.Dense(2, "relu"), layers.Dense(1, activation)]
    model = xpnet.Sequential([xpnet.Input((2,)), *stack])
    model.set_weights([np.eye(2), np.array([-1.0, 0]), np.array([[1], [0.01]]), np.zeros(1)])
    model.compile("adam", "mse")
    x = normal(5000, 2)
    assert not int8(model, tmp_path, x).kept
    x[:count, 0] = size
    export = int8(model, tmp_path, x)
    others = column_errors(c_programs.run(export, model, x)[count:], model.predict(x)[count:])
    assert others < 0.08
    assert export.error > 0.99 * others


@pytest.mark.parametrize(
    ("kernel", "activation", "loss", "words"),
    [
        ([-10, 10], None, None, "the largest value being at index 1"),
        ([20], None, None, "a value above 0"),
        ([20], "sigmoid", "mse", "a value above 0.5"),
    ],
)
def test_alarms_are_kept_where_the_model_does_not_say_that_it_has_classes(
    tmp_path, kernel, activation, loss, words
):
    model = xpnet.Sequential([xpnet.Input((1,)), layers.Dense(len(kernel), activation)])
    model.set_weights([np.float32([kernel]), -100.09 * np.float32(kernel)])
    if loss:
        model.compile("adam", loss)
    x = np.linspace(0, 100, 20_000, dtype="float32")[:, None]
    x[:30], x[30] = 100.18, 122
    export = int8(model, tmp_path, x)
    assert np.flatnonzero(c_programs.run(export, model, x)[:, -1] > 0.5).tolist() == [*range(31)]
    assert f"{words}: 31 of 31" in str(export)
    assert "class" not in "".join(export.findings)
    assert not export.agreement


@pytest.mark.parametrize("outputs", [1, 2, 20])
def test_a_regression_without_a_loss_stays_in_bytes(tmp_path, outputs):
    model = mlp(6, outputs)
    *others, kernel, bias = model.get_weights()
    model.set_weights([*others, 1000 * kernel, bias])
    assert not int8(model, tmp_path, normal(5000, 6)).kept


def test_as_many_labels_as_inputs_are_still_classes(tmp_path):
    model = xpnet.Sequential([xpnet.Input((60,)), layers.Dense(60, "sigmoid", name="labels")])
    model.set_weights([4 * np.eye(60), np.zeros(60)])
    model.compile("adam", "binary_crossentropy")
    assert len(int8(model, tmp_path, normal(500, 60)).agreement["labels"]) == 60


def test_pixels_are_no_classes_but_logits_that_follow_their_input_are(tmp_path):
    x = np.random.default_rng(0).uniform(size=(300, 80))
    for activation, scale, shift in (("sigmoid", 4, -2), (None, 1, 0)):
        model = xpnet.Sequential([xpnet.Input((80,)), layers.Dense(80, activation)])
        model.set_weights([scale * np.eye(80), np.full(80, shift)])
        model.compile("adam", "crossentropy")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The logits are full of near ties.
            assert bool(int8(model, tmp_path, x).agreement) == (activation is None)


def test_each_position_of_a_sequence_has_its_class(tmp_path):
    xpnet.seed(0)
    model = xpnet.Sequential([xpnet.Input((5, 4)), layers.Dense(3, "softmax", name="tags")])
    export, wanted = int8(model, tmp_path, x := normal(300, 5, 4)), model.predict(x).argmax(axis=2)
    got = c_programs.run(export, model, x).argmax(axis=2)
    assert export.agreement["tags"] == {n: np.mean(got[wanted == n] == n) for n in range(3)}


@pytest.mark.parametrize("size", [0, 1e-3])
@pytest.mark.filterwarnings("ignore:int8 would spoil the column at index 3")
def test_an_autoencoder_is_not_judged_by_its_noise_but_by_a_small_real_column(tmp_path, size):
    model = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(4)])
    kernel = np.eye(4)
    kernel[:2, 3] = 1e-4, -1e-4
    model.set_weights([kernel, np.zeros(4)])
    model.compile("adam", "mse")
    x = normal(500, 4) * np.float32([1, 1, 1, size])
    export = int8(model, tmp_path, x)
    got, wanted = c_programs.run(export, model, x), model.predict(x)
    assert bool(export.kept) == bool(size)
    assert column_errors(got, wanted)[: 4 if size else 3].max() < 0.08


@pytest.mark.parametrize("limit", ["_MOST_BYTES", "_MOST_BATCHES"])
def test_an_endless_or_empty_source_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(calibrate, limit, 200)
    with pytest.raises(xpnet.errors.DataError, match=r"calibration must end.*islice"):
        int8(mlp(4, 1), tmp_path, itertools.repeat(normal(2, 4)))
    with pytest.raises(xpnet.errors.DataError, match="calibration gave no batches"):
        int8(mlp(4, 1), tmp_path, iter([]))
    assert not list(tmp_path.iterdir())


def test_only_the_branch_of_a_spoiled_output_is_kept(tmp_path):
    xpnet.seed(0)
    x = xpnet.Input((2,))
    spread, gather = layers.Dense(2, "relu"), layers.Dense(2, name="gather")
    fine = layers.Dense(2, name="fine")(layers.Dense(30, "relu")(x))
    model = xpnet.Model(x, [gather(spread(x)), fine])
    spread.set_weights([np.diag([1e4, 1]), np.zeros(2)])
    gather.set_weights([np.eye(2), np.zeros(2)])
    rows = normal(400, 2)
    export = int8(model, tmp_path, rows)
    pairs = zip(c_programs.run(export, model, rows), model.predict(rows), strict=True)
    for name, (got, wanted) in zip(["gather", "fine"], pairs, strict=True):
        np.testing.assert_allclose(export.errors[name], column_errors(got, wanted), rtol=1e-3)
    assert export.error < 0.05
    assert (kept(export), export.agreement) == ({"gather": "input"}, {})
    assert 'would spoil the column at index 1 in "gather"' in str(export)


def test_a_small_target_in_a_grid_of_large_ones_is_kept(tmp_path):
    stack = [layers.Dense(4, "relu"), layers.Dense(4), layers.Reshape((2, 2))]
    model = xpnet.Sequential([xpnet.Input((4,)), *stack])
    model.set_weights([np.diag([900, 900, 900, 1]), np.zeros(4), np.eye(4), np.zeros(4)])
    x = normal(300, 4)
    got = c_programs.run(int8(model, tmp_path, x), model, x)
    assert column_errors(got, model.predict(x)).max() < 0.05


def test_a_hot_pixel_in_a_residual_network_on_a_microcontroller(tmp_path):
    xpnet.seed(0)
    image = xpnet.Input((6, 6, 2))
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(image)
    x = layers.Add()([x, layers.DepthwiseConv2D(3, padding="same", activation="tanh")(x)])
    x = layers.Conv2DTranspose(3, 2, 2)(layers.MaxPooling2D()(x))
    model = xpnet.Model(image, layers.Dense(2)(layers.Flatten()(x)))
    rows = normal(200, 6, 6, 2)
    rows[-1, 3, 3] = 1e5
    export = int8(model, tmp_path, rows)
    got, wanted = c_programs.run(export, model, rows), model.predict(rows)
    assert column_errors(got[:-1], wanted[:-1]).max() < 0.1
    worst = max(column_errors(got[:end], wanted[:end]).max() for end in (199, 200))
    assert export.error == pytest.approx(worst, rel=0.01)
    sections, _ = c_programs.cortex_m4_sections(export)
    assert (sections[".bss"], sections[".rodata"]) == (export.ram_bytes, export.flash_bytes)


def test_an_export_that_saves_little_is_right_and_warns(tmp_path):
    model = xpnet.Sequential([xpnet.Input((2,)), layers.Dense(1, use_bias=False)])
    model.set_weights([np.array([[1e-5], [1.0]])])
    x = normal(50, 2) * [1e5, 1]
    with pytest.warns(UserWarning, match="the values in .*100% of the weights.*standardise"):
        export = int8(model, tmp_path, x)
    np.testing.assert_allclose(c_programs.run(export, model, x), model.predict(x), atol=1e-5)


def test_an_error_that_too_few_rows_cannot_settle_is_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="off by .* Give more rows"):
        export = int8(mlp(6, 200), tmp_path, normal(2, 6))
    assert not export.kept


def test_memory_does_not_grow_with_the_rows(tmp_path):
    class Endless(xpnet.data.LazyRows):
        shape, dtype = (40_000, 500), np.dtype("float32")  # 80 MB.

        def take(self, rows):
            return np.sin(rows[:, None] * np.linspace(1, 2, 500), dtype="float32")

    model = xpnet.Sequential([xpnet.Input((500,)), layers.Dense(1)])
    tracemalloc.start()
    try:
        export = int8(model, tmp_path, Endless())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert "on 40,000 calibration rows" in str(export)
    assert peak < 40e6
