"""What exports say of their inputs and outputs, read as someone without Python would."""

import ast
import csv
import json
import math
import re
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import c_programs
import xpnet
from numerics import require
from xpnet import layers
from xpnet.interop import to_c, to_onnx

AWKWARD = ["*/ int x; /*", "/*/", "what??/", "a\\", "x\\\ny", 'say "hi"', "Zürich 猫", "\u202eab"]
STRING = r'"(?:\\.|[^"\\])*"'


def text_of(literal):
    """Read a C string literal of UTF-8."""
    escaped = "".join(chr(b) if b < 128 else f"\\{b:03o}" for b in literal.encode())
    return ast.literal_eval(f"b{escaped}").decode()


def cell_as_number(cell, meaning, codes, marks):
    """Follow the header's words for one column."""
    if not cell or cell in marks or (cell == "NA" and not codes):
        return math.nan
    if codes:
        return {name.lower(): code for name, code in codes.items()}.get(cell.lower(), -1)
    if meaning.startswith("the number"):
        number = float(re.sub("[^-0-9.]", "", cell))
        return number / 100 if "12% is 0.12" in meaning else number
    moment = datetime.fromisoformat(cell if "-" in cell else f"2000-01-01 {cell}")
    return {
        "days since 1970-01-01 00:00, with the time of day as a fraction": (
            (moment - datetime(1970, 1, 1)) / timedelta(days=1)
        ),
        "the month, from 1 for January to 12": moment.month,
        "the weekday, from 0 for Monday to 6": moment.weekday(),
        "the whole hour, from 0 to 23": moment.hour,
        "hours since midnight, so 18:30 is 18.5": moment.hour + moment.minute / 60,
    }[meaning]


def inputs_from_header(header, rows):
    marks = map(text_of, re.findall(STRING, re.search("also give NaN for (.*)", header)[1]))
    columns, marks = [], list(marks)
    for line in header.split(" * output")[0].split("\n"):
        if found := re.fullmatch(rf" \* +\[(\d+)\] ({STRING}): (.*)", line):
            assert int(found[1]) == len(columns)
            columns.append((text_of(found[2]), found[3], {}))
        elif found := re.fullmatch(rf" \* +(\d+) = ({STRING})", line):
            columns[-1][2][text_of(found[2])] = int(found[1])
    return np.array([[cell_as_number(row[n], m, c, marks) for n, m, c in columns] for row in rows])


REVIEWS = {  # The words are found by hand, from the rules that an export states.
    "Not very good, but cheap": "not -very -good but cheap",
    "I DIDN\u2019T like the new handle at all": "i did not -like -the -new handle at all",
    "\uff27ood good, disappointing \U0001f44d": "good disapp \U0001f44d",
    "no 好吃 w7 w29": "no 好 吃 好吃 w7 w29",
    "unheard": "",
}


@pytest.fixture(scope="module")
def reviews():
    """Return a model of free text, and what it predicts for `REVIEWS` and an empty cell."""
    texts = [f"{text}. w{n}" for text in list(REVIEWS)[:4] for n in range(30)]
    model = xpnet.Sequential([layers.Dense(3)])
    model.preprocessing = xpnet.data.TableEncoder.fit({"review": [*texts, None]})
    return model, model.predict({"review": [*REVIEWS, None]})


def sums_of_words(columns):
    rows = [
        [sum(c.get(w, 0) for w in found.split()) for c in columns] for found in REVIEWS.values()
    ]
    return np.array([*rows, [math.nan] * len(columns)], np.float32)


def test_the_header_alone_leads_from_a_text_to_pythons_prediction(tmp_path, reviews):
    model, wanted = reviews
    export = to_c(model, tmp_path)
    header = export.header.read_text(encoding="utf-8")
    parts = header.split(" * output")[0].split('"review": the sum of the numbers')[1:]
    listed = (re.findall(rf"(\d+) = ({STRING})", part) for part in parts)
    x = sums_of_words([{text_of(word): int(n) for n, word in each} for each in listed])
    assert x.shape == (6, 3)
    np.testing.assert_allclose(c_programs.run(export, model, x), wanted, atol=1e-5)
    assert "NFKC" in header
    with pytest.raises(ValueError, match="words of 'review' take 24 bits"):
        to_c(model, tmp_path / "bytes", input_dtype="uint8")


