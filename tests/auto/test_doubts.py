import numpy as np

from xpnet.auto import doubts, repeats
from xpnet.data import read_table

RNG = np.random.default_rng(0)
NOISE, VALUE = RNG.normal(size=(2, 300))


def test_flattering_scores_are_explained():
    def told(scores, baseline):
        return " ".join(doubts.of_scores(scores, baseline, 400, "rows"))

    assert "it is 0.550" in told({"accuracy": 0.99, "balanced_accuracy": 0.55}, {"accuracy": 0.98})
    assert "no better" in told({"r2": -3.0}, {"r2": -9.0})
    assert not told({"r2": 0.4}, {"r2": 0.0})
    assert "none held out: 'b'." in doubts.of_classes("abc", np.array([0, 2]))[0]


def test_a_code_for_unknown_among_targets_is_named():
    y = np.r_[VALUE[:-1], -9999]
    (note,) = doubts.of_outliers(read_table({"y": y}), y[:, None], ["y"])
    assert "row 300, column 'y' holds -9999" in note
    assert not doubts.of_outliers(read_table({"y": y}), np.exp(VALUE)[:, None], ["y"])


def test_only_repeats_that_chance_does_not_explain_are_copies():
    own, x = np.arange(300), np.tile(np.c_[NOISE, VALUE, NOISE * np.nan, VALUE**2][:150], (2, 1))
    assert repeats.originals(x, own % 2).tolist() == (own % 150).tolist()
    assert repeats.originals(x, VALUE[:, None]).tolist() == own.tolist()
    flags = (np.random.default_rng(0).random((300, 6)) < 0.5) * 1.0
    assert repeats.originals(flags, flags[:, 0]).tolist() == own.tolist()
