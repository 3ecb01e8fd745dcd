import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require
from xpnet import random
from xpnet.errors import ShapeError
from xpnet.testing import OTHER_BACKENDS

UNLIKELY = 1e-4  # The p-value below which a statistical test fails.


def draws(like):
    return [
        random.uniform((5, 33), like=like),
        random.bernoulli((3, 1, 17), 0.3, like=like),
        random.uniform((), like=like),
        random.uniform((0, 2), like=like),
        random.uniform(9, -2, 5, like=like),
        random.normal((65,), 1, np.sqrt(2), like=like),
    ]


def check_draws_match_numpy(backend):
    expected = [draws(None) for _ in range(2)]
    assert not np.array_equal(expected[0][0], expected[1][0])
    for function in (draws, backend.prepare(draws)):
        xpnet.seed(0)
        for step in expected:
            for number, actual in enumerate(function(backend.float32(0))):
                assert backend.backend.owns(actual) or np.isscalar(actual)
                # The last two involve arithmetic, which each backend rounds in its own way.
                assert_matches(backend.to_numpy(actual), step[number], slack=number > 3, scale=4)


def test_draws_are_the_same_everywhere_eager_or_traced(backend):
    check_draws_match_numpy(backend)


@pytest.mark.parametrize("backend", OTHER_BACKENDS, indirect=True)
def test_draws_are_the_same_on_other_libraries(backend):
    check_draws_match_numpy(backend)


def test_a_draw_runs_where_the_functions_variables_are(backend):
    expected = random.uniform(3)
    xpnet.seed(0)
    weight = xpnet.Variable(2, backend=backend.backend)
    noisy = backend.prepare(lambda x: random.uniform(3, like=x) * weight.value)
    assert_matches(noisy(np.float32(0)), 2 * expected)


def test_a_traced_function_draws_from_the_stream_that_is_active(backend):
    draw, results = backend.prepare(lambda: random.uniform(4)), []
    for seed in (1, 2, 1):
        with random.Stream(seed).active():
            results.append(backend.to_numpy(draw()).tolist())
            assert type(random.uniform(4, like=np.ones(1))) is np.ndarray
    assert results[0] == results[2] != results[1]


def test_the_gradient_sees_the_same_mask_as_the_value(backend):
    def masked(x):
        y = x * random.bernoulli(x.shape, like=x)
        return xpnet.array_namespace(x).sum(y), y

    gradient, y = backend.prepare(xpnet.grad(masked, has_aux=True))(backend.float32(np.ones(67)))
    assert_matches(backend.to_numpy(gradient), backend.to_numpy(y))


def test_parameters_may_be_traced(backend):
    def draw(low, high):
        return random.uniform(999, low, high), random.bernoulli(999, high - low)

    values, flags = map(backend.to_numpy, backend.prepare(draw)(backend.float32(2), 3.0))
    assert 2 <= values.min() < 2.1 < 2.9 < values.max() < 3 and flags.all()


def test_distributions():
    stats = require("scipy.stats")
    assert stats.kstest(random.uniform(200_000, -1, 3), stats.uniform(-1, 4).cdf).pvalue > UNLIKELY
    assert stats.kstest(random.normal(200_000, 2, 3), stats.norm(2, 3).cdf).pvalue > UNLIKELY
    hits = int(random.bernoulli(200_000, 0.1).sum())
    assert stats.binomtest(hits, 200_000, 0.1).pvalue > UNLIKELY
    assert not random.bernoulli(200_000, 0).any() and random.bernoulli(200_000, 1).all()


def test_neighbouring_positions_draws_and_seeds_are_independent():
    stats, stream, size = require("scipy.stats"), random.Stream(7), (2**16,)
    first, second = stream.bits(size), stream.bits(size)
    pairs = [(first, second), (first, random.Stream(8).bits(size))]
    pairs += [(first[:-gap], first[gap:]) for gap in (1, 2, 256)]
    series = np.concat([stream.bits((1,)) for _ in range(2000)])
    for a, b in [*pairs, (series[:-1], series[1:])]:
        for shift in range(0, 30, 3):
            cells = np.bincount((a >> shift & 7) * 8 + (b >> shift & 7), minlength=64)
            assert stats.chisquare(cells).pvalue > UNLIKELY


