"""Every shared optimizer and schedule against Keras's, over a few steps."""

import numpy as np
import pytest

import xpnet
from keras_parity.cases import Also, Per, Table, compare, numpy
from keras_parity.names import keras, subclasses

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # Inside Keras.

DECAY = Per(lambda k: k.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5))

OPTIMIZERS = Table(
    subclasses(keras.optimizers.Optimizer),
    {
        "Adadelta Adagrad Adamax Lion Nadam RMSprop SGD": {"learning_rate": 0.1},
        "Adam AdamW": {"learning_rate": 0.1, "epsilon": 1e-12},  # Its place differs.
    },
    {
        "*": {
            "amsgrad": [Also(amsgrad=True, beta_2=0.5)],
            "beta_1": [0.5],
            "beta_2": [0.8],
            "centered": [True],
            "clipnorm": [1.0],
            "clipvalue": [0.5],
            "ema_momentum": [Also(use_ema=True, ema_momentum=0.5)],
            "ema_overwrite_frequency": [
                Also(use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=2)
            ],
            "epsilon": [0.1],
            "global_clipnorm": [1.0],
            "gradient_accumulation_steps": [2],
            "initial_accumulator_value": [2.0],
            "learning_rate": [DECAY],
            "momentum": [0.5, Also(momentum=0.5, learning_rate=DECAY)],
            "name": ["mine"],
            "nesterov": [Also(nesterov=True, momentum=0.5)],
            "rho": [0.5],
            "use_ema": [True],
            "weight_decay": [0.5],
        }
    },
)

SCHEDULES = Table(
    subclasses(keras.optimizers.schedules.LearningRateSchedule),
    {
        "CosineDecay": {"initial_learning_rate": 0.1, "decay_steps": 7},
        "CosineDecayRestarts": {"initial_learning_rate": 0.1, "first_decay_steps": 4},
        "PolynomialDecay": {"initial_learning_rate": 0.1, "decay_steps": 7},
        "ExponentialDecay InverseTimeDecay": {
            "initial_learning_rate": 0.1,
            "decay_steps": 4,
            "decay_rate": 0.5,
        },
        "PiecewiseConstantDecay": {"boundaries": [2, 9], "values": [0.3, 0.1, 0.2]},
    },
    {
        "*": {
            "alpha": [0.2],
            "cycle": [True],
            "end_learning_rate": [0.03],
            "m_mul": [0.5],
            "name": ["mine"],
            "power": [2.0],
            "staircase": [True],
            "t_mul": [1.0, 1.7],
            "warmup_steps": [3],
            "warmup_target": [0.5, Also(warmup_target=0.5, warmup_steps=3)],
        }
    },
)


def movements(case, library):
    """Return how far two weights have moved after each of six steps."""
    rng, optimizer = np.random.default_rng(0), case.make(library)
    first = [(0.1 * rng.normal(size=shape)).astype("float32") for shape in [(3, 2), (2,)]]
    weights, seen = [library.Variable(value.copy()) for value in first], []
    for size in (3, 1, 0.2, 2, 0.5, 1):
        steps = [(size * rng.normal(size=w.shape)).astype("float32") for w in first]
        if library is not xpnet:
            steps = map(keras.ops.convert_to_tensor, steps)
        optimizer.apply_gradients(zip(steps, weights, strict=True))
        seen.append(
            {
                "moved": np.append(*(numpy(w) - x for w, x in zip(weights, first, strict=True))),
                "iterations": int(numpy(optimizer.iterations)),
                "rate": float(numpy(optimizer.learning_rate)),
            }
        )
    return seen


def rates(case, library):
    schedule = case.make(library)
    return np.array([numpy(schedule(step)) for step in range(25)], "float32")


def test_every_optimizer_schedule_and_argument_has_a_case():
    assert not (gaps := OPTIMIZERS.gaps + SCHEDULES.gaps), f"These need a case: {gaps}"


@OPTIMIZERS.each
def test_an_optimizer(case):
    compare(case, movements)


@SCHEDULES.each
def test_a_schedule(case):
    compare(case, rates)
