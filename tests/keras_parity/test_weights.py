"""Every shared initializer, regularizer and constraint against Keras's."""

import contextlib

import numpy as np
import pytest

import xpnet
from keras_parity.cases import Roughly, Table, compare, numpy
from keras_parity.names import keras, subclasses
from xpnet._base.arguments import snake_case

INITIALIZERS = Table(
    subclasses(keras.initializers.Initializer),
    {"Constant Identity Ones Zeros Glorot* He* Lecun* Orthogonal Random* Trunc* Variance*": {}},
    {
        "*": {
            "distribution": ["untruncated_normal", "uniform"],
            "gain": [3.0],
            "maxval": [0.5],
            "mean": [1.0],
            "minval": [-0.5],
            "mode": ["fan_out", "fan_avg"],
            "scale": [3.0],
            "seed": [1],
            "stddev": [2.0],
            "value": [0.7],
        }
    },
)
REGULARIZERS = Table(
    subclasses(keras.regularizers.Regularizer),
    {"L1 L2 L1L2 OrthogonalRegularizer": {}},
    {"*": {"l1": [0.3], "l2": [0.2], "factor": [0.3], "mode": ["columns"]}},
)
CONSTRAINTS = Table(
    subclasses(keras.constraints.Constraint),
    {"MaxNorm MinMaxNorm NonNeg UnitNorm": {}},
    {"*": {"axis": [1, [0, 1]], "max_value": [1.5], "min_value": [0.9], "rate": [0.5]}},
)
TABLES = {"initializers": INITIALIZERS, "regularizers": REGULARIZERS, "constraints": CONSTRAINTS}

SHAPES = {1: (30_000,), 2: (100, 300), 4: (5, 4, 60, 25)}
SHARES = [0.005, 0.1, 0.3, 0.5, 0.7, 0.9, 0.995]
WEIGHT = (np.random.default_rng(0).normal(size=(3, 4, 5)) * [0.1, 0.3, 1, 2, 3]).astype("float32")


def distributions(case, library):
    """Describe the draws for a bias, a Dense kernel and a convolution's, by their quantiles."""
    initializer, seen = case.make(library), {}
    axes = {"Identity": [2], "Orthogonal": [2, 4]}.get(case.shared.name, SHAPES)
    for shape in map(SHAPES.get, axes):
        values = numpy(initializer(shape))
        seen[shape] = {
            "type": (values.shape, values.dtype),
            "quantiles": Roughly(np.quantile(values, SHARES), 0.15 * values.std() + 1e-6),
            "spread": Roughly(values.std(), 0.025 * values.std() + 1e-6),
        }
    if "seed" in case.changed:
        seen["repeats"] = np.array_equal(values, numpy(case.make(library)(shape)))
    return seen


def applied(case, library):
    weight = WEIGHT[0] if case.shared.matches("OrthogonalRegularizer") else WEIGHT
    weight = weight if library is xpnet else keras.ops.convert_to_tensor(weight)
    return numpy(case.make(library)(weight)).astype("float32")


def test_every_class_and_argument_has_a_case():
    assert not (gaps := [gap for table in TABLES.values() for gap in table.gaps]), (
        f"These need a case: {gaps}"
    )


@INITIALIZERS.each
def test_an_initializer(case):
    compare(case, distributions)


@pytest.mark.parametrize("case", REGULARIZERS.cases + CONSTRAINTS.cases, ids=str)
def test_a_regularizer_or_a_constraint(case):
    compare(case, applied)


@pytest.mark.parametrize("module", TABLES)
def test_a_name_in_text_gives_the_same_class(module):
    known = {}
    for shared in {case.shared for case in TABLES[module].cases if case.shared.name != "L1L2"}:
        for name in (shared.name, shared.name.lower(), snake_case(shared.name)):
            with contextlib.suppress(ValueError):  # Keras has no such spelling.
                if type(getattr(keras, module).get(name)) is shared.theirs:
                    known[name] = shared.ours
    assert known
    assert {name: type(getattr(xpnet, module).get(name)) for name in known} == known
