import numpy as np
import pytest

import xpnet
from xpnet import initializers, layers
from xpnet._base.arguments import snake_case


@pytest.mark.parametrize(
    ("shape", "fan_in", "fan_out"), [((300, 100), 300, 100), ((3, 5, 20, 70), 300, 1050)]
)
@pytest.mark.parametrize(
    "name", [f"{a}_{b}" for a in ("glorot", "he", "lecun") for b in ("uniform", "normal")]
)
def test_spread_follows_the_papers(name, shape, fan_in, fan_out):
    values = initializers.get(name)(shape)
    std = np.sqrt({"g": 2 / (fan_in + fan_out), "h": 2 / fan_in, "l": 1 / fan_in}[name[0]])
    limit = np.sqrt(3) if name.endswith("uniform") else 2 / 0.8796
    assert (values.shape, values.dtype) == (shape, np.float32)
    assert values.mean() == pytest.approx(0, abs=0.03 * std)
    assert values.std() == pytest.approx(std, rel=0.02)
    assert 0.99 * limit < np.abs(values).max() / std <= limit * 1.0001


def test_one_initializer_gives_each_layer_other_values_unless_it_is_seeded():
    free, seeded = initializers.HeNormal(), initializers.HeNormal(seed=3)
    assert (free((4, 4)) != free((4, 4))).all()
    assert (seeded((4, 4)) == seeded((4, 4))).all()


def test_a_seed_gives_the_same_weights_on_every_backend(backend):
    def kernel(where):
        xpnet.seed(5)
        return xpnet.Sequential([layers.Dense(3, input_dim=4)], backend=where).get_weights()[0]

    np.testing.assert_array_equal(kernel(backend.backend), kernel("numpy"))


def test_fixed_spreads():
    normal = initializers.RandomNormal(3, 0.5, seed=0)((200, 200))
    assert (normal.mean(), normal.std()) == pytest.approx((3, 0.5), rel=0.02)
    uniform = initializers.get("random_uniform")((200, 200))
    assert (uniform.min(), uniform.max()) == pytest.approx((-0.05, 0.05), rel=0.01)
    with pytest.raises(ValueError, match="maxval"):
        initializers.RandomUniform(1, 0)


@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (3, 3, 2, 5)])
def test_orthogonal_has_equal_singular_values(shape):
    matrix = initializers.Orthogonal(2)(shape).reshape(-1, shape[-1])
    np.testing.assert_allclose(np.linalg.svdvals(matrix), 2, rtol=1e-5)


def test_truncated_normal_and_constant():
    values = initializers.TruncatedNormal(3, 0.5)((200, 200))
    assert (values.min(), values.max(), values.std()) == pytest.approx((2, 4, 0.4398), rel=0.02)
    assert initializers.Constant([1, 2])((2, 2)).tolist() == [[1, 2], [1, 2]]
    with pytest.raises(ValueError, match="cannot fill"):
        initializers.Constant([1, 2])((3,))


@pytest.mark.parametrize(("mode", "fan"), [("fan_in", 300), ("fan_out", 1050), ("fan_avg", 675)])
def test_variance_scaling(mode, fan):
    values = initializers.VarianceScaling(3, mode, "untruncated_normal", 0)((3, 5, 20, 70))
    assert values.var() == pytest.approx(3 / fan, rel=0.04)
    assert values.max() > 3 * values.std()


def test_each_class_has_a_lower_case_spelling():
    for name in set(initializers.__all__) - {"get", "serialize", "deserialize", "Initializer"}:
        assert getattr(initializers, snake_case(name)) is type(initializers.get(name))


def test_weights_cannot_start_from_nan():
    with pytest.raises(ValueError, match="initializer of 'kernel' gave NaN"):
        layers.Dense(2, kernel_initializer=lambda shape: np.full(shape, np.nan))([[1]])
