import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import xpnet
from xpnet import layers
from xpnet.data import TableEncoder
from xpnet.errors import DataError, ShapeError

PATIENTS = {
    "age": [20.0, 40.0, None, 60.0],
    "ward": ["east", "west", "east", None],
    "dose": [1, 3, 1, 3],
}


def encoded(training, new=None):
    encoder = TableEncoder.fit(training)
    return encoder.transform(encoder.numbers(training if new is None else new))


def passing_on(encoder, jit=False):
    """A model that returns what the encoder gives it."""
    model = xpnet.Sequential([layers.Activation("linear")])
    model.preprocessing = encoder
    model.compile("sgd", "mse", jit=jit)
    return model


def test_numbers_and_categories_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(5, 3, 90), "b": rng.uniform(size=90)})
    frame["c"] = rng.choice(["red", "green", "blue"], 90)
    training, new = frame[:60], frame[60:]
    scaled = StandardScaler().fit(training[["a", "b"]]).transform(new[["a", "b"]])
    one_hot = OneHotEncoder().fit(training[["c"]]).transform(new[["c"]]).toarray()
    np.testing.assert_allclose(encoded(training, new), np.c_[scaled, one_hot], atol=1e-6)


def test_every_engine_fills_in_and_marks_missing_values(backend):
    model = passing_on(TableEncoder.fit(PATIENTS), backend.jit)
    new = {"dose": [3, None], "ward": ["north", None], "age": [None, 60]}
    #            age, dose, east, west, no age, no ward
    expected = [[0, 1, 0, 0, 1, 0], [1.5**0.5, 0, 0, 0, 0, 1]]
    np.testing.assert_allclose(model.predict(new), expected, atol=1e-6)


def test_timestamps_keep_their_last_digits(backend):
    times = {"at": [1700000001, 1700000003]}
    found = passing_on(TableEncoder.fit(times), backend.jit).predict(times)
    assert (found.tolist(), found.dtype) == ([[-1], [1]], np.float32)


def test_a_constant_column_is_only_shifted():
    assert encoded({"x": [4, 4, 4]}, {"x": [4.5]}).tolist() == [[0.5]]
    assert encoded({"x": [0.3, 0.1 + 0.2, 0.3]}, {"x": [0.8]}).tolist() == [[0.5]]


@pytest.mark.parametrize("value", [np.inf, -1e39])
def test_what_float32_cannot_hold_is_refused_with_its_cell(value):
    bad = {"x": [1.0, value, 2.0]}
    with pytest.raises(DataError, match="row 2, column 'x'"):
        TableEncoder.fit(bad)
    with pytest.raises(DataError, match="row 2, column 'x'"):
        encoded({"x": [1.0, 2.0]}, bad)


def test_wild_new_values_stay_finite_and_in_order():
    found = encoded({"x": [0, 1e-12]}, {"x": [-3e38, 1e-12, 1e-10, 1e-3, 3e38]})[:, 0]
    assert (np.diff(found) > 0).all()
    assert np.abs(found).max() < 100


@pytest.mark.parametrize("kind", ["skewed", "outlier"])
def test_the_bulk_of_a_heavy_tailed_column_stays_apart(kind):
    z = np.random.default_rng(0).normal(size=500)
    x = np.exp(4 * z) if kind == "skewed" else np.r_[z[:-1], 1e9]
    linear, bent = encoded({"x": x}).T
    assert np.corrcoef(linear, x)[0, 1] > 0.9999
    assert np.corrcoef(bent[:-1], z[:-1])[0, 1] > 0.95
    assert np.subtract(*np.percentile(bent, [75, 25])) > 0.25
    assert np.abs([linear, bent]).max() < 5.001


def test_spellings_of_a_category_are_one_but_short_codes_keep_their_case():
    training = {"sex": ["male", "Male ", "male", "female"], "gene": ["AA", "Aa", "aa", "B"]}
    encoder = TableEncoder.fit(training)
    assert encoder.categories == {"sex": ["female", "male"], "gene": ["AA", "Aa", "B", "aa"]}
    new = {"sex": ["MALE", "other"], "gene": ["aa", "b"]}
    assert encoder.numbers(new).tolist() == [[1, 3], [-1, 2]]


def test_very_many_categories_are_cut_to_the_commonest():
    towns = [f"town{n}" for n in range(1500)] * 3 + ["town1499"]
    encoder = TableEncoder.fit({"town": towns})
    assert encoder.width == 1000
    assert "town1499" in encoder.categories["town"]
    assert "1,500 of 4,501 rows" in encoder.notes[0]


