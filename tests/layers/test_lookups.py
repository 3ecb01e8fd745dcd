"""The layers with a vocabulary, on their own. Keras's need TensorFlow, so values are worked out."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from numerics import run
from xpnet import layers
from xpnet.errors import DataError, ShapeError

TEXTS = [
    "The cat sat on the mat.",
    "",
    "A dog's day; the DOG sat",
    "École école 日本\u3000語",
    "?!",
]
WORDS = [
    "the",
    "sat",
    "日本\u3000語",
    "école",
    "École",
    "on",
    "mat",
    "dogs",
    "dog",
    "day",
    "cat",
    "a",
]


def adapted(kind=layers.TextVectorization, data=TEXTS, **options):
    layer = kind(**options)
    layer.adapt(data)
    return layer


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.array,
        pd.Series,
        lambda texts: pd.DataFrame({"text": texts}),
        lambda texts: [text.encode() for text in texts],
        lambda texts: iter([(texts[:2], None), (np.array(texts[2:]), None)]),
        iter,
    ],
)
def test_tokens_go_by_count_and_then_backwards_through_the_alphabet(form):
    assert adapted(data=form(TEXTS)).get_vocabulary() == ["", "[UNK]", *WORDS]


def test_ids_are_cut_and_padded():
    layer = adapted(max_tokens=4)
    assert layer(["sat, the cat", "", "THE"]).tolist() == [[3, 2, 1], [0, 0, 0], [2, 0, 0]]
    assert layer("the end").tolist() == [2, 1]
    assert layer([""]).tolist() == [[0]]
    short = adapted(output_sequence_length=2, split="character", data=["abb"])
    assert short([["bac"], ["é"]]).tolist() == [[2, 3], [1, 0]]
    assert adapted(split=None, data=[["a b", "c"]])([["C", "a"]]).tolist() == [[2, 1]]


@pytest.mark.parametrize("mode", ["multi_hot", "count", "tf_idf"])
def test_counts_of_ngrams_match_scikit_learn(mode):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcde"), size)) for size in rng.integers(0, 9, 20)]
    layer = adapted(data=texts, ngrams=2, output_mode=mode)
    words = layer.get_vocabulary(include_special_tokens=False)
    oracle = CountVectorizer(token_pattern=r"\w", ngram_range=(1, 2), binary=mode == "multi_hot")
    counts = oracle.fit_transform(texts).toarray()[:, [oracle.vocabulary_[w] for w in words]]
    idf = np.log(1 + 20 / (1 + (counts > 0).sum(0))) if mode == "tf_idf" else np.ones(1)
    assert len(words) == len(oracle.vocabulary_)
    np.testing.assert_allclose(layer(texts)[:, 1:], counts * idf, rtol=1e-6)
    unknown = 1 if mode == "multi_hot" else 3 * idf.mean()
    np.testing.assert_allclose(layer(["x y"])[0, 0], unknown, rtol=1e-6)


def test_own_functions_get_arrays_that_a_long_text_does_not_widen():
    sizes = []

    def upper(texts):
        sizes.append(texts.nbytes)
        return np.strings.upper(texts)

    texts = ["a-b"] * 500 + ["c" * 10**5]
    layer = adapted(data=texts, standardize=upper, split=lambda x: [t.split("-") for t in x])
    assert layer.get_vocabulary()[2:4] == ["B", "A"] and max(sizes) <= 2**24


def test_string_lookup():
    layer = adapted(layers.StringLookup, [["b", "a", "-"], ["b"]], mask_token="-")
    assert layer.get_vocabulary() == ["-", "[UNK]", "b", "a"]
    assert layer([["a", "-"], ["z", "b"]]).tolist() == [[3, 0], [1, 2]]
    back = layers.StringLookup(vocabulary=layer.get_vocabulary(), mask_token="-", invert=True)
    assert back(np.array([3, 0, 1, 9, -2])).tolist() == ["a", "-", "[UNK]", "[UNK]", "[UNK]"]
    hot = layers.StringLookup(
        4, 1, "-", vocabulary=["b"], output_mode="count", pad_to_max_tokens=True
    )
    assert hot([["b", "-", "b", "z"]]).tolist() == [[1, 2, 0, 0]]
    spread = layers.StringLookup(num_oov_indices=3, vocabulary=["a"])
    assert set(spread([f"w{n}" for n in range(40)]).tolist()) == {0, 1, 2}


def test_integer_lookup_and_category_encoding(backend):
    big = 2**40 + 1
    x = np.array([[big, 7, -4, 7], [0, big - 1, 3, 5]])
    options = {"vocabulary": [7, big, -4], "mask_token": 0, "num_oov_indices": 2}
    ids = run(backend, layers.IntegerLookup(**options), x)
    assert ids.tolist() == [[4, 3, 5, 3], [0, 1, 2, 2]]
    counts = run(backend, layers.IntegerLookup(**options, output_mode="count"), x)
    assert counts.tolist() == [[0, 0, 2, 1, 1], [1, 2, 0, 0, 0]]
    back = run(backend, layers.IntegerLookup(**options, invert=True), ids)
    assert back.tolist() == [[big, 7, -4, 7], [0, -1, -1, -1]]
    hot = run(backend, layers.CategoryEncoding(6), ids)
    assert hot.tolist() == [[0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0]]
    few = run(backend, layers.CategoryEncoding(3, "count"), ids[1:, 1:])
    assert few.tolist() == [[0, 1, 2]]


def test_category_encoding_shapes_and_weights():
    one_hot = layers.CategoryEncoding(3, "one_hot")
    assert one_hot([[2], [0]]).tolist() == one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    counts = layers.CategoryEncoding(3, "count")([[2, 2, 0]], count_weights=[[0.5, 2, 1]])
    assert counts.tolist() == [[1, 0, 2.5]]


def test_a_vocabulary_comes_from_a_file_and_goes_into_a_config(tmp_path):
    (path := tmp_path / "words.txt").write_bytes("30\r\n4\r\n".encode("utf-8-sig"))
    assert layers.IntegerLookup(vocabulary=path).get_vocabulary() == [-1, 30, 4]
    assert layers.StringLookup(vocabulary=str(path)).get_vocabulary() == ["[UNK]", "30", "4"]
    layer = adapted(output_mode="tf_idf", ngrams=(1, 2))
    twin = layers.TextVectorization.from_config(json.loads(json.dumps(layer.get_config())))
    np.testing.assert_array_equal(twin(TEXTS), layer(TEXTS))


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: adapted(data=["a", None]), DataError, "None at row 1.*fillna"),
        (lambda: adapted()(pd.Series(["a", np.nan])), DataError, "nan at row 1"),
        (lambda: adapted()([1, 2]), DataError, "must hold strings"),
        (lambda: adapted()([b"\xff"]), DataError, "not utf-8"),
        (lambda: adapted()([["a", "b"]]), ShapeError, "one text in each row"),
        (lambda: adapted(data=["", "..."]), DataError, "no tokens"),
        (lambda: layers.StringLookup()(["a"]), DataError, "adapt"),
        (lambda: layers.IntegerLookup()([1]), DataError, "adapt"),
        (lambda: layers.StringLookup(None, 0, vocabulary=["a"])(["b"]), DataError, "'b'"),
        (lambda: layers.IntegerLookup(None, 0, vocabulary=[1])([2]), DataError, "2 is not in"),
        (lambda: layers.IntegerLookup(vocabulary=[1])([1.5]), DataError, "whole numbers"),
        (lambda: adapted(layers.IntegerLookup, [1, np.nan]), DataError, "whole numbers"),
        (lambda: layers.CategoryEncoding(2)([[2]]), DataError, "from 0 to 1, not 2"),
        (lambda: layers.StringLookup(vocabulary=["a", "a"]), ValueError, "more than once"),
        (lambda: layers.StringLookup(2, vocabulary=["a", "b"]), ValueError, "max_tokens=2"),
        (lambda: layers.TextVectorization(vocabulary=["a", ""]), ValueError, "mask token"),
        (lambda: layers.StringLookup(vocabulary=["a"], output_mode="tf_idf"), ValueError, "idf_"),
        (lambda: setattr(adapted(), "output_mode", "count"), ValueError, "cannot change"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


@pytest.mark.parametrize(
    "kind",
    [layers.TextVectorization, layers.StringLookup, layers.IntegerLookup, layers.CategoryEncoding],
)
def test_every_setting_is_checked_when_it_is_assigned(kind):
    layer = kind(5)
    for name in inspect.signature(kind).parameters.keys() - {"options"}:
        with pytest.raises((TypeError, ValueError)):
            setattr(layer, name, 1.5)
        setattr(layer, name, getattr(layer, name))