def test_uniform_never_reaches_maxval():
    assert random.uniform(1000, 2**23, 2**23 + 2).max() < 2**23 + 2


def test_threads_never_get_the_same_draw():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: random.uniform(4).tobytes(), range(400)))) == 400


def test_a_seed_fixes_draws_in_any_process_and_without_one_they_differ():
    show = "print(xpnet.random.uniform(4), xpnet.random.next_seed())"
    command = [sys.executable, "-c", f"import xpnet; {show}; xpnet.seed(2**70); {show}"]
    first, second = (subprocess.check_output(command).splitlines() for _ in range(2))
    assert first[0] != second[0] and first[1] == second[1]


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        *[(lambda n=n: xpnet.seed(n), ValueError, "non-negative") for n in (-1, 1.5, True, None)],
        (lambda: random.uniform((-1,)), ShapeError, r"\(-1,\)"),
        (lambda: random.uniform((2**16, 2**16)), ShapeError, r"2\*\*31"),
        (lambda: random.uniform(2, 1, 0), ValueError, "maxval"),
        (lambda: random.normal(2, stddev=-1), ValueError, "stddev"),
        (lambda: random.bernoulli(2, 1.5), ValueError, "p must be from 0 to 1"),
    ],
)
def test_mistakes_are_explained(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_predict_draws_from_the_active_stream():
    class Noise(xpnet.Layer):
        def call(self, x):
            return x + xpnet.random.uniform(x.shape, like=x)

    model, x = xpnet.Sequential([xpnet.Input((4,)), Noise()]), np.zeros((4, 4), np.float32)
    model.predict(x)
    for seed in (5, 6, 5):
        with xpnet.random.Stream(seed).active():
            found = model.predict(x)
        with xpnet.random.Stream(seed).active():
            np.testing.assert_array_equal(found, xpnet.random.uniform(x.shape, like=x))


N = 20_000
CONTINUOUS = {
    "truncated_normal": ((1.0, 3.0), "truncnorm", (-2, 2, 1, 3)),
    "gamma": ((0.3,), "gamma", (0.3,)),
    "gamma ": ((1.0,), "gamma", (1,)),
    "gamma  ": ((500.0,), "gamma", (500,)),
    "beta": ((0.5, 4.0), "beta", (0.5, 4)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws_follow_their_distributions(name):
    stats, (arguments, family, parameters) = require("scipy.stats"), CONTINUOUS[name]
    drawn = getattr(random, name.strip())((N,), *arguments, seed=0)
    assert drawn.dtype == np.float32
    assert stats.kstest(drawn, getattr(stats, family)(*parameters).cdf).pvalue > UNLIKELY


def test_discrete_draws_follow_their_distributions():
    stats, chances = require("scipy.stats"), np.array([0.1, 0, 0.5, 0.15, 0.25, 0])
    logits = np.where(chances > 0, np.log(chances + 1e-9) + 50, -np.inf)
    firsts = [random.shuffle(np.arange(3), seed=n)[0] for n in range(300)]
    for drawn, expected in [
        (random.randint((N,), -3, 4, seed=0) + 3, np.full(7, 1 / 7)),
        (random.categorical([logits[::-1], logits], N, seed=0)[1], chances),
        (random.binomial((N,), 6, 0.4, "int32", seed=0), stats.binom(6, 0.4).pmf(range(7))),
        (random.binomial((N, 2), [2, 9], 0.5, "int32", seed=0)[:, 0], np.array([1, 2, 1]) / 4),
        (np.array(firsts), np.full(3, 1 / 3)),
    ]:
        counts, possible = np.bincount(drawn, minlength=len(expected)), expected > 0
        assert not counts[~possible].any()
        assert stats.chisquare(counts[possible], expected[possible] * len(drawn)).pvalue > UNLIKELY


def test_dropout_shares_draws_along_the_axes_of_length_one():
    found = random.dropout(np.ones((400, 3), "float32"), 0.75, (None, 1), seed=0)
    assert {*map(tuple, found.tolist())} == {(0, 0, 0), (4, 4, 4)}
    assert found.mean() == pytest.approx(1, abs=0.3)
    assert not random.dropout([1.0], 1.0).any()


def every_kind(x, seed):
    return [
        random.normal(x.shape, x, seed=seed),
        random.truncated_normal((3,), x[0, 0], seed=seed),
        random.randint((4,), 0, 2**31, seed=seed),
        random.categorical(x, 4, seed=seed),
        random.dropout(x, 0.5, seed=seed),
        random.shuffle(x, 1, seed=seed),
    ]


def test_an_integer_seed_repeats_and_a_generator_goes_on(backend):
    x, ours, twin = np.float32([range(9)]) / 9, random.SeedGenerator(5), random.SeedGenerator(5)
    fixed = backend.prepare(lambda x: every_kind(x, 5))
    moving = backend.prepare(lambda x: every_kind(x, ours))
    steps = [every_kind(x, twin) for _ in range(2)]
    assert not any(map(np.array_equal, *steps))
    for step in steps:
        for run, expected in (fixed, every_kind(x, 5)), (moving, step):
            for actual, wanted in zip(run(backend.float32(x)), expected, strict=True):
                np.testing.assert_allclose(backend.to_numpy(actual), wanted, atol=1e-5)


def test_seeds_from_next_give_unrelated_draws():
    seeds = random.SeedGenerator(0)
    first, second = seeds.next(), seeds.next()
    a, b = (random.normal((N,), seed=seed) for seed in (first, second))
    assert np.array_equal(a, random.normal((N,), seed=first))
    assert abs(np.corrcoef(a**2, b**2)[0, 1]) < 0.03


class Jitter(xpnet.Layer):
    def __init__(self, seeds=None):
        super().__init__()
        self.seeds = seeds or random.SeedGenerator(3)

    def call(self, x, training=False):
        return x + random.normal(x.shape, seed=self.seeds) if training else x


@pytest.mark.parametrize("passed", [False, True])
def test_a_layers_generator_is_saved_and_resumed_exactly(backend, tmp_path, passed):
    def make():
        xpnet.seed(0)
        jitter = Jitter(random.SeedGenerator() if passed else None)
        model = xpnet.Sequential([xpnet.Input((2,)), jitter, xpnet.layers.Dense(1)])
        model.to(backend.backend)
        assert jitter.seeds.state.backend == backend.backend
        model.compile("sgd", "mse", jit=backend.jit)
        return model

    x = np.random.default_rng(0).normal(size=(8, 2))
    data = {"x": x, "y": x[:, 0], "batch_size": 4, "verbose": 0}
    whole, first, resumed = make(), make(), make()
    assert len(whole.weights) == 2
    whole.fit(**data, epochs=2)
    first.fit(**data, epochs=1, checkpoint=tmp_path / "run")
    first.save(tmp_path / "model.xpnet")
    resumed.fit(**data, epochs=2, checkpoint=tmp_path / "run")
    loaded = xpnet.load(tmp_path / "model.xpnet", custom_objects=[Jitter], backend=backend.backend)
    loaded.fit(**data, epochs=1)
    for model in resumed, loaded:
        assert np.array_equal(model.get_weights()[0], whole.get_weights()[0])


def test_misused_seeds_are_refused():
    with pytest.raises(TypeError, match="start again at every step"):
        xpnet.jit(lambda: random.normal(2, seed=random.SeedGenerator(1)))()
    with pytest.raises(ValueError, match="seed is an integer"):
        random.normal(2, seed=0.5)
    with pytest.raises(ValueError, match="use randint"):
        random.uniform(2, dtype="int32")
    with pytest.raises(ValueError, match="maxval must be from 4"):
        random.randint(2, 3, 3)
