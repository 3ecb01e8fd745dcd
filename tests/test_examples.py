"""Each example runs briefly on the packaged images, and has to learn from them."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import xpnet
from real_data import outside_file

EXAMPLES = Path(__file__).parents[1] / "examples"
HEADER = ",".join(["label", *(f"pixel{i}" for i in range(784))])
ROW = "3" + ",0" * 784
SAMPLE = ("--data", "fashion-sample")


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Run a script as `python` would. Return what it printed, and its variables."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments), "--backend", "numpy"])
        names = runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return capsys.readouterr().out, names

    return run


@pytest.fixture(scope="module")
def fashion():
    return xpnet.datasets.load("fashion-sample")


def write_csv(path, images, labels, header=""):
    table = np.column_stack([labels, images.reshape(-1, 784)])
    np.savetxt(path, table, "%d", ",", header=header, comments="", encoding="utf-8")
    return path


def numbers(pattern, text):
    """Return the numbers that stand where `pattern` has #."""
    found = re.search(pattern.replace("#", r"\s*(\d[\d.e+-]*)"), text)
    assert found, text
    return [float(number) for number in found.groups()]


def assert_drawn(path):
    from matplotlib.image import imread

    assert imread(path)[..., :3].std() > 0.1


def test_fashion_mlp_has_the_tutorials_layers_and_learns(run):
    text, _ = run("fashion_mlp.py", *SAMPLE, "--epochs", 3)
    assert re.search(r"235,500\n.*30,100\n.*1,010\n", text)
    assert "Trainable params: 266,610\nNon-trainable params: 0\n" in text
    assert "Predicted Trouser for an image labelled Trouser" in text
    assert numbers("Test accuracy:#%", text)[0] > 75


