"""Models that take raw text. Each is compared with the same layers run on ids."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import c_programs
import xpnet
from saved_models import assert_same_weights, reloaded, rewrite, steps
from xpnet import layers
from xpnet.errors import DataError, ModelFileError, ShapeError, TraceError
from xpnet.network import text_inputs

TEXTS = ["good film", "a bad, bad film", "", "très good", "bad", "so good", "not good at all"]
Y = np.array([1, 0, 0, 1, 0, 1, 0])


def vectorizer(**options):
    layer = layers.TextVectorization(**options)
    layer.adapt(TEXTS)
    return layer


def head():
    return [layers.Embedding(12, 3, mask_zero=True), layers.GlobalAveragePooling1D()]


def classifier(*first, jit=False, **options):
    xpnet.seed(0)
    model = xpnet.Sequential([*first, *head(), layers.Dense(2)], **options)
    model.compile("adam", "crossentropy", jit=jit)
    return model


def train(model, x, **options):
    return model.fit(x, Y, batch_size=4, verbose=0, **{"epochs": 2} | options).history


def test_text_trains_as_its_ids_do_and_is_read_once(backend):
    calls = []
    words = vectorizer(standardize=lambda texts: calls.append(len(texts)) or texts)
    options = {"backend": backend.backend, "jit": backend.jit}
    ids = words(TEXTS)
    plain = classifier(xpnet.Input((None,), dtype="int64"), **options)
    model = classifier(xpnet.Input((1,), dtype="string"), words, **options)
    calls.clear()
    assert train(model, TEXTS) == train(plain, ids) and calls == [7]
    np.testing.assert_array_equal(model.predict(TEXTS), plain.predict(ids))


@pytest.mark.parametrize("shape", [(), (1,), None])
def test_every_form_of_text_gives_the_same_and_neighbours_do_not_count(shape):
    first = [] if shape is None else [xpnet.Input(shape, dtype="string")]
    model = classifier(*first, vectorizer())
    expected = model(TEXTS)
    column = np.array(TEXTS, object)[:, None]
    for x in (TEXTS, np.array(TEXTS), column, pd.Series(TEXTS), pd.DataFrame({"text": TEXTS})):
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)
    batches = [(TEXTS[:1], Y[:1]), (TEXTS[1:], Y[1:])]
    np.testing.assert_allclose(model.predict(iter(batches)), expected, atol=1e-6)
    assert model.evaluate(batches) == pytest.approx(model.evaluate(TEXTS, Y))
    model.summary(print_fn=(lines := []).append)
    assert "TextVectorization" in str(lines[0])


def mixed_model():
    text = xpnet.Input((1,), dtype="string", name="text")
    town, code = xpnet.Input((), dtype=str, name="town"), xpnet.Input((1,), name="code")
    readers = vectorizer(), vectorizer(ngrams=2, output_mode="tf_idf")
    parts = [
        xpnet.Sequential([readers[0], *head()])(text),
        readers[1](text),
        layers.StringLookup(vocabulary=["Oslo", "Rome"], output_mode="one_hot")(town),
        layers.IntegerLookup(vocabulary=[2**30 + 1], output_mode="one_hot")(code),
    ]
    model = xpnet.Model([text, town, code], layers.Dense(2)(layers.concatenate(parts)))
    model.compile("adam", "crossentropy", jit=False)
    towns = ["Oslo", "Rome", "Bern", *["Oslo"] * 4]
    return model, {"text": TEXTS, "town": towns, "code": 2**30 + np.arange(7) % 2}


def test_strings_beside_numbers_and_two_readers_of_one_input(monkeypatch):
    model, x = mixed_model()
    twin, whole = copy.deepcopy(model), train(model, x)
    np.testing.assert_allclose(model.predict(x), model(x), atol=1e-6)
    assert model.layer_outputs(x)[model.layers[-2].name][:2, -2:].tolist() == [[1, 0], [0, 1]]
    monkeypatch.setattr(text_inputs, "_WHOLE_BYTES", 0)
    assert train(twin, x)["loss"] == pytest.approx(whole["loss"])


def test_copies_keep_the_vocabularies(tmp_path):
    model, x = mixed_model()
    train(model, x)
    clone = xpnet.models.clone_model(model)
    remade = xpnet.Model.from_config(model.get_config())
    for twin in (clone, remade):
        twin.set_weights(model.get_weights())
    for twin in (reloaded(model, tmp_path), pickle.loads(pickle.dumps(model)), clone, remade):
        np.testing.assert_array_equal(twin.predict(x), model.predict(x))


def test_a_fresh_process_needs_no_vocabulary_file_and_reads_none(tmp_path):
    (path := tmp_path / "words.txt").write_text("good\ntrès\n", "utf-8")
    model = classifier(xpnet.Input((), dtype="string"), layers.TextVectorization(vocabulary=path))
    model.save(file := tmp_path / "model.xpnet")
    path.write_text("secret")
    code = "import sys, xpnet; print(xpnet.load(sys.argv[1])(['tr\\xe8s bad']).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code, file], text=True)
    assert printed.strip() == str(model(["très bad"]).tolist())

    def point_at_the_file(document):
        (step,) = (s for s in steps(document, "new") if "vocabulary" in s["kwargs"])
        step["kwargs"]["vocabulary"] = str(path)

    rewrite(file, point_at_the_file)
    with pytest.raises(ModelFileError, match="cannot read its vocabulary"):
        xpnet.load(file)


def test_a_checkpoint_resumes(tmp_path):
    whole = classifier(vectorizer())
    train(whole, TEXTS, epochs=3)
    for epochs in (1, 3):
        train(model := classifier(vectorizer()), TEXTS, epochs=epochs, checkpoint=tmp_path)
    assert_same_weights(model, whole)


def test_adapting_again_takes_effect_and_other_weights_are_refused(tmp_path):
    words, codes = layers.TextVectorization(), layers.IntegerLookup()
    text = xpnet.Sequential([xpnet.Input((), dtype="string"), words])
    numbers = xpnet.Sequential([xpnet.Input((2,), dtype="int64"), codes])
    for model, layer, x in ((text, words, np.array(["a b"])), (numbers, codes, np.array([[4, 5]]))):
        with pytest.raises(DataError, match="adapt"):
            model.predict(x)
        layer.adapt(x)
        first = model.predict(x)
        model.save_weights(path := tmp_path / "weights.xpnet")
        layer.set_vocabulary(layer.get_vocabulary(False)[::-1])
        assert model.predict(x).tolist() == first[:, ::-1].tolist() != first.tolist()
        with pytest.raises(ModelFileError, match="another vocabulary"):
            model.load_weights(path)
    xpnet.Sequential([xpnet.Input((), dtype="string"), bag := vectorizer(output_mode="count")])
    with pytest.raises(ValueError, match="pad_to_max_tokens"):
        bag.adapt(["one"])
    assert "good" in bag.get_vocabulary()


class Reviews(xpnet.Model):
    def __init__(self):
        super().__init__()
        self.words, self.rest = layers.TextVectorization(), xpnet.Sequential(head())

    def call(self, x):
        return self.rest(self.words(x))


class OwnStep(Reviews):
    def train_step(self, data):
        return super().train_step(data)


def test_a_subclass_takes_text_in_its_own_step_too(tmp_path):
    losses = []
    for kind in (Reviews, OwnStep):
        xpnet.seed(0)
        (model := kind()).words.adapt(TEXTS)
        model.compile("adam", "crossentropy", jit=False)
        losses.append(train(model, TEXTS)["loss"])
        np.testing.assert_allclose(
            reloaded(model, tmp_path, kind).predict(TEXTS), model(TEXTS), atol=1e-6
        )
    assert losses[0] == pytest.approx(losses[1])


def test_one_long_text_does_not_widen_the_other_rows():
    model = classifier(xpnet.Input((), dtype="string"), vectorizer())
    (text,) = xpnet.network.network.network_of(model).text_inputs().values()
    column = text.column(["bad"] * 2000 + ["good " * 20_000], "x")
    assert isinstance(column, xpnet.data.LazyRows) and column.shape == (2001, 20_000)
    assert np.count_nonzero(column.take(np.array([2000, 5])), axis=1).tolist() == [20_000, 1]


def test_an_export_takes_the_result_of_the_reader(tmp_path):
    import onnxruntime

    model = classifier(xpnet.Input((), dtype="string"), words := vectorizer())
    xpnet.interop.to_onnx(model, path := tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {session.get_inputs()[0].name: words(TEXTS)})
    np.testing.assert_allclose(found, model.predict(TEXTS), atol=1e-6)
    with pytest.raises(ValueError, match="2 read 'text'"):
        xpnet.interop.to_onnx(mixed_model()[0], tmp_path / "other.onnx")


def test_a_c_export_takes_the_ids(tmp_path):
    words = vectorizer(output_sequence_length=3)
    model = classifier(xpnet.Input((), dtype="string"), words)
    found = c_programs.run(xpnet.interop.to_c(model, tmp_path), model, words(TEXTS))
    np.testing.assert_allclose(found, model.predict(TEXTS), atol=1e-6)


def test_the_output_shape_of_a_model_of_text():
    for first in ([], [xpnet.Input((), dtype="string")]):
        assert classifier(*first, vectorizer()).compute_output_shape((5,)) == (5, 2)
    given = {"stars": xpnet.Input((1,)), "text": xpnet.Input((), dtype="string")}
    bag = vectorizer(max_tokens=4, output_mode="count")(given["text"])
    joined, shapes = layers.concatenate([bag, given["stars"]]), {"text": (3,), "stars": (3, 1)}
    assert xpnet.Model(given, joined).compute_output_shape(shapes) == (3, 5)
    assert xpnet.Model([*given.values()], joined).compute_output_shape([(3, 1), (3,)]) == (3, 5)


def test_text_and_its_ids_pass_for_tensors():
    words = layers.TextVectorization(vocabulary=["good", "film"])
    assert words([["film good"]]).numpy().tolist() == [[3, 2]]
    model = classifier(words)
    for dtype in (None, "string"):
        texts = xpnet.ops.convert_to_tensor(TEXTS, dtype)
        np.testing.assert_allclose(model(texts), model.predict(TEXTS), atol=1e-6)


@pytest.mark.parametrize("setting", ["num_oov_indices", "max_tokens"])
def test_a_small_file_cannot_ask_for_a_huge_table(tmp_path, setting):
    options = {"output_mode": "tf_idf", "idf_weights": [1], "pad_to_max_tokens": True}
    options = options if setting == "max_tokens" else {}
    layer = layers.IntegerLookup(vocabulary=[7], **options, **{setting: 3})
    xpnet.Sequential([xpnet.Input((1,), dtype="int32"), layer]).save(file := tmp_path / "a.xpnet")

    def enlarge(document):
        (step,) = (s for s in steps(document, "new") if setting in s["kwargs"])
        step["kwargs"][setting] = 10**8

    rewrite(file, enlarge)
    with pytest.raises(ModelFileError, match="far larger than the file"):
        xpnet.load(file)


def test_runs_longer_than_a_text_take_no_time():
    words = layers.TextVectorization(ngrams=10**15, vocabulary=["so", "so good"])
    assert words(["so good"]).tolist() == [[2, 1, 3]]


def test_mistakes_are_named():
    model = classifier(xpnet.Input((), dtype="string"), vectorizer())
    for x, words in (("good", "in a list"), (np.ones(3, int), "strings"), ([], "empty")):
        with pytest.raises(DataError, match=words):
            model.predict(x)
    with pytest.raises(DataError, match="None at row 6"):
        train(model, [*TEXTS[1:], None])
    for layer in (layers.Dense(1), layers.Embedding(3, 2), layers.Flatten()):
        with pytest.raises(ShapeError, match="numbers, not text"):
            layer(xpnet.Input((1,), dtype="string"))
    with pytest.raises(TraceError, match="dtype='string'"):
        vectorizer()(xpnet.Input((1,)))
    with pytest.raises(DataError, match="holds numbers"):
        model(xpnet.Input(()))
    strict = xpnet.Sequential([xpnet.Input((1,)), layers.IntegerLookup(None, 0, vocabulary=[1])])
    with pytest.raises(DataError, match=r"Row 1 .* 2 is not in"):
        strict.predict(np.array([[1], [2]]))


def test_a_list_of_one_input_and_the_shapes_of_a_reader():
    model = classifier(xpnet.Input((), dtype="string"), words := vectorizer())
    ids = xpnet.Model(model.inputs, words.output).predict(TEXTS)
    assert ids.tolist() == words(TEXTS).tolist()
    assert words.compute_output_shape((5, 1)) == (5, None)


def test_padding_that_nothing_masks_is_reported():
    model = classifier(vectorizer())
    model.layers[1].mask_zero = False
    with pytest.warns(UserWarning, match="depends on the other texts"):
        train(model, TEXTS)