def test_dates_and_times_become_their_parts():
    hours = pd.date_range("1969-12-01", periods=1500, freq="h")
    encoder = TableEncoder.fit({"at": hours, "shift": hours.strftime("%H:%M")})
    new = {"at": [datetime.datetime(1969, 12, 25, 6), None], "shift": ["6:30 PM", "00.15.00"]}
    found = dict(zip(encoder.features, encoder.numbers(new).T, strict=True))
    expected = {"at:days": -6.75, "at:month": 12, "at:weekday": 3, "at:hour": 6}
    assert {name: values[0] for name, values in found.items()} == expected | {
        "shift:time": 18.5,
        "shift:hour": 18,
    }
    assert np.isnan([found[name][1] for name in expected]).all()
    assert found["shift:time"][1] == 0.25
    with pytest.raises(DataError, match="row 1, column 'shift' holds 'noon'"):
        encoder.numbers(new | {"shift": ["noon", "1:00"]})


def test_identifiers_and_free_text_are_left_out_and_named():
    rng, n = np.random.default_rng(0), 60
    table = {
        "row": np.arange(n),
        "CustomerID": rng.permutation(10**6)[:n],
        "hash": [f"x{value:x}" for value in rng.permutation(10**6)[:n]],
        "remark": [f"called about order {i} again" for i in range(n)],
        "site": ["lab"] * n,
        "blank": [None] * n,
        "year": np.arange(1960, 1960 + n),
        "price": rng.permutation(10**6)[:n],
        "store_id": rng.choice([101, 205, 990], n),
    }
    encoder = TableEncoder.fit(table)
    assert encoder.features == ["year", "price", "store_id"]
    assert encoder.categories == {"store_id": [101, 205, 990]}
    assert set(encoder.notes) == {
        "Left out as an identifier: 'row', 'CustomerID', 'hash'.",
        "Left out as text with no words to learn from: 'remark'.",
        "Left out as the same in every row: 'site'.",
        "Left out as empty: 'blank'.",
        "To use a column that was left out, pass keep='row' (--keep row).",
    }
    assert encoder.numbers({"store_id": 205, "price": 5, "year": 1}).tolist() == [[1, 5, 1]]
    chosen = TableEncoder.fit(table, "price", ignore="year", keep="row")
    assert chosen.features == ["row", "store_id"]
    assert TableEncoder.fit({"x": np.arange(n)}).features == ["x"]
    with pytest.raises(DataError, match=r"no column to learn from.*'remark'"):
        TableEncoder.fit({"remark": table["remark"]})


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_users_network_trains_behind_it_and_is_saved_with_it(frame, tmp_path):
    x, y = frame(PATIENTS), ["ill", "well", "ill", "well"]
    model = xpnet.Sequential([layers.Dense(2)])
    model.preprocessing = TableEncoder.fit(x)
    model.compile(xpnet.optimizers.Adam(0.2), "crossentropy", ["accuracy"], jit=False)
    model.fit(x, y, epochs=10, validation_data=(x[["dose", "ward", "age"]], y), verbose=0)
    assert {weight.dtype for weight in model.weights} == {np.dtype("float32")}
    model.save(tmp_path / "m.xpnet")
    for each in (model, xpnet.load(tmp_path / "m.xpnet"), pickle.loads(pickle.dumps(model))):
        assert each.predict_classes(x[["dose", "ward", "age"]]).tolist() == y
        with pytest.raises(DataError, match="lacks the column 'dose'"):
            each.predict(x[["age", "ward"]])
    assert model.evaluate(x, y)["accuracy"] == 1


def test_one_row_after_another_follows_the_preprocessing():
    model = passing_on(TableEncoder.fit({"x": [0, 2]}), jit=True)
    assert [model.predict({"x": x}).item() for x in (0, 2, None, 3)] == [-1, 1, 0, 2]
    model.preprocessing = TableEncoder.fit({"x": [0, 6]})
    assert model.predict({"x": 3}).item() == 0
    model.preprocessing = None
    with pytest.raises(DataError, match="nan at row 0"):
        model.predict(np.array([[np.nan]]))


def test_a_preprocessing_that_does_not_fit_is_refused():
    model = xpnet.Sequential([xpnet.Input((3,)), layers.Dense(1)])
    with pytest.raises(ShapeError, match=r"xpnet.Input\(\(6,\)\)"):
        model.preprocessing = TableEncoder.fit(PATIENTS)
    with pytest.raises(TypeError, match=r"TableEncoder\.fit"):
        model.preprocessing = StandardScaler()
    assert model.preprocessing is None


def test_blocks_name_the_columns_of_the_output():
    days = np.datetime64("2020-01-01") + np.arange(6)
    rows = {"size": [1, 2, 3, 4, 5, None], "day": days, "town": ["Ayr", "Ely", "Rye"] * 2}
    encoder = TableEncoder.fit(rows)
    blocks = {"linear": slice(0, 2), "one_hot": slice(2, 5), "missing": slice(5, 6)}
    assert list(encoder.blocks.items()) == list(blocks.items())
    assert encoder.width == 6