def test_fit_and_the_hand_written_loop_agree_on_a_sorted_file(run, fashion, tmp_path):
    rows = np.argsort(fashion.y_train[:2000])
    path = write_csv(tmp_path / "a.csv", fashion.x_train[rows], fashion.y_train[rows], HEADER)
    text, names = run("digits_csv.py", path, "--epochs", 8)
    assert "on 400 rows, after training on 1,600" in text
    for activation in ["relu", "tanh", "sigmoid"]:
        fitted, by_hand = numbers(f"{activation}#%#%", text)
        assert min(fitted, by_hand) > 60
    # The last network is the sigmoid one, which has no kink to magnify rounding.
    for ours, theirs in zip(names["model"].get_weights(), names["weights"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_xor_is_learned_and_sigmoid_gradients_vanish(run):
    text, _ = run("xor.py")
    sgd, momentum, adam = (
        numbers(f"{name} learned XOR in#", text)[0] for name in ["SGD", "momentum", "Adam"]
    )
    assert max(momentum, adam) < sgd / 2
    for a, b in np.ndindex(2, 2):
        assert numbers(f"{a} xor {b} =#", text) == pytest.approx([a ^ b], abs=0.05)
    first, last = numbers("sigmoid: gradient# in layer 1,#", text)
    assert first < last / 4**6  # Nine slopes of at most 1/4 lie between them.
    first, last = numbers("tanh: gradient# in layer 1,#", text)
    assert first > last / 10
    assert_drawn("xor.png")


def test_xor_says_when_it_has_not_learned(run):
    text, _ = run("xor.py", "--epochs", 1)
    assert text.count("is still at loss") == 3
    assert "learned" not in text


@pytest.mark.parametrize("hidden", [[], [16, 8, 4]])
def test_one_class_against_the_rest(run, fashion, tmp_path, hidden):
    train = write_csv(tmp_path / "a.csv", fashion.x_train[:2000], fashion.y_train[:2000])
    test = write_csv(tmp_path / "b.csv", fashion.x_test, fashion.y_test)
    text, names = run("one_digit.py", train, "--test", test, "--hidden", *hidden)
    model = names["model"]
    assert len(names["x"]) == 2000  # The first row is no header.
    assert [len(bias) for bias in model.get_weights()[1::2]] == [*hidden, 1]
    said, true = model.predict(fashion.x_test.reshape(-1, 784))[:, 0] > 0.5, fashion.y_test == 1
    f1 = 2 * np.sum(said & true) / (said.sum() + true.sum())
    assert numbers("Test F1:#", text) == pytest.approx([f1], abs=1e-4)
    assert f1 > 0.9


@pytest.mark.parametrize("script", ["digits_csv.py", "one_digit.py"])
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (None, "Cannot read"),
        ("", "no rows"),
        (HEADER, "no rows"),
        ("1,2,3", "3 columns, not 785"),
        (f"{ROW}\n1,2", "columns changed from 785 to 2"),
        (f"{HEADER[6:]}\n{ROW[2:]}", "'pixel0'"),
        (f"\ufeff{HEADER}\r\n{ROW}\r\n1{ROW}", "row 2, column 1 holds 13"),
        (f"{ROW}.5", "column 785 holds 0.5"),
        (f"{ROW}256", "column 785 holds 256"),
        (f"{ROW[:-1]}nan", "column 785 holds nan"),
        (f"{ROW}\n" * 30, "2 different digits"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_unusable_file_is_named_with_the_reason(run, script, content, reason):
    if content is not None:
        Path("digits.csv").write_bytes(content.encode())
    with pytest.raises(SystemExit, match=f"(?s)(?=.*'digits.csv').*{reason}"):
        run(script, "digits.csv")


def test_a_digit_that_the_file_lacks_is_refused(run, fashion, tmp_path):
    path = write_csv(tmp_path / "a.csv", fashion.x_train[:50], fashion.y_train[:50] % 2)
    with pytest.raises(SystemExit, match="digit 6 is in 0 training"):
        run("one_digit.py", path, "--digit", 6)


def test_simple_cnn_has_the_originals_layers_and_learns(run):
    text, names = run("simple_cnn.py", *SAMPLE, "--epochs", 2)
    sizes = [(9, 8), (25, 8), (14 * 14 * 16, 512), (512, 128), (128, 10), (10, 10)]
    model = names["model"]
    assert model.count_params() == sum((inputs + 1) * units for inputs, units in sizes)
    squares = sum(np.sum(kernel**2) for kernel in model.get_weights()[::2])
    assert model.penalty() == pytest.approx(names["L2"] * squares, rel=1e-4)
    mixed = model.get_layer("tanh_or_relu")(np.full((1, 1, 1, 16), -1, np.float32))
    np.testing.assert_allclose(mixed.ravel(), [0, 0, np.tanh(-1)] * 5 + [0], rtol=1e-5)
    assert numbers("Test accuracy:#%", text)[0] > 65


def test_simple_cnns_plain_variant_learns(run):
    text, _ = run("simple_cnn.py", *SAMPLE, "--mlp", "--epochs", 2)
    assert "Conv2D" not in text
    assert numbers("Test accuracy:#%", text)[0] > 65


def test_autoencoder_redraws_better_than_the_mean_image(run, fashion):
    text, _ = run("autoencoder.py", *SAMPLE, "--epochs", 2)
    blind = np.mean((fashion.x_test - fashion.x_train.mean(axis=0)) ** 2) / 255**2
    for name in ["autoencoder", "PCA"]:
        assert numbers(f"error, {name}:#", text)[0] < blind / 3
    assert_drawn("autoencoder.png")


def test_the_vae_redraws_better_than_the_mean_image_and_uses_its_code(run, fashion):
    text, _ = run("vae.py", *SAMPLE, "--epochs", 6)
    mean, x = (fashion.x_train.mean(axis=0) / 255).clip(1e-4, 1 - 1e-4), fashion.x_test / 255
    blind = -(x * np.log(mean) + (1 - x) * np.log(1 - mean)).sum() / len(x)
    loss, kl = numbers("Test loss:# nats an image, of which#", text)
    assert loss < 0.8 * blind
    assert 2 < kl < 12
    assert_drawn("vae.png")


def test_the_gan_draws_images_as_bright_and_as_varied_as_real_ones(run):
    text, _ = run("gan.py", *SAMPLE, "--epochs", 6)
    drawn, real = (numbers(f"{name} images: mean#, spread#", text) for name in ("drawn", "real"))
    assert drawn == pytest.approx(real, rel=0.3)
    assert_drawn("gan.png")


def test_a_distilled_student_follows_its_teacher(run):
    options = "--epochs", 2, "--images", 300, "--student-epochs", 30
    text, names = run("distillation.py", *SAMPLE, *options)
    assert numbers("student with teacher:#%", text)[0] > 60
    taught, known = (names[each].predict(names["x_test"]) for each in ("student", "teacher"))
    assert np.mean(taught.argmax(axis=1) == known.argmax(axis=1)) > 0.85
    assert_drawn("distillation.png")


def test_the_forecast_beats_last_week_and_never_sees_the_future(run, tmp_path):
    path = outside_file("tables", "SeoulBikeData.csv")
    text, names = run("bike_forecast.py", path, "--epochs", 5)
    ours, last_week = (np.array(numbers(f"{name}:##", text)) for name in ("GRU", "last week"))
    assert (ours < last_week).all()
    # Nothing after the moment of the first forecast may change that forecast.
    lines, first = path.read_bytes().splitlines(), names["hours"][0] - 24
    for n in range(first + 2, len(lines) - 200):
        cells = lines[n].split(b",")
        lines[n] = b",".join([*cells[:2], *[b"9"] * 8, *cells[10:12], b"No", b"9999"])
    (other := tmp_path / "other.csv").write_bytes(b"\n".join(lines))
    again = run("bike_forecast.py", other, "--epochs", 5)[1]["forecasts"]["GRU"]
    assert again[0] == names["forecasts"]["GRU"][0] and again[1] != names["forecasts"]["GRU"][1]


def test_the_saved_classifier_of_sentences_takes_raw_text(run):
    folder = outside_file("text", "yelp_labelled.txt").parent
    text, _ = run("review_sentences.py", folder, "--epochs", 4)
    assert "positive: A wonderful film" in text and "negative: The battery" in text
    assert min(numbers("LSTM:#%", text) + numbers("regression:#%", text)) > 76
