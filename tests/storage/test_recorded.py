import dataclasses
import inspect

import numpy as np
import pytest

import xpnet
from saved_models import X, reloaded
from xpnet.errors import SaveError
from xpnet.storage import Recorded


def carried(value, folder, *custom):
    model = xpnet.Sequential([xpnet.Input((1,))])
    model.extra = value
    return reloaded(model, folder, *custom).extra


@dataclasses.dataclass(frozen=True)
class Holder(Recorded):
    content: object


@pytest.mark.parametrize(
    "value",
    [
        [None, True, -(2**70), 0.1, -0.0, float("nan"), "\udc80", (), {"tuple": [1]}, {(1, 2): 3}],
        np.float16(0.1),
        np.dtype("uint8"),
        np.array(["2020-01-02", "NaT"], "datetime64[D]"),
        np.array([["a", None], [1.5, "b"]], object),
        np.array(["a", "bc"], "T"),
        np.zeros((0, 2), bool),
        xpnet.initializers.HeNormal,
    ],
    ids=lambda value: type(value).__name__,
)
def test_arguments_come_back_as_they_were(value, tmp_path):
    assert repr(carried(Holder(value), tmp_path, Holder).content) == repr(value)


def test_a_value_that_holds_itself_is_refused(tmp_path):
    class Ring:
        pass

    ring = Ring()
    ring.next = ring
    with pytest.raises(SaveError, match="holds itself"):
        carried(ring, tmp_path)


def test_changing_an_argument_afterwards_does_not_reach_the_file(tmp_path):
    scale, offset = np.ones(4), [0.0] * 4
    model = xpnet.Sequential([xpnet.Input((4,)), xpnet.layers.Rescaling(scale, offset)])
    scale[0] = offset[0] = 9.0
    np.testing.assert_array_equal(reloaded(model, tmp_path)(X), X)


class Settings:
    gain = 1.0


class Configured(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.settings, self.terms = Settings(), [1.0]

    def call(self, x):
        return x * self.settings.gain + sum(self.terms)


def test_changes_inside_attributes_are_saved(tmp_path):
    layer = Configured()
    layer.settings.gain = 2.0
    layer.terms.append(3.0)
    model = xpnet.Sequential([xpnet.Input((4,)), layer])
    np.testing.assert_allclose(reloaded(model, tmp_path, Configured, Settings)(X), 2 * X + 4)


def test_help_shows_the_constructor():
    assert list(inspect.signature(xpnet.layers.Dense).parameters)[:2] == ["units", "activation"]
