import numpy as np
import pytest

import xpnet
from nets import echo
from xpnet.errors import DataError
from xpnet.optimizers import SGD


class Frame:
    """What pandas and Polars frames have in common."""

    def __init__(self, **columns):
        self.columns, self._rows = list(columns), list(zip(*columns.values(), strict=True))

    def __array__(self, dtype=None, copy=None):
        return np.array(self._rows, object)


TRAINING = Frame(age=[1, 2], dose=[3.0, 4.0])


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (Frame(dose=[3], age=[1]), r"has \['dose', 'age'\]"),
        (Frame(age=[1], size=[3]), "lacks the column 'dose'"),
    ],
)
def test_other_columns_than_in_training_are_refused(backend, frame, message):
    model = echo(backend, 2, optimizer=SGD(0.0))
    with pytest.raises(DataError, match=f"validation x {message}"):
        model.fit(TRAINING, [0, 1], validation_data=(frame, [0]))
    model.predict(frame)
    model.fit(TRAINING, [0, 1], verbose=0)
    for call in (model.predict, lambda x: model.evaluate(x, [0]), lambda x: model.fit(x, [0])):
        with pytest.raises(DataError, match=message):
            call(frame)
    assert model.predict(TRAINING).tolist() == [[1, 3], [2, 4]]
    assert model.predict([[5, 6]]).tolist() == [[5, 6]]


def test_a_word_among_numbers_is_found(backend):
    with pytest.raises(DataError, match="'high' at row 1, column 1"):
        echo(backend, 2).predict(Frame(age=[None, 2], dose=[3, "high"]))


def test_columns_must_be_in_the_order_that_a_normalization_was_adapted_to():
    normalization = xpnet.layers.Normalization()
    normalization.adapt(TRAINING)
    model = xpnet.Sequential([xpnet.Input((2,)), normalization])
    assert model.predict(TRAINING).tolist() == [[-1, -1], [1, 1]]
    with pytest.raises(DataError, match=r"has \['dose', 'age'\]"):
        model.predict(Frame(dose=[3], age=[1]))
