import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import xpnet
from real_data import outside_file
from xpnet import layers
from xpnet.data import TableEncoder
from xpnet.data.encoding.words import words_in

FIRST = ["Ann", "Bea", "Cat", "Dot", "Eve", "Fay", "Gus", "Hal", "Ian", "Jon", "Kit", "Leo"]
LAST = [f"{a}{b}" for a in ("Ash", "Birch", "Elm", "Oak") for b in ("by", "ford", "ley", "ton")]
NAMES = [f"{first} {last}" for first in FIRST for last in LAST]


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(f"w{n}" for n in rng.integers(70, size=8)) for _ in range(count)]


def test_weights_agree_with_scikit_learn_in_each_column(backend, tmp_path):
    training = {"a": sentences(80, 0), "b": sentences(80, 1)}
    new = {"a": [*sentences(5, 2), "unheard of", None], "b": sentences(7, 3)}
    model = xpnet.Sequential([layers.Activation("linear")])
    model.preprocessing = encoder = TableEncoder.fit(training)
    model.compile("sgd", "mse", jit=backend.jit)
    expected = []
    for name, texts in training.items():
        words = TfidfVectorizer(min_df=2).fit(texts).vocabulary_
        assert set(encoder.vocabulary[name]) == set(words)
        tf_idf = TfidfVectorizer(binary=True, vocabulary=encoder.vocabulary[name]).fit(texts)
        expected.append(tf_idf.transform([text or "" for text in new[name]]).toarray())
    np.testing.assert_allclose(model.predict(new), np.hstack(expected), atol=1e-6)
    assert encoder.blocks == {"words": slice(0, np.hstack(expected).shape[1])}
    model.save(tmp_path / "m.xpnet")
    found = xpnet.load(tmp_path / "m.xpnet").predict(new)
    np.testing.assert_allclose(found, np.hstack(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Disappointed, DISAPPOINTS!", "disapp"),
        ("It isn't at all good or bad", "it is not -at -all -good or bad"),
        ("no, good", "no good"),
        ("Größe 42 👍", "grösse 42 👍"),
        ("很好吃", "很 好 吃 很好 好吃"),
        ("बहुत अच्छा", "बहुत अच्छा"),
    ],
)
def test_a_text_is_split_into_words(text, words):
    assert words_in(text) == set(words.split())


@pytest.mark.parametrize(
    "heading", ["Name", "customer_name", "applicant_name", "Billing address 2"]
)
@pytest.mark.parametrize("case", [str, str.lower])
def test_peoples_names_are_left_out_even_if_they_go_with_the_target(heading, case):
    rows = {heading: list(map(case, NAMES)), "x": np.arange(192) % 5, "y": np.arange(192) < 96}
    encoder = TableEncoder.fit(rows, "y")
    assert encoder.features == ["x"]
    assert f"Left out as names: {heading!r}." in encoder.notes
    assert "ann" in TableEncoder.fit(rows, "y", keep=heading).vocabulary[heading]


def test_other_names_are_used_only_if_they_go_with_the_target():
    y = np.arange(192) < 96
    rows = {"product_name": NAMES, "x": np.arange(192) % 5, "y": y}
    assert "ann" in TableEncoder.fit(rows, "y").vocabulary["product_name"]
    shuffled = rows | {"y": np.random.default_rng(0).permutation(y)}
    assert TableEncoder.fit(shuffled, "y").features == ["x"]


def test_surnames_stay_out_under_any_heading():
    family, first = np.divmod(np.arange(240), 8)
    given = ["ann", "bob", "cy", "di", "eve", "flo", "gus", "hal"]
    surnames = [f"Mc{a}{b}" for a in "abcde" for b in "klmnop"]
    names = [f"{given[a].title()} {surnames[b]}" for a, b in zip(first, family, strict=True)]
    rows = {"Arzt": names, "x": first, "y": first // 4 + 2 * (family % 2)}
    assert TableEncoder.fit(rows, "y").vocabulary == {"Arzt": given}


def test_identifiers_and_long_categories_are_no_free_text():
    rows = {
        "invoice": [f"INV 2024 {n:06}" for n in range(120)],
        "order_id": sentences(120, 0),
        "email": [f"{name.replace(' ', '.')}@example.org" for name in NAMES[:120]],
        "answer": sentences(30, 1) * 4,
        "y": np.arange(120) % 2,
    }
    assert list(TableEncoder.fit(rows, "y").parts) == ["category"]


def test_reviews_are_told_apart_as_well_as_by_scikit_learns_words():
    files = (outside_file("text", f"{x}_labelled.txt") for x in ("amazon_cells", "imdb", "yelp"))
    lines = [line for file in files for line in file.read_text("utf-8").strip().split("\n")]
    texts, y = map(list, zip(*(line.rsplit("\t", 1) for line in lines), strict=True))
    encoder = TableEncoder.fit({"review": texts})
    ours, theirs = (
        cross_val_score(LogisticRegression(), x, y, cv=3).mean()
        for x in (
            encoder.transform(encoder.numbers({"review": texts})),
            TfidfVectorizer().fit_transform(texts),
        )
    )
    assert ours > theirs - 0.01