def test_onnx_metadata_leads_from_a_text_to_pythons_prediction(tmp_path, reviews):
    model, wanted = reviews
    to_onnx(model, tmp_path / "m.onnx")
    session = require("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    (port,) = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    x = sums_of_words([{w: 2**n for n, w in enumerate(c["categories"])} for c in port["columns"]])
    np.testing.assert_allclose(session.run(None, {port["name"]: x})[0], wanted, atol=1e-5)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Return a model of a CSV file with every kind of column, new rows, and their file."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("shop")
    rows = [
        {
            "sold": str(datetime(2023, 1, 1) + timedelta(minutes=int(rng.integers(500_000)))),
            "opens": f"{rng.integers(6, 12):02}:{rng.integers(60):02}",
            "town */": str(rng.choice([*AWKWARD, ""])),
            "rebate": f"{rng.integers(50)}%",
            "weight": str(rng.choice([f"{rng.uniform(1, 9):.2f} kg", "NA", "-200"])),
            "grade": str(rng.choice(["poor??!", "fair", "/* good"])),
        }
        for _ in range(200)
    ]
    new = [*rows[:40], rows[0] | {"town */": "Ayr", "sold": ""}, rows[1] | {"town */": "A\\"}]
    for name, part in (("old.csv", rows), ("new.csv", new)):
        with open(folder / name, "w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(part)
    result = xpnet.auto.train(folder / "old.csv", "grade", missing=-200, epochs=2, verbose=0)
    return result.model, new, folder / "new.csv"


def test_the_header_alone_leads_from_a_raw_row_to_pythons_prediction(tmp_path, shop):
    model, rows, path = shop
    export = to_c(model, tmp_path)
    header = export.header.read_text(encoding="utf-8")
    logits = c_programs.run(export, model, inputs_from_header(header, rows))
    assert "Logits, not probabilities: softmax gives" in header
    assert 'The target is "grade"' in header
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(chances, model.predict_proba(path), atol=1e-4)
    classes = {int(n): text_of(s) for n, s in re.findall(rf"class (\d+) = ({STRING})", header)}
    assert [classes[n] for n in logits.argmax(axis=1)] == list(model.predict_classes(path))


def test_onnx_carries_the_same_description(tmp_path, shop):
    onnx, model = require("onnx"), shop[0]
    to_onnx(model, tmp_path / "shop.onnx")
    proto, header = onnx.load(tmp_path / "shop.onnx"), to_c(model, tmp_path).header
    lines = [line for line in proto.doc_string.split("\n") if line.startswith(" ")]
    assert lines == re.findall(r"(?m)^ \* ( .*)", header.read_text(encoding="utf-8"))
    assert "softmax" in proto.graph.output[0].doc_string
    notes = {note.key: json.loads(note.value) for note in proto.metadata_props}
    (town,) = (each for each in notes["inputs"][0]["columns"] if each["name"] == "town */")
    assert town["categories"] == sorted(AWKWARD)
    assert (notes["outputs"][0]["kind"], notes["outputs"][0]["targets"]) == ("logits", ["grade"])


@pytest.mark.parametrize(
    ("units", "activation", "loss", "words"),
    [
        (3, "softmax", "crossentropy", ["Probabilities", "position of the largest"]),
        (3, "log_softmax", "crossentropy", ["logarithms of probabilities"]),
        (3, "sigmoid", "binary_crossentropy", ["each class applies if its number is above 0.5"]),
        (
            1,
            None,
            "crossentropy",
            ["Logits", "sigmoid", "Above 0 means class 1; otherwise class 0"],
        ),
        (1, None, "hinge", ["Margins"]),
        (2, None, "mse", ["Predicted values"]),
        (2, "sigmoid", "mse", ["Predicted values"]),
        (1, "sigmoid", "mse", ["Predicted values"]),
        (3, "softmax", "mse", ["Predicted values"]),
        (60, "sigmoid", "binary_crossentropy", ["Probabilities", "each class applies"]),
        (1, "sigmoid", None, ["does not say whether they are probabilities"]),
        (2, None, None, ["does not say"]),
    ],
)
def test_each_kind_of_output_is_named(tmp_path, units, activation, loss, words):
    model = xpnet.Sequential([xpnet.Input((60,)), layers.Dense(units, activation)])
    if loss:
        model.compile("adam", loss)
    header = to_c(model, tmp_path).header.read_text().replace("\n *  ", "")
    assert [each for each in words if each not in header] == []


def test_a_frames_columns_and_a_regressions_targets_are_listed_in_order(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)), columns=list("zaqb"))
    model = xpnet.Sequential([layers.Dense(2)])
    model.compile("adam", "mse")
    model.fit(frame[["z", "a"]], frame[["q", "b"]], verbose=0)
    assert re.findall(r'\[(\d)\] "(.)"', to_c(model, tmp_path).header.read_text()) == [
        ("0", "z"),
        ("1", "a"),
    ]
    model.preprocessing = xpnet.data.TableEncoder.fit(frame, ["q", "b"])
    assert '[0] "q"\n *     [1] "b"' in to_c(model, tmp_path).header.read_text()


