import numpy as np
import pytest

import xpnet
from nets import assert_same_weights, compiled
from numerics import sample
from xpnet import layers
from xpnet.errors import DataError, ShapeError, TraceError


class Gain(xpnet.Layer):
    """Multiplies by a weight and by a plain attribute, and counts its training steps."""

    factor = 1.0

    def build(self, input_shape):
        self.shape_seen = input_shape
        self.gain = self.add_weight(shape=input_shape[-1:], initializer="ones")
        self.steps = self.add_weight(initializer="zeros", trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps.assign(self.steps.value + 1)
        return x * self.gain.value * self.factor


class Block(xpnet.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.parts = [layers.Dense(3, name="inner"), {"gain": Gain()}]

    def call(self, x):
        return x + self.parts[1]["gain"](self.parts[0](x))


def test_a_users_layer_trains_and_keeps_state(backend):
    layer, x = Gain(), sample((64, 2))
    model = compiled(backend, [xpnet.Input((2,)), layer], "mse", xpnet.optimizers.SGD(0.5))
    model.fit(x, x * [3, -2], epochs=10, verbose=0)
    model.evaluate(x, x)
    np.testing.assert_allclose(layer.gain.numpy(), [3, -2], atol=1e-3)
    assert (layer.steps.numpy(), layer.shape_seen) == (20, (None, 2))


def test_assigning_an_attribute_reaches_compiled_code(backend):
    layer = Gain()
    model = compiled(backend, [xpnet.Input((1,)), layer], "mse")
    assert model.predict([[2]]).item() == 2
    layer.factor = 5.0
    assert model.predict([[2]]).item() == 10


def test_inner_layers_are_found_and_inherit_training(backend):
    block = Block()
    block(backend.float32(sample((2, 3))), training=True)
    assert [w.shape for w in block.weights] == [(3, 3), (3,), (3,), ()]
    assert (len(block.trainable_weights), block.count_params()) == (3, 16)
    assert block.get_weights()[-1] == 1
    assert {weight.backend for weight in block.weights} == {backend.backend}


def test_freezing_reaches_inner_layers_and_one_can_be_thawed():
    block = Block()
    block(sample((2, 3)))
    block.trainable = False
    assert (block.trainable_weights, block.non_trainable_weights) == ([], block.weights)
    block.parts[0].trainable = True
    assert block.trainable_weights == block.parts[0].weights


def test_an_eager_call_sees_real_values_and_returns_the_callers_kind(backend):
    seen = []

    class Spy(xpnet.Layer):
        def __init__(self):  # Forgets to call Layer's.
            self.seen = seen

        def call(self, x):
            self.seen.append(x)
            return x

    model = xpnet.Sequential([xpnet.Input((2,)), Spy()])
    assert isinstance(model([[1, 2]]), np.ndarray)
    assert backend.to_numpy(seen[-1]).tolist() == [[1, 2]]
    assert backend.backend.owns(seen[-1])
    assert backend.backend.owns(model(backend.float32([[1, 2]])))


def test_errors_name_the_path_of_the_layer():
    inner = xpnet.Sequential([Block(name="block")], name="encoder")
    with pytest.raises(ShapeError, match=r"Block 'encoder/block', given shape \(None, 5\)"):
        xpnet.Sequential([xpnet.Input((5,)), inner])


def test_a_users_own_error_keeps_its_type_and_gains_a_note():
    with pytest.raises(ZeroDivisionError) as caught:
        layers.Activation(lambda x: 1 / 0, name="odd")(sample((2, 2)))
    assert caught.value.__notes__ == ["Raised in Activation 'odd', given shape (None, 2)."]


def test_branching_on_values_says_what_to_write():
    with pytest.raises(TraceError, match=r"'odd'.*xp\.where"):
        layers.Activation(lambda x: x if x[0, 0] > 0 else -x, name="odd")(xpnet.Input((2,)))


def test_a_failed_build_leaves_no_weights():
    layer = layers.Dense(2, bias_initializer=lambda shape: np.zeros(5))
    with pytest.raises(ShapeError, match="initializer of 'bias'"):
        layer(sample((1, 3)))
    assert (layer.built, layer.weights) == (False, [])


def test_get_weights_gives_copies(backend):
    layer = layers.Dense(2, kernel_initializer="ones")
    layer.build((None, 1))
    snapshot = layer.get_weights()
    layer.set_weights([[[2, 2]], [0, 0]])
    layer.get_weights()[0][:] = 7
    assert (snapshot[0].tolist(), layer.kernel.numpy().tolist()) == ([[1, 1]], [[2, 2]])


@pytest.mark.parametrize(
    ("rest", "error"), [([], ShapeError), ([[0, 0, 0]], ShapeError), ([[0, 1e39]], DataError)]
)
def test_set_weights_changes_all_or_nothing(backend, rest, error):
    layer = layers.Dense(2)
    layer.build((None, 1))
    before = layer.get_weights()
    with pytest.raises(error):
        layer.set_weights([np.ones((1, 2)), *rest])
    assert_same_weights(before, layer.get_weights())


class Applies(xpnet.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x):
        return self.function(x)


def test_a_layer_that_training_would_miss_is_refused(backend):
    hidden = layers.Dense(2, kernel_initializer="ones", name="hidden")
    for function in (lambda x: layers.Dense(2)(x), lambda x: hidden(x)):
        with pytest.raises(TraceError, match="would never be trained"):
            xpnet.Sequential([xpnet.Input((3,)), Applies(function)])
        with pytest.raises(TraceError, match="would never be trained"):
            xpnet.Sequential([Applies(function)])(np.ones((1, 3)))
    hidden.trainable = False
    harmless = Applies(lambda x: layers.Flatten()(hidden(x)))
    assert xpnet.Sequential([harmless]).predict([[1, 2, 3]]).tolist() == [[6, 6]]


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_a_users_layer_returns_float32(dtype):
    layer = Applies(lambda x: x * np.array([0.5]))
    for y in (layer(np.array([[3]], dtype)), xpnet.Sequential([layer]).predict([[3]])):
        assert (y.tolist(), y.dtype) == ([[1.5]], np.float32)


def test_an_unknown_argument_names_the_layer_and_the_nearest_argument():
    with pytest.raises(TypeError, match=r"Dense has no argument 'activaton'.*mean 'activation'"):
        layers.Dense(3, activaton="relu")


def test_a_layer_is_no_input():
    with pytest.raises(TypeError, match="Call each layer on the one before"):
        layers.Dense(3)(layers.Dense(4))


def test_a_frozen_layer_freezes_those_that_it_builds():
    class Wrapper(xpnet.Layer):
        def build(self, input_shape):
            self.inner = layers.Dense(2)

        def call(self, x):
            return self.inner(x)

    layer = Wrapper(trainable=False)
    layer(np.ones((1, 3)))
    assert (len(layer.weights), layer.trainable_weights) == (2, [])


def test_common_keras_arguments_are_refused_with_what_to_write():
    with pytest.raises(TypeError, match="Permute"):
        layers.Conv2D(1, 1, data_format="channels_first")
    with pytest.raises(TypeError, match="Leave it out"):
        layers.Embedding(3, 2, dtype="float16")
