"""What the modules of classes have beside them, and that none of their names goes untested."""

import operator

import pytest

import xpnet
from keras_parity import test_callbacks, test_layers, test_optimizers, test_weights
from keras_parity.names import SHARED, keras

TABLES = {
    "callbacks": test_callbacks.CALLBACKS,
    "layers": test_layers.TABLE,
    "optimizers": test_optimizers.OPTIMIZERS,
    "optimizers.schedules": test_optimizers.SCHEDULES,
    **test_weights.TABLES,
}
# The cases of their subclasses exercise these.
BASES = "Callback Constraint Initializer Layer LearningRateSchedule Optimizer Regularizer Wrapper"
LOOKUPS = [module for module in TABLES if module != "callbacks"]


@pytest.mark.parametrize("module", TABLES)
def test_every_shared_name_has_a_case(module):
    apart = f"{BASES} {test_callbacks.ELSEWHERE} Input InputLayer get serialize deserialize"
    apart = " ".join([apart, test_layers.NEED_TENSORFLOW, *test_layers.FUNCTIONS])
    inside = {each for each in SHARED if f"{module}.{each.name}" in each.paths}
    untested = inside - {case.shared for case in TABLES[module].cases}
    assert [str(each) for each in untested if not each.matches(apart)] == []


@pytest.mark.parametrize("module", LOOKUPS)
def test_serialize_names_the_same_class_and_deserialize_makes_it(module):
    ours, theirs = map(operator.attrgetter(module), (xpnet, keras))
    for case in TABLES[module].cases:
        if not case.changed and not case.shared.matches("Lambda"):
            written = ours.serialize(case.make(xpnet))
            assert written["class_name"] == theirs.serialize(case.make(keras))["class_name"]
            assert type(ours.deserialize(written)) is case.shared.ours


def test_an_optimizer_by_name():
    for shared in {case.shared for case in TABLES["optimizers"].cases}:
        for name in (shared.name, shared.name.lower()):
            assert isinstance(keras.optimizers.get(name), shared.theirs)
            assert type(xpnet.optimizers.get(name)) is shared.ours