@pytest.mark.parametrize(
    ("values", "categories", "new"),
    [
        (["AABB", "AaBb", "aabb"], ["AABB", "AaBb", "aabb"], {"aabb": 2, "AAbb": -1}),
        (["AaBb", "CcDd"], ["AaBb", "CcDd"], {"AaBb": 0, "aabb": -1}),
        (["mW", "MW", "other"], ["MW", "mW", "other"], {"mW": 1, "mw": -1, "OTHER": 2}),
        (["Yes", "Yes", "yes", "No", "No", "no"], ["No", "Yes"], {"YES": 1, "NO": 0}),
        (["M", "M", "m", "F", "F", "f"], ["F", "M"], {"m": 1, "f": 0}),
        (["Ely", "Ely", "ELY", "McKay"], ["Ely", "McKay"], {"ely": 0, "MCKAY": 1}),
    ],
)
def test_each_column_settles_whether_case_counts(values, categories, new):
    encoder = TableEncoder.fit({"x": values * 10})
    assert encoder.categories == {"x": categories}
    assert encoder.numbers({"x": list(new)})[:, 0].tolist() == list(new.values())
    assert bool(encoder.notes) == (len(categories) < len(set(values)))


@pytest.mark.parametrize(
    ("name", "values", "is_held"),
    [
        ("sold", np.datetime64("2020-01-01") + np.arange(0, 360, 30), True),
        ("YearBuilt", [1990, 1950, 2001] * 4, True),
        ("week", [1, 2, 3, 4] * 3, True),
        ("at", 1.7e9 + 3600 * np.arange(12), True),
        ("price", [1990, 1950, 2001] * 4, False),
        ("hours_per_week", [40, 20, 35] * 4, False),
        ("month", [12, 1, 6] * 4, False),
        ("YearsExperience", np.arange(12) / 2, False),
        ("elapsed_time", np.arange(12) / 2, True),
    ],
)
def test_only_what_counts_time_is_held_within_training(name, values, is_held, backend):
    first, last = min(values), max(values)
    encoder = TableEncoder.fit({name: values})
    found = passing_on(encoder, backend.jit).predict(
        {name: np.array([first - 9000, first, last, last + 9000])}
    )[:, 0]
    assert np.sign(np.diff(found)).tolist() == ([0, 1, 0] if is_held else [1, 1, 1])


def test_max_width_drops_the_rarest_words_and_categories():
    towns = ["Ayr"] * 30 + ["Ely"] * 8 + ["Rye"] * 2
    texts = [f"order {n} was {'late' if n % 2 else 'fine'} {'sadly' * (n < 3)}" for n in range(40)]
    rows = {"size": np.arange(40) % 7, "town": towns, "remark": texts}
    assert TableEncoder.fit(rows).width == TableEncoder.fit(rows, max_width=7).width == 7
    encoder = TableEncoder.fit(rows, max_width=5)
    assert (encoder.categories, encoder.vocabulary) == (
        {"town": ["Ayr", "Ely"]},
        {"remark": ["fine", "late"]},
    )
    assert encoder.transform(encoder.numbers(rows)).shape == (40, 5)
    assert "That leaves out 'remark'." in " ".join(TableEncoder.fit(rows, max_width=2).notes)
    with pytest.raises(DataError, match=r"max_width=1 is too small.*'size', 'b' alone need 2"):
        TableEncoder.fit(rows | {"b": np.arange(40) % 3}, max_width=1)


def test_max_width_counts_the_marks_of_missing_values():
    rows = {"size": [1, 2, 3] * 9, "town": ["Ayr", "Ely", None] * 9}
    assert [TableEncoder.fit(rows, max_width=n).width for n in range(1, 6)] == [1, 1, 3, 4, 4]


@pytest.mark.parametrize("pickled", [False, True])
def test_the_first_releases_encoder_keeps_its_conventions(pickled):
    layout = {"names": ["year", "gene"], "kinds": ["number", "text"], "target": None}
    layout |= {"header": True, "missing": []}
    fields = [["year", "number", []], ["gene", "category", ["AaBb", "Aa", "aa"]]]
    statistics = {"linear": np.array([[0.0], [2000], [2000], [10]])}
    encoder = TableEncoder(layout, fields, statistics)
    if pickled:
        encoder = TableEncoder.__new__(TableEncoder)
        state = {"layout": layout, "_fields": fields, "_statistics": statistics}
        encoder.__setstate__(state | {"targets": (), "notes": ()})
    new = xpnet.data.read_table({"year": [2050, None], "gene": ["aabb", "aa"]}, like=layout)
    assert encoder.numbers(new)[:, 1].tolist() == [0, 2]
    assert encoder.transform(encoder.numbers(new)).tolist() == [[5], [0]]
    assert encoder.surprises(new) == []
