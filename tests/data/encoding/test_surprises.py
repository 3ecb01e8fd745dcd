import numpy as np
import pytest

import xpnet
from xpnet import layers
from xpnet.data import TableEncoder, read_table


def people(count, seed):
    rng = np.random.default_rng(seed)
    return {
        "weight": rng.normal(75, 12, count),
        "income": rng.lognormal(10, 0.7, count),
        "balance": rng.normal(0, 500, count),
        "bonus": np.where(rng.random(count) < 0.3, np.nan, rng.uniform(1, 9, count)),
        "smoker": rng.choice(["yes", "no"], count),
        "joined": np.datetime64("2020-01-01") + rng.integers(900, size=count),
        "remark": [" ".join(f"w{n}" for n in rng.integers(40, size=6)) for _ in range(count)],
    }


@pytest.fixture(scope="module")
def encoder():
    return TableEncoder.fit(people(500, 0))


def surprises(encoder, rows):
    return encoder.surprises(read_table(rows, like=encoder.layout))


@pytest.mark.parametrize("count", [1, 10, 300])
def test_rows_like_those_of_training_get_no_message(encoder, count):
    assert [note for seed in range(1, 21) for note in surprises(encoder, people(count, seed))] == []


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("name", ["weight", "smoker", "joined", "remark"])
def test_a_blank_column_is_named_once(encoder, name, count):
    (note,) = surprises(encoder, people(count, 1) | {name: [None] * count})
    assert f"row 1, column {name!r} is blank" in note
    assert f"{count} of {count} new rows, and was in 0 of 500" in note


def test_gaps_count_only_if_there_are_far_more_than_in_training(encoder):
    assert surprises(encoder, people(2, 1) | {"bonus": [None] * 2}) == []
    (note,) = surprises(encoder, people(40, 1) | {"bonus": [None] * 40})
    assert "'bonus' is blank" in note
    rows = people(200, 1)
    rows["weight"][7] = np.nan
    assert surprises(encoder, rows) == []
    rows["weight"][150:] = np.nan
    assert "51 of 200 new rows" in surprises(encoder, rows)[0]


@pytest.mark.parametrize(
    ("name", "factor"), [("weight", 2.2), ("income", 1 / 12), ("income", 1e3), ("balance", 1e-3)]
)
def test_another_unit_is_named_once(encoder, name, factor):
    rows = people(40, 1)
    (note,) = surprises(encoder, rows | {name: rows[name] * factor})
    assert f"column {name!r} has shifted" in note


@pytest.mark.parametrize(("name", "value"), [("income", 22), ("income", 2e7), ("weight", 0)])
def test_one_row_in_another_unit_is_named(encoder, name, value):
    (note,) = surprises(encoder, people(1, 1) | {name: [value]})
    assert f"column {name!r} holds {value:.1f}, far outside" in note


def test_a_column_that_was_filled_with_one_value_is_named(encoder):
    for name, value in {"balance": 0, "smoker": "no"}.items():
        (note,) = surprises(encoder, people(40, 1) | {name: [value] * 40})
        assert f"column {name!r} holds" in note
        assert "40 of 40 new rows, but it varied" in note


def test_one_value_is_usual_when_one_input_is_varied_or_training_had_runs(encoder):
    rows = {name: np.repeat(values, 40) for name, values in people(1, 1).items()}
    assert surprises(encoder, rows | {"weight": np.linspace(60, 90, 40)}) == []
    seasons = read_table({"season": np.repeat(["wet", "dry"], 100), "x": np.arange(200) % 7})
    shuffled = TableEncoder.fit(seasons.take(np.random.default_rng(0).permutation(200)))
    assert shuffled.surprises(seasons.take(slice(50))) == []


def test_later_dates_are_expected_until_they_are_long_after_training(encoder):
    rows = people(40, 1)
    assert surprises(encoder, rows | {"joined": rows["joined"] + 800}) == []
    (note,) = surprises(encoder, people(1, 1) | {"joined": ["2025-06-01"]})
    assert "'joined' holds 2025-06-01, far outside" in note


def test_text_with_no_known_word_is_named(encoder):
    (note,) = surprises(encoder, people(1, 1) | {"remark": ["ganz andere Sprache"]})
    assert "'remark' has no word that the model knows" in note


def test_rare_categories_count_only_if_there_are_far_more_than_in_training():
    towns = [f"town{n}" for n in range(30)] * 6
    encoder = TableEncoder.fit({"town": towns + [f"farm{n}" for n in range(20)]})
    assert surprises(encoder, {"town": [*towns[:18], "Ayr", "Ely"]}) == []
    (note,) = surprises(encoder, {"town": [f"T{n}" for n in range(20)]})
    assert "holds 'T0', which training had seldom or never" in note


def test_many_columns_share_a_message():
    x = np.random.default_rng(0).uniform(1, 255, (100, 7))
    encoder = TableEncoder.fit(dict(zip("abcdefg", x.T, strict=True)))
    notes = surprises(encoder, dict(zip("abcdefg", x.T / 255, strict=True)))
    assert len(notes) == 6
    assert notes[-1].endswith("too: 'f', 'g'.")


def test_a_saved_model_warns_when_it_predicts(encoder, tmp_path):
    model = xpnet.Sequential([xpnet.Input((encoder.width,)), layers.Dense(1)])
    model.preprocessing = encoder
    model.save(tmp_path / "m.xpnet")
    with pytest.warns(UserWarning, match="column 'smoker' is blank"):
        xpnet.auto.predict(xpnet.load(tmp_path / "m.xpnet"), people(9, 1) | {"smoker": [None] * 9})
