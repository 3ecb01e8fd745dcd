"""The ways in which Keras lets a layer be built and called."""

import numpy as np
import pytest

import xpnet
from xpnet import layers


class Mix(xpnet.Layer):
    def build(self, query_shape, value_shape, key_shape=None):
        self.given = query_shape, value_shape, key_shape
        self.kernel = self.add_weight((query_shape[-1], value_shape[-1]))

    def call(self, query, value, key=None, gain=1.0):
        return gain * (query @ self.kernel.value) + value


class Shift(xpnet.Layer):
    def build(self):
        self.offset = self.add_weight((1,), "normal")

    def call(self, x):
        return x + self.offset


@pytest.mark.parametrize("by_name", [False, True])
def test_build_gets_the_shapes_that_it_names_also_when_loaded(tmp_path, by_name):
    a, b, mix = xpnet.Input((2,)), xpnet.Input((3,)), Mix()
    mixed = mix(value=b, gain=2.0, query=a) if by_name else mix(a, b, None, 2.0)
    assert mix.given == ((None, 2), (None, 3), None)
    model = xpnet.Model([a, b], shifted := (shift := Shift())(mixed))
    assert shifted.shape == (None, 3)
    model.save(tmp_path / "m.xpnet")
    loaded = xpnet.load(tmp_path / "m.xpnet", custom_objects=[Mix, Shift])
    expected = 2 * mix.kernel.numpy().sum(0) + 1 + shift.offset.numpy()
    found = loaded.predict([np.ones((1, 2)), np.ones((1, 3))])
    np.testing.assert_allclose(found[0], expected, rtol=1e-5)


def test_an_input_or_a_shape_that_is_missing_is_named():
    with pytest.raises(TypeError, match="as query="):
        Mix()(value=np.ones((1, 3)))
    with pytest.raises(TypeError, match="asks for value_shape"):
        Mix()(np.ones((1, 3)))


def test_a_model_takes_its_input_by_name():
    model = xpnet.Sequential([layers.Rescaling(2)])
    assert model(inputs=np.ones((1, 1))).item() == 2


def test_output_shapes_are_found_without_building_or_drawing():
    conv = layers.Conv2D(5, 3, strides=2)
    outer = layers.SpectralNormalization(conv)
    assert outer.compute_output_shape((7, 9, None, 2)) == (7, 4, None, 5)
    assert layers.Dot(1).compute_output_shape([(None, 3), (None, 3)]) == (None, 1)
    assert (conv.built, outer.weights) == (False, [])
    conv.build((None, 9, 9, 2))
    xpnet.seed(0)
    (twin := layers.Conv2D(5, 3)).build((None, 9, 9, 2))
    np.testing.assert_array_equal(conv.kernel.numpy(), twin.kernel.numpy())
    assert conv.compute_output_shape((None, 3, 3, 2)) == (None, 1, 1, 5)
    assert xpnet.Sequential([conv]).compute_output_shape((None, 5, 5, 2)) == (None, 2, 2, 5)


def test_the_batch_size_of_an_input_stays_free():
    assert xpnet.Input((3,), 8).shape == xpnet.Input(batch_shape=(8, 3)).shape == (None, 3)
    with pytest.raises(ValueError, match="in place of shape"):
        xpnet.Input((3,), batch_shape=(8, 3))


def test_variables_include_state_that_is_no_weight():
    layer = layers.BatchNormalization(moving_variance_initializer=xpnet.initializers.Constant(4))
    layer.build((None, 1))
    assert layer.variables == [*layer.weights, layer.mass]
    assert layer.non_trainable_variables == [layer.moving_mean, layer.moving_variance, layer.mass]
    assert layer.moving_variance.numpy() == 4


def test_a_lambda_is_told_of_training_if_it_asks():
    layer = layers.Lambda(lambda x, training: x + training, output_shape=(1,))
    assert [layer(np.ones((1, 1)), training=t).item() for t in (False, True)] == [1, 2]


def test_einsum_dense_counts_every_summed_axis_as_an_input():
    layer = layers.EinsumDense("abc,dbec->ade", (4, 5), kernel_initializer="lecun_normal")
    layer.build((None, 30, 20))
    assert layer.kernel.shape == (4, 30, 5, 20)
    assert layer.kernel.numpy().var() == pytest.approx(1 / 600, rel=0.05)


def test_a_shape_may_be_a_list_and_a_config_has_a_size_for_each_axis():
    conv = layers.Conv2D(2, 5)
    conv.build([None, 9, 9, 3])
    assert conv.kernel.shape == (5, 5, 3, 2)
    assert layers.Conv2D.from_config(conv.get_config()).get_config()["kernel_size"] == (5, 5)
    assert conv.get_config()["kernel_size"] == (5, 5)


def test_a_config_follows_assignments():
    layer = layers.Dense(1, kernel_initializer="ones")
    layer.activation = "relu"
    assert layer.get_config()["kernel_initializer"] == "ones"
    assert layers.Dense.from_config(layer.get_config())(-np.ones((1, 2))).tolist() == [[0]]
