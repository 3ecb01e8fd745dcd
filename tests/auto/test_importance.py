import numpy as np
import pytest

import xpnet
from xpnet import auto, layers
from xpnet.auto import importance
from xpnet.data import TableEncoder, read_table


@pytest.mark.parametrize("width", [4, 300])
def test_a_linear_model_loses_twice_each_columns_share_of_the_variance(width, monkeypatch):
    x, kernel = np.random.default_rng(0).normal(size=(1000, width)), np.zeros((width, 1))
    kernel[[3, 1], 0] = 2, 1
    table = read_table({f"c{n}": column for n, column in enumerate(x.T)})
    model = xpnet.Sequential([xpnet.Input((width,)), layers.Dense(1, use_bias=False)])
    model.preprocessing = TableEncoder.fit(table)
    model.set_weights([kernel])
    predict, rows = importance.predict_preprocessed, []
    monkeypatch.setattr(importance, "_WORK", 0)
    monkeypatch.setattr(
        importance, "predict_preprocessed", lambda *a: rows.append(len(a[2])) or predict(*a)
    )
    lost = importance.column_importance(model, table, x @ kernel, 20_000)
    assert list(lost)[:2] == ["c3", "c1"] and sum(rows) <= 22_000
    assert list(lost.values()) == pytest.approx([1.6, 0.4] + [0] * (width - 2), rel=0.15)


def test_categories_and_dates_count_as_one_column_each():
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + rng.integers(700, size=800)
    town, noise = rng.choice(list("abcdef"), 800), rng.normal(size=800)
    busy = np.is_busday(days) & (town < "e")
    table = {"noise": noise, "day": days, "town": town, "secret": busy, "busy": busy}
    lost = auto.train(table, "busy", ignore="secret", refit=False, verbose=0).importance
    assert len(lost) == 3 and min(lost["day"], lost["town"]) > 0.5 > 0.05 > abs(lost["noise"])
