"""Texts from folders and from Keras's data sets, and the old Tokenizer, compared with Keras."""

import hashlib
import importlib
import json
import os

import numpy as np
import pytest

import xpnet
from keras_parity.names import keras
from xpnet import layers
from xpnet.datasets import texts
from xpnet.errors import DataError
from xpnet.preprocessing.text import Tokenizer, tokenizer_from_json

RNG = np.random.default_rng(0)
SENTENCES = ["The cat, the DOG-end.", "", "École école\ta b b", "the end", ["A", "list"]]


@pytest.mark.parametrize(
    "options", [{}, {"num_words": 5, "oov_token": "?"}, {"char_level": True, "lower": False}]
)
def test_the_tokenizer_is_that_of_keras(options):
    legacy = importlib.import_module(f"{keras.__name__}.src.legacy.preprocessing.text")
    theirs, ours = legacy.Tokenizer(**options), Tokenizer(**options)
    for tokenizer in (theirs, ours):
        tokenizer.fit_on_texts(SENTENCES[:2])
        tokenizer.fit_on_texts(SENTENCES[2:])
    new = [*SENTENCES, "the unknown end end"]
    ids = theirs.texts_to_sequences(new)
    for each in (ours, *(tokenizer_from_json(x.to_json()) for x in (ours, theirs))):
        assert each.word_index == theirs.word_index and each.texts_to_sequences(new) == ids
        assert each.sequences_to_texts([[0, 2, 7]]) == theirs.sequences_to_texts([[0, 2, 7]])
        for mode in ("binary", "count", "freq", "tfidf"):
            expected = theirs.texts_to_matrix(new, mode)
            np.testing.assert_allclose(each.texts_to_matrix(new, mode), expected)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Put a file where it would be downloaded to, and have its checksum be the published one."""
    monkeypatch.setenv("XPNET_DATA", str(tmp_path))

    def put(folder, name, write):
        (path := tmp_path / folder / name).parent.mkdir(exist_ok=True)
        write(path)
        kind = "sha256" if name.endswith("npz") else "md5"
        monkeypatch.setitem(texts.CHECKSUMS, name, hashlib.new(kind, path.read_bytes()).hexdigest())
        return path

    return put


def reviews():
    ranks = [RNG.integers(1, 30, size).tolist() for size in RNG.integers(1, 9, 20)]
    return np.array(ranks, object), RNG.integers(0, 2, 20)


@pytest.mark.parametrize(
    "options",
    [{}, {"num_words": 20, "skip_top": 6, "maxlen": 7}, {"oov_char": None, "start_char": None}],
)
@pytest.mark.parametrize("name", ["imdb", "reuters"])
def test_data_sets_are_numbered_and_split_as_in_keras(name, options, publish, monkeypatch):
    keys = ("x", "y") if name == "reuters" else ("x_train", "y_train", "x_test", "y_test")
    arrays = dict(zip(keys, [*reviews(), *reviews()], strict=False))
    path = publish(name, f"{name}.npz", lambda path: np.savez_compressed(path, **arrays))
    module = importlib.import_module(f"keras.src.datasets.{name}")
    monkeypatch.setattr(module, "get_file", lambda **_: str(path))
    found, expected = (
        getattr(xpnet.datasets, name).load_data(**options),
        module.load_data(**options),
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert [part.tolist() for part in ours] == [part.tolist() for part in theirs]


def test_word_indices_are_checked_and_pickles_run_nothing(publish, tmp_path):
    path = publish("imdb", "imdb_word_index.json", lambda p: p.write_text(json.dumps({"a": 1})))
    assert xpnet.datasets.imdb.get_word_index() == {"a": 1}
    path.write_text("{}")
    with pytest.raises(DataError, match="MD5"):
        xpnet.datasets.imdb.get_word_index()

    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    publish("reuters", "reuters.npz", lambda path: np.savez(path, x=np.array([Code()])))
    with pytest.raises(DataError, match="never run"):
        xpnet.datasets.reuters.load_data()
    assert not (tmp_path / "ran").exists()


def test_a_folder_of_texts_trains_a_model(tmp_path):
    for kind in ("bad", "good"):
        (tmp_path / kind).mkdir()
        for number in range(5):
            (tmp_path / kind / f"{number}.txt").write_text(f"très {kind} {number}", "utf-8")
    options = {"validation_split": 0.2, "subset": "both", "seed": 1, "batch_size": 4}
    train, held = xpnet.utils.text_dataset_from_directory(tmp_path, **options)
    pairs = [(x.numpy(), y) for part in (train, held) for x, y in part.unbatch()]
    assert len({x for x, _ in pairs}) == 10 and len(held.file_paths) == 2
    assert all(x.split()[:2] == ["très", train.class_names[y]] for x, y in pairs)
    words = layers.TextVectorization(output_mode="multi_hot")
    words.adapt(train.map(lambda x, y: x))
    model = xpnet.Sequential([words, layers.Dense(2)])
    model.compile(xpnet.optimizers.SGD(1.0), "crossentropy", ["accuracy"], jit=False)
    assert (
        model.fit(train, epochs=9, validation_data=held, verbose=0).history["val_accuracy"][-1] == 1
    )
    x, _ = next(iter(held.map(lambda x, y: (words(xpnet.ops.expand_dims(x, -1)), y))))
    assert x.sum(axis=1).tolist() == [3, 3]


def test_one_text_is_not_taken_for_a_list_of_letters():
    words, letters = Tokenizer(), Tokenizer(char_level=True)
    for method in (words.fit_on_texts, words.texts_to_sequences):
        with pytest.raises(DataError, match="in a list"):
            method("a cat")
    letters.fit_on_texts("aab")
    assert letters.texts_to_sequences("ba") == [[2], [1]]
