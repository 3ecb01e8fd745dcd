import numpy as np
import pytest

import xpnet
from xpnet import constraints, initializers, optimizers, regularizers, schedules


class Ramp(initializers.Initializer):
    def __init__(self, top):
        self.top = top

    def __call__(self, shape, dtype):
        return np.linspace(0, self.top, shape[0], dtype=dtype)


@pytest.mark.parametrize(
    ("module", "thing", "argument"),
    [
        (initializers, initializers.HeNormal(seed=3), (4, 3)),
        (initializers, initializers.Constant([1, 2]), (3, 2)),
        (regularizers, regularizers.L2(0.5), np.ones(3)),
        (constraints, constraints.MinMaxNorm(0.1, 0.2, axis=[0, 1]), np.ones((2, 2))),
        (schedules, schedules.StepDecay(0.1, 3, 0.5), 7),
    ],
)
def test_a_description_gives_an_equal_object(module, thing, argument):
    twin = module.deserialize(module.serialize(thing))
    assert twin is not thing
    np.testing.assert_array_equal(twin(argument), thing(argument))


def test_a_layers_config_may_hold_descriptions_of_its_own_classes():
    ramp = Ramp(1)
    ramp.top = 4
    described = initializers.serialize(ramp)
    assert described == {"class_name": "Ramp", "config": {"top": 4}}
    layer = xpnet.layers.Dense(3, bias_initializer=described)
    layer.build((None, 1))
    assert layer.bias.numpy().tolist() == [0, 2, 4]


def test_functions_and_none_pass_through():
    for module in (initializers, regularizers, constraints):
        for thing in (None, np.abs):
            assert module.deserialize(module.serialize(thing)) is thing


def test_only_a_class_of_the_right_kind_is_made():
    with pytest.raises(ValueError, match="no Regularizer called 'Ramp'"):
        regularizers.get({"class_name": "Ramp", "config": {"top": 1}})
    made = regularizers.deserialize({"class_name": "Mine"}, {"Mine": regularizers.L1})
    assert type(made) is regularizers.L1


def test_an_optimizers_config_has_its_present_settings():
    optimizer = optimizers.AdamW(0.1, 0.2, clipnorm=3, name="critic")
    optimizer.learning_rate, optimizer.beta_1, optimizer.use_ema = 0.5, 0.25, True
    twin = optimizers.get(optimizers.serialize(optimizer))
    settings = twin.learning_rate, twin.weight_decay, twin.beta_1, twin.clipnorm, twin.use_ema
    assert (type(twin), twin.name, settings) == (
        type(optimizer),
        "critic",
        (0.5, 0.2, 0.25, 3, True),
    )


def test_an_activation_goes_by_its_name():
    activations = xpnet.activations
    assert activations.serialize(activations.gelu) == "gelu"
    assert activations.deserialize("gelu") is activations.gelu
    assert activations.deserialize("mine", {"mine": np.abs}) is activations.serialize(np.abs)


def test_a_layer_is_made_again():
    twin = xpnet.layers.deserialize(xpnet.layers.serialize(xpnet.layers.Dense(3, "relu")))
    assert (twin.units, twin.activation) == (3, xpnet.activations.relu)
