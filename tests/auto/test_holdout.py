import numpy as np
import pandas as pd
import pytest

from xpnet import auto
from xpnet.auto.ensemble import Ensemble
from xpnet.auto.holdout import hold_out
from xpnet.data import read_table
from xpnet.errors import DataError

ROWS = np.arange(600)
X, Y = np.random.default_rng(0).normal(size=(2, 600))
SHUFFLED = np.random.default_rng(1).permutation(600)
START = np.datetime64("2020-01-01")
MONTHS = pd.period_range("1971-01", periods=600, freq="M")
WAYS = ["%b-%y", "%m/%Y", "Q%q %Y", "%Y %B", "FY%Y"]
QUICK = {"epochs": 1, "refit": False, "verbose": 0}


def split(asked=None, y=Y[:, None], **columns):
    table = read_table({**columns, "x": X, "y": Y})
    return hold_out(table, asked, ["y"], [], y, ROWS, 0)


@pytest.mark.parametrize(
    "days",
    [ROWS, -ROWS, ROWS // 7, -(ROWS // 7), ROWS % 50, np.where(ROWS % 40 == 9, ROWS - 30, ROWS)],
    ids=["up", "down", "weekly", "weekly down", "store by store", "late entries"],
)
def test_rows_in_date_order_are_scored_and_validated_on_later_dates(days):
    found = split(sold=START + days)
    earlier = days[found.kept]
    assert found.split == ("time", "sold") and "by time" in found.notes[0]
    assert earlier.max() < days[found.held].min() and 110 <= len(found.held) <= 130
    assert earlier[~found.later].max() < earlier[found.later].min()
    assert 85 <= found.later.sum() <= 105
    stretches = found.clusters[np.argsort(days[found.held], kind="stable")]
    assert len(set(stretches)) == 5 and (stretches[0], stretches[-1]) == (0, 4)


@pytest.mark.parametrize(
    ("asked", "columns", "column"),
    [
        (None, {"year": 1990 + ROWS // 20}, "year"),
        (None, {"year": 2020 + ROWS // 300, "month": 1 + ROWS // 30 % 10}, "year"),
        (None, {"when": [f"{2020 + n // 300}-W{1 + n // 10 % 30}" for n in ROWS]}, "when"),
        (None, {"due": START + SHUFFLED, "sold": START + ROWS}, "sold"),
        (None, {"sold": np.where(ROWS % 9 == 4, np.datetime64("NaT"), START + ROWS)}, "sold"),
        ("time", {"month": 1 + ROWS % 12}, None),
        *((None, {"when": MONTHS.strftime(way)}, "when") for way in WAYS),
        (None, {"when": [f"{1990 + n // 20}/{(91 + n // 20) % 100:02}" for n in ROWS]}, "when"),
        (
            None,
            {"year": 2020 + ROWS // 300, "month": MONTHS[ROWS // 30 % 10].strftime("%B")},
            "year",
        ),
        (None, {"year": 2020 + ROWS // 300, "week": 1 + ROWS // 10 % 30}, "year"),
        (None, {"at": [f"{8 + n // 60}:{n % 60:02}" for n in ROWS]}, "at"),
        (None, {"Time (s)": ROWS / 4}, "Time (s)"),
        ("year", {"year": 1990 + ROWS // 20}, "year"),
    ],
)
def test_the_last_rows_are_the_latest_however_time_is_written(asked, columns, column):
    found = split(asked, **columns)
    assert found.split == ("time", column)
    assert found.held.tolist() == ROWS[-len(found.held) :].tolist() and 115 < len(found.held) < 125


@pytest.mark.parametrize("asked", ["time", "sold", 1])
def test_shuffled_dates_are_sorted_on_request(asked):
    assert sorted(SHUFFLED[split(asked, sold=START + SHUFFLED).held]) == ROWS[480:].tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"sold": START + SHUFFLED},
        {"month": 1 + ROWS % 12},
        {"weight": ROWS / 7},
        {"date_of_birth": START + ROWS},
        {"YearsExperience": ROWS / 20},
        {"cook_time": ROWS // 10},
        {"tenure_months": ROWS // 10},
        {"at": [f"{n % 24}:00" for n in ROWS]},
        {"day": [f"{month}-{day:02}" for month in ("Dec", "Jan") for day in ROWS[10:310] // 10]},
    ],
)
def test_other_rows_are_held_out_at_random(columns):
    found = split(**columns)
    assert found.split.kind == "random" and found.later is None and found.held.min() < 50


def test_a_random_split_of_ordered_rows_is_called_hopeful():
    found = split("random", sold=START + ROWS)
    assert found.held.min() < 50 and "too hopeful" in found.notes[0]


def test_a_random_split_of_shuffled_dates_says_how_to_split_by_them():
    assert "split='sold'" in split(sold=START + SHUFFLED).notes[0]
    assert not split("random", sold=START + SHUFFLED).notes


def test_three_years_of_each_country_are_in_time_order():
    assert set(split(year=2020 + ROWS % 3).held % 3) == {2}


@pytest.mark.parametrize(
    ("index", "name"),
    [
        (pd.DatetimeIndex(START - ROWS), "index"),
        (pd.DatetimeIndex(START - ROWS, name="sold").tz_localize("Europe/Paris"), "sold"),
        (pd.MultiIndex.from_arrays([ROWS % 2, MONTHS[::-1]], names=["shop", "month"]), "month"),
    ],
)
def test_dates_in_a_frames_index_split_it_and_are_no_input(index, name):
    frame = pd.DataFrame({"x": X, "y": np.where(ROWS < 100, np.nan, Y)}, index)
    result = auto.train(frame, "y", **QUICK)
    assert (result.split, result.split_column) == ("time", name)
    assert (result.held_x.lines - 1).tolist() == ROWS[100:200].tolist()
    assert result.model.predict({"x": 0}).shape == (1, 1)


def test_growth_is_called_a_trend_and_no_leak():
    rows = {"day": START + ROWS, "x": X, "y": ROWS**2 / 100}
    notes = " ".join(auto.train(rows, "y", **QUICK).notes)
    assert "does not carry a trend on" in notes and "too good" not in notes
    assert len(split(day=START + ROWS).notes) == 1


def test_a_class_that_only_the_latest_rows_have_rules_out_time():
    y = (ROWS >= 500) * 1
    found = split(y=y, sold=START + ROWS)
    assert y[found.kept].sum() == 80 and "could not be split by time" in found.notes[0]
    with pytest.raises(DataError, match="all have the same target"):
        split("time", y=y, sold=START + ROWS)


def test_patients_with_their_own_dates_are_groups_and_stores_are_not():
    ids, visit = np.divmod(ROWS, 20)
    assert split(patient_id=ids, seen=START + SHUFFLED[ids] + visit).split.kind == "group"
    stores = split(store_id=ids, sold=START + visit)
    assert stores.split.kind == "time" and "split='store_id'" in stores.notes[0]


@pytest.mark.parametrize(
    "groups", [ROWS % 3, ROWS % 8, ROWS % 60, np.maximum(ROWS - 400, 0) // 5], ids=lambda g: g.max()
)
def test_a_named_group_is_on_one_side_of_every_split(groups):
    found = split("farm", farm=[f"f{n}" for n in groups], sold=START + ROWS)
    kept = groups[found.kept]
    assert not set(kept) & set(groups[found.held]) and 75 <= len(found.held) <= 210
    assert len({*zip(kept, found.first, strict=True)}) == len(set(kept)) == len(set(found.first))
    if len(set(kept)) < 10:
        assert found.later.any() and not set(kept[found.later]) & set(kept[~found.later])


def test_two_groups_can_be_trained_on():
    result = auto.train({"site": ROWS % 2, "x": X, "y": X + Y}, "y", split="site", **QUICK)
    assert len(set(result.held_x["site"])) == 1 and np.isfinite(result.scores["r2"])
    assert "Only one value of 'site'" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("asked", "message"),
    [("tiem", "'random', 'time' or a column"), ("y", "names the target"), ("farm", "one value")],
)
def test_a_split_that_cannot_be_made_is_explained(asked, message):
    with pytest.raises(DataError, match=message):
        split(asked, farm=["a"] * 600)


def test_a_random_walk_is_not_taken_for_predictable(monkeypatch):
    search, masks = Ensemble.search, []

    def spy(self, first, later, *rest):
        masks.append(later)
        return search(self, first, later, *rest)

    monkeypatch.setattr(Ensemble, "search", spy)
    walk = pd.DataFrame({"day": START + ROWS, "level": np.cumsum(Y)})
    result = auto.train(walk, "level", refit=False, verbose=0)
    assert (result.split, result.split_column) == ("time", "day")
    assert np.flatnonzero(masks[0]).tolist() == ROWS[384:480].tolist()
    assert result.scores["r2"] < 0.1 and "no better" in " ".join(result.notes)


@pytest.mark.filterwarnings("ignore:.*training had")
@pytest.mark.parametrize("asked", ["time", "farm"])
def test_evaluate_gives_held_out_rows_the_same_intervals(asked):
    farm = ROWS // 15
    table = pd.DataFrame({"farm": [f"f{n}" for n in farm], "x": X, "y": X + 3 * Y[farm]})
    result = auto.train(table, "y", split=asked, ignore="farm", **QUICK)
    held = table.iloc[result.held_x.lines - 1]
    low, high = auto.evaluate(result.model, held).intervals["mae"]
    assert (low, high) == pytest.approx(result.intervals["mae"])
    errors = np.abs(result.model.predict(held)[:, 0] - held["y"])
    assert high - low > 2 * 4 * errors.sem()  # Twice what independent rows would give.
