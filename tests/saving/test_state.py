import json

import pytest

import xpnet
from saved_models import LABELS, X, assert_trains_alike, classifier, train
from xpnet import layers, optimizers
from xpnet.errors import ModelFileError


def averaging():
    schedule = xpnet.schedules.ExponentialDecay(0.1, 2, 0.8)
    return classifier(optimizers.Adam(schedule, use_ema=True, gradient_accumulation_steps=2))


def test_state_carries_training_over_to_another_model():
    model, other = averaging(), averaging()
    train(model)
    model.layers[0].trainable, model.layers[2].rate, model.optimizer.beta_1 = False, 0.5, 0.6
    model.train_on_batch(X, LABELS)
    arrays, values = model.get_state()
    other.set_state((arrays, json.loads(json.dumps(values))))
    assert_trains_alike(other, model)


def test_a_state_can_be_gone_back_to_again_and_again(backend):
    model = classifier(jit=backend.jit)
    for _ in range(2):  # Before the optimizer has any state, and after.
        state, expected = model.get_state(), train(model)
        for _ in range(2):
            model.set_state(state)
            assert train(model) == expected


def test_the_state_of_another_architecture_is_refused():
    other = xpnet.Sequential([xpnet.Input((4,)), layers.Dense(3)])
    with pytest.raises(ModelFileError, match="other layers"):
        other.set_state(classifier().get_state())


def test_an_outline_shows_settings_but_not_names_or_training():
    def make(slope=0.1, rate=0.01, loss="crossentropy", units=3):
        stack = [layers.Activation(lambda x: slope * x), layers.Dense(units)]
        model = xpnet.Sequential([xpnet.Input((4,)), *stack])
        model.compile(optimizers.SGD(rate), loss, jit=False)
        return model

    train(model := make())
    assert model.outline() == make().outline()
    for change, line in [
        ({"slope": 0.2}, "layer 1 (Activation) activation"),
        ({"units": 4}, "layer 2 (Dense) units"),
        ({"rate": 0.1}, "the optimizer's learning_rate"),
        ({"loss": "focal"}, "loss"),
    ]:
        assert make(**change).outline()[line] != model.outline()[line]