def test_the_order_of_day_and_month_is_stated(tmp_path):
    model = xpnet.Sequential([layers.Dense(1)])
    model.preprocessing = xpnet.data.TableEncoder.fit({"day": ["25/03/2024", "01/04/2024"]})
    assert "01/02/2024 is 1 February" in to_c(model, tmp_path).header.read_text()


def test_images_have_their_size_channel_order_and_range(tmp_path):
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(2, 3)]
    model = xpnet.Sequential([xpnet.Input((8, 6, 3)), *stack])
    header = to_c(model, tmp_path).header.read_text()
    assert re.search(r"(?s)\(8, 6, 3\).*height x width x channels.*RGB.*from 0 to 255", header)
    model.preprocessing = xpnet.data.ImagePreprocessing((8, 6), crop=0.875)
    header = to_c(model, tmp_path).header.read_text().replace("\n *  ", "")
    assert re.search(r"8 pixels high and 6 wide.*red, green and blue.*0 to 255.*87\.5%", header)


def test_ids_have_their_range(tmp_path):
    words, mixed, plain = (xpnet.Input((3,), name=name) for name in ("words", "mixed", "plain"))
    code = layers.Lambda(lambda x: x[:, :1])(mixed)
    vectors = [layers.Embedding(50, 2)(words), layers.Embedding(7, 2)(code)]
    joined = layers.Concatenate()([*(layers.Flatten()(x) for x in vectors), plain])
    model = xpnet.Model([words, mixed, plain], layers.Dense(1)(joined))
    header = to_c(model, tmp_path).header.read_text().replace("\n *  ", "")
    first, second, third = re.findall(r"input_\d: .*", header)
    assert re.search(r"The numbers are ids .* from 0 to 49\.", first)
    assert re.search(r"Some of the numbers are ids .* from 0 to 6\.", second)
    assert "ids" not in third


@pytest.mark.parametrize(("top", "dtype"), [(1, "uint8"), (255, "int8")])
def test_an_input_type_that_cannot_hold_the_pixels_is_refused(tmp_path, top, dtype):
    require("onnx")
    pixels = np.random.default_rng(0).integers(256, size=(8, 784)) / (255 / top)
    model = xpnet.Sequential([layers.Rescaling(1 / top), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(pixels, np.arange(8.0), verbose=0)
    with pytest.raises(ValueError, match=f"from 0 to {top}, which an input of {dtype} cannot"):
        to_c(model, tmp_path, input_dtype=dtype)
    with pytest.raises(ValueError, match=f"from 0 to {top}, which an input of {dtype} cannot"):
        to_onnx(model, tmp_path / "net.onnx", dtype=dtype)
    assert not list(tmp_path.iterdir())
    assert f"Pixels run from 0 to {top}." in to_c(model, tmp_path).header.read_text()


def test_many_long_and_awkward_names_compile_and_stay_text(tmp_path):
    names = [*AWKWARD, "é" * 2500, *(f"word {n}" for n in range(100))]
    dense = layers.Dense(len(names), name="*??\\")
    model = xpnet.Sequential([xpnet.Input((2,), name='in"*'), dense], classes=names)
    rows = np.random.default_rng(0).normal(size=(300, 2))
    export = to_c(model, tmp_path, quantize="int8", calibration=rows)
    program = c_programs.build(
        export, "int main(void) { return fputs(net_classes[8], stdout) < 0; }"
    )
    assert c_programs.tool(program).decode() == names[8]
    listed = re.findall(rf"class \d+ = ({STRING})", export.header.read_text(encoding="utf-8"))
    assert list(map(text_of, listed)) == names
