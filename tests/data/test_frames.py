import numpy as np
import pandas as pd
import polars as pl
import pytest

import xpnet
from nets import echo
from xpnet.errors import DataError
from xpnet.optimizers import SGD

TRAINING = {"age": [1, 2], "dose": [3.0, 4.0]}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def frame(request):
    return request.param


def test_columns_are_matched_by_name(backend, frame):
    model = echo(backend, 2, loss="mse", optimizer=SGD(0.0))
    other = frame({"dose": [7.0], "ward": ["east"], "age": [5]})
    history = model.fit(frame(TRAINING), np.zeros((2, 2)), validation_data=(other, [[5, 7]]))
    assert history.history["val_loss"] == [0]
    assert model.predict(other).tolist() == [[5, 7]]
    assert model.evaluate(other, [[5, 7]])["loss"] == 0
    assert model.fit(other, [[5, 7]]).history["loss"] == [0]
    assert model.predict([[5, 6]]).tolist() == [[5, 6]]


def test_missing_columns_are_named(frame):
    model, other = xpnet.Sequential([xpnet.layers.Dense(1)]), frame({"age": [1], "doze": [3]})
    model.compile("sgd", "mse", jit=False)
    with pytest.raises(DataError, match="validation x lacks the column 'dose'"):
        model.fit(frame(TRAINING), [0, 1], validation_data=(other, [0]))
    model.fit(frame(TRAINING), [0, 1], verbose=0)
    for call in (model.predict, lambda x: model.evaluate(x, [0]), lambda x: model.fit(x, [0])):
        with pytest.raises(DataError, match=r"lacks the column 'dose'.*Did you mean 'doze'"):
            call(other)
    with pytest.raises(DataError, match="columns 'age', 'dose'"):
        model.predict(frame({"a": [1], "b": [2]}))
    with pytest.raises(DataError, match="two columns named 'age'"):
        model.predict(pd.DataFrame([[1, 2, 3]], columns=["age", "dose", "age"]))


def test_a_word_among_numbers_is_found(backend):
    with pytest.raises(DataError, match=r"'high' at row 1, column 1.*TableEncoder"):
        echo(backend, 2).predict(pd.DataFrame({"age": [None, 2], "dose": [3, "high"]}))


def test_gaps_and_tables_point_to_the_encoder():
    model = xpnet.Sequential([xpnet.layers.Dense(1)])
    with pytest.raises(DataError, match=r"nan at row 0, column 1.*\['age', 'dose'\].*TableEncoder"):
        model.predict(pd.DataFrame({"age": [1], "dose": [np.nan]}))
    with pytest.raises(DataError, match=r"x is a Table.*TableEncoder"):
        model.predict(xpnet.data.read_table(TRAINING))


def test_columns_take_the_order_that_a_normalization_was_adapted_to(frame):
    normalization = xpnet.layers.Normalization()
    normalization.adapt(frame(TRAINING))
    model = xpnet.Sequential([xpnet.Input((2,)), normalization])
    swapped = frame({"dose": [3], "age": [2]})
    assert model.predict(swapped).tolist() == [[1, -1]]
    model.add(xpnet.layers.Dense(1, kernel_initializer=lambda shape: [[1], [0]]))
    model.compile(SGD(0.0), "mse", jit=False)
    model.fit(swapped, [0], verbose=0)
    assert model.predict(swapped).tolist() == [[1]]


@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_times_in_a_polars_frame_are_refused_by_their_place(unit):
    frame = pl.DataFrame({"size": [1.0], "when": np.array(["2024-03-25"], f"M8[{unit}]")})
    with pytest.raises(DataError, match=r"only numbers.* row 0, column 1"):
        xpnet.Sequential([xpnet.Input((2,)), xpnet.layers.Dense(1)]).predict(frame)
