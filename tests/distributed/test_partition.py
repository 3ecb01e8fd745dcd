"""A divided graph computes what the whole one does, with a share of the work on each rank."""

import functools
import random

import numpy as np
import pytest

import loop_cases
import random_graphs
import xpnet
from simulated_ranks import Rank, assert_same_on_ranks, costs, graph_of, on_ranks
from xpnet import layers, ops
from xpnet.backends import NUMPY
from xpnet.distributed.index_ranges import stays_in_block
from xpnet.distributed.partition import partitioned
from xpnet.graph import namespace as xp
from xpnet.graph.primitives import Primitive
from xpnet.ops import attention


def sample(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def with_gradient(function):
    def both(x):
        gradient, y = xpnet.grad(lambda x: (xp.sum(xp.sin(y := function(x))), y), has_aux=True)(x)
        return y, gradient

    return both


@pytest.mark.parametrize("seed", range(60))
def test_random_steps(seed):
    step = random_graphs.Step(seed, dtype="float64")
    graph = graph_of(step, *step.inputs)
    assert_same_on_ranks(2 + seed % 3, graph, *step.inputs, tolerance=1e-9, jit=seed < 4)


def halves(x):
    joined = xp.tanh(xp.concat([x, xp.ones_like(x), 2 * x]))
    return joined[: len(x)] * joined[2 * len(x) :]


MIXING = {
    "moments": lambda x: (x - xp.mean(x, axis=0)) / (1 + xp.var(x)),
    "extremes": lambda x: x * xp.max(x, axis=0) + xp.min(x) + xp.prod(x, axis=0),
    "pairs": lambda x: ops.log_softmax(x @ x.T, 0) + ops.log_softmax(x @ x.T, 1).T,
    "halves": halves,
    "unequal parts": lambda x: xp.concat([x[:1], x, xp.ones((3, 4))])[1:],
    "neighbours": lambda x: x * xp.flip(x, axis=0) + xp.roll(x, 1, axis=0),
    "running sum": lambda x: xp.cumulative_sum(x, axis=0),
    "sorted": lambda x: xp.sort(x, axis=0),
    "rows last": lambda x: xp.reshape(xp.tanh(xp.reshape(x.T, -1)), (2, 2, -1)),
    "rows cut": lambda x: xp.sum(xp.reshape(x, (4, -1)), axis=0),
    "diagonal": lambda x: (x @ x.T)[xp.arange(len(x)), xp.arange(len(x))],
    "places": lambda x: x * xp.arange(len(x), dtype=x.dtype)[:, None],
    "noise": lambda x: x * xpnet.random.normal(x.shape) + xpnet.random.uniform((4, len(x))).T,
    "nothing": lambda x: xp.concat([x[:0], x]) + xp.sum(x[:, :0], axis=1, keepdims=True),
}


@pytest.mark.parametrize("name", MIXING)
def test_code_that_mixes_rows(name):
    for rows, ranks in [(6, 2), (7, 3), (5, 4), (2, 3), (1, 2)]:
        x = sample(rows, 4)
        assert_same_on_ranks(ranks, graph_of(with_gradient(MIXING[name]), x), x)


def rearranged(x, rng):
    """Move elements about, in ways that often keep to the blocks of a division."""
    length = x.shape[axis := rng.randrange(x.ndim)]
    part = rng.choice([n for n in range(1, length + 1) if not length % n])
    start, lead = part * rng.randrange(length // part), [slice(None)] * axis
    match rng.randrange(7):
        case 0:
            others = [x * x, xp.ones_like(x), x[*lead, :part], xpnet.random.uniform(x.shape)]
            return xp.concat(rng.sample([x, *rng.sample(others, 2)], 3), axis=axis)
        case 1:
            return x[*lead, start : start + part]
        case 2:
            return ops.pad(x, [(0, 0)] * axis + [(start, length)] + [(0, 0)] * (x.ndim - axis - 1))
        case 3:
            return xp.permute_dims(x, rng.sample(range(x.ndim), x.ndim))
        case 4:
            return xp.reshape(x, (*x.shape[:axis], part, -1, *x.shape[axis + 1 :]))
        case 5:
            return xp.reshape(x, (*x.shape[:axis], -1, *x.shape[axis + 2 :]))
    return x * xpnet.random.uniform(x.shape) + xp.mean(x, axis=axis, keepdims=True)


@pytest.mark.parametrize("seed", range(100))
def test_random_rearrangements(seed):
    rng = random.Random(seed)
    x = sample(rng.choice([2, 3, 4, 5, 6, 8]), rng.choice([1, 2, 4]))
    graph = graph_of(with_gradient(lambda x: functools.reduce(rearranged, [rng] * 6, x)), x)
    assert_same_on_ranks(rng.choice([2, 2, 3, 4]), graph, x, tolerance=1e-4)


@pytest.mark.parametrize("rows", [2, 5])
def test_the_same_compiled(rows):
    x = sample(rows, 4)
    graph = graph_of(lambda x: [with_gradient(each)(x) for each in MIXING.values()], x)
    assert_same_on_ranks(2, graph, x, jit=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint16", "int32", "uint32", "int64"])
def test_integers_and_booleans_stay_exact(dtype):
    def results(x):
        return x, xp.sum(x, axis=0), xp.max(x, axis=0), xp.min(x), xp.all(x), xp.argmax(x, axis=0)

    x = np.random.default_rng(0).integers(-(2**62), 2**62, (5, 3))
    x = x > 0 if dtype == "bool" else x.astype(dtype)
    assert_same_on_ranks(3, graph_of(results, x), x, jit=dtype in ("bool", "uint32"))


def test_a_repeated_row_spreads_no_nan():
    x = np.float32([[1, -0.0, np.nan], [2, -0.0, 1], [np.inf, -0.0, 1]])
    graph = graph_of(lambda x: (x, xp.sum(x, axis=0), x[:, :1].T @ x[:, :1], xp.max(x, axis=0)), x)
    assert_same_on_ranks(2, graph, x, tolerance=0)
    assert np.signbit(on_ranks(2, graph, x)[0][0][:, 1]).all()


@pytest.mark.parametrize("seed", range(40))
def test_random_indices(seed):
    """Some stay within their row, and many leave it by a single place."""
    rng = random.Random(seed)

    def picked(x):
        at = xp.astype(x * 5, xp.int32)
        for _ in range(rng.randint(1, 2)):
            n, low = rng.choice([3, 4, 4, 5]), rng.choice([0, 0, 0, -1])
            at = rng.choice(
                [
                    at % n,
                    xp.clip(at, low, n - 1),
                    xp.minimum(xp.maximum(at, low), n - 1),
                    xp.minimum(folded := at % (2 * n), 2 * n - 1 - folded),
                    xp.where((at >= low) & (at < n), at, rng.choice([0, 4, 999])),
                    xp.where((at < low) | (at > n - 1), 0, at),
                    3 - at % n,
                ]
            )
        taken = xp.take(xp.reshape(x, -1), xp.arange(len(x))[:, None] * 4 + at)
        return xp.where(xp.isnan(taken), 7, taken)

    x = sample(41, 4, seed=seed)
    assert_same_on_ranks(41 if seed < 2 else 8, graph_of(with_gradient(picked), x), x)


@pytest.mark.parametrize(("low", "high", "stays"), [(0, 3, True), (-1, 3, False), (0, 4, False)])
def test_the_proof_is_exact_at_a_blocks_ends(low, high, stays):
    def indices(at):
        return xp.arange(2) * 4 + xp.where((at >= low) & (at <= high), at, 1)

    assert stays_in_block(graph_of(indices, np.int32([0, 0])).outputs[0], 8, 2) == stays


def training_step(model, loss=lambda y: xp.mean(y * y)):
    def step(x):
        weights = model.trainable_weights
        return xpnet.value_and_grad(lambda: loss(model(x, training=True)), wrt=weights)()

    return step


def count(model):
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


@pytest.mark.parametrize("rows", [8, 7])
@pytest.mark.parametrize(
    "layer",
    [
        lambda: layers.Dropout(0.5),
        lambda: layers.RandomFlip(),
        lambda: layers.RandomCrop(5, 5),
        lambda: layers.RandomTranslation(0.3, 0.3),
        lambda: layers.RandomRotation(0.3),
        lambda: layers.RandomZoom(0.3, fill_mode="constant"),
        lambda: layers.RandomZoom(0.3, fill_mode="wrap"),
        lambda: layers.UpSampling2D(interpolation="bilinear"),
        lambda: layers.Conv2DTranspose(2, 3, 2),
        lambda: layers.LayerNormalization(),
        lambda: layers.Lambda(lambda x: xp.take_along_axis(x, xp.argsort(x), axis=-1)),
    ],
)
def test_rows_that_stay_apart_take_one_exchange(layer, rows):
    stack = [layers.Conv2D(3, 3, padding="same"), layer(), layers.MaxPooling2D(), layers.Flatten()]
    model, x = (
        xpnet.Sequential([xpnet.Input((6, 6, 2)), *stack, layers.Dense(3)]),
        sample(rows, 6, 6, 2),
    )
    graph = graph_of(training_step(model), x)
    assert costs(graph) == (4 / rows, [count(model) + 1])
    assert_same_on_ranks(2, graph, x)


def mlp(*widths, middle=()):
    hidden = [layers.Dense(width, "tanh") for width in widths[1:-1]]
    return xpnet.Sequential([xpnet.Input(widths[:1]), *hidden, *middle, layers.Dense(widths[-1])])


def test_batch_normalization_takes_three_more():
    model = mlp(5, 6, 2, middle=[layers.BatchNormalization()])
    share, exchanges = costs(graph_of(training_step(model), sample(8, 5)))
    assert (share, len(exchanges)) == (0.5, 4)


def test_a_contrastive_loss_is_divided_too():
    model, x = mlp(5, 6, 3), sample(8, 5)
    graph = graph_of(training_step(model, lambda z: xp.mean(ops.logsumexp(z @ z.T, axis=1))), x)
    share, exchanges = costs(graph)
    assert (share, sum(exchanges)) == (0.5, 2 * 8 * 3 + count(model) + 1)
    assert_same_on_ranks(2, graph, x)


@pytest.mark.parametrize("rows", [8, 7])
def test_a_gan_with_a_gradient_penalty(rows):
    generator, critic = mlp(3, 6, 5), mlp(5, 6, 1)

    def critic_loss(x):
        fake = generator(xpnet.random.normal((rows, 3)))
        labels = xp.concat([xp.ones((rows, 1)), xp.zeros((rows, 1))])
        labels += 0.05 * xpnet.random.uniform(labels.shape)
        between = x + xpnet.random.uniform((rows, 1)) * (fake - x)
        slopes = xpnet.grad(lambda x: xp.sum(critic(x)))(between)
        return xp.mean((critic(xp.concat([fake, x])) - labels) ** 2) + xp.mean(slopes**2)

    def generator_loss(x):
        return xp.mean(critic(generator(xpnet.random.normal((rows, 3)))))

    def step(x):
        for model, loss in [(critic, critic_loss), (generator, generator_loss)]:
            gradients = xpnet.grad(loss, wrt=model.trainable_weights)(x)
            for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
                weight.assign(weight.value - 0.1 * gradient)

    graph = graph_of(step, x := sample(rows, 5))
    assert costs(graph) == (4 / rows, [count(critic), count(generator)])
    assert_same_on_ranks(2, graph, x)


def test_a_rank_draws_only_its_own_mask():
    graph = graph_of(lambda x: xp.sum(layers.Dropout(0.5)(x, training=True)), sample(8, 100))
    assert max(node.size for node in partitioned(graph, Rank(0, 4), NUMPY).nodes()) == 200


@pytest.mark.parametrize("case", loop_cases.CASES)
def test_loops(case):
    def both(x):
        given = xp.permute_dims(x, (1, 0, 2)), xp.asarray(w), xp.asarray(u)
        return loop_cases.results(case, *given), loop_cases.gradients(case, *given)

    x, w, u = loop_cases.arrays()
    x = x.transpose(1, 0, 2)
    assert_same_on_ranks(3, graph_of(both, x), x, jit=case is loop_cases.rows_that_mix)


class Nested(layers.Layer):
    """Each step draws noise, and has a loop of its own, which is computed again."""

    def __init__(self):
        super().__init__()
        self.dense, self.dropout = layers.Dense(4, "tanh"), layers.Dropout(0.5)

    def call(self, x, training=False):
        def step(h, x):
            h, _ = xpnet.scan(lambda h, _: (self.dense(h + x), None), h, length=2, recompute=True)
            return self.dropout(h, training=training), None

        return xpnet.scan(step, xp.ones((len(x), 4)), xp.moveaxis(x, 1, 0))[0]


class SelfAttention(layers.Layer):
    def __init__(self):
        super().__init__()
        self.attention = layers.MultiHeadAttention(2, 3, dropout=0.3)

    def call(self, x, training=False):
        return self.attention(x, x, use_causal_mask=True, training=training)


SEQUENCES = {
    "lstm": lambda: [layers.LSTM(3, dropout=0.3, recurrent_dropout=0.3)],
    "masked": lambda: [
        layers.Masking(),
        layers.Dropout(0.2),
        layers.Bidirectional(layers.GRU(3, return_sequences=True)),
        layers.SimpleRNN(2, go_backwards=True),
    ],
    "decoder": lambda: [
        layers.GRU(2),
        layers.RepeatVector(3),
        layers.GRU(2, return_sequences=True),
    ],
    "nested": lambda: [Nested()],
    "attention": lambda: [SelfAttention()],
}


@pytest.mark.parametrize("rows", [8, 7])
@pytest.mark.parametrize("name", SEQUENCES)
def test_a_loop_s_gradients_join_the_one_exchange(name, rows, monkeypatch):
    monkeypatch.setattr(attention, "_MOST_AT_ONCE", 2)
    monkeypatch.setattr(attention, "_BLOCK", 2)
    model = xpnet.Sequential([xpnet.Input((5, 4)), *SEQUENCES[name](), layers.Dense(3)])
    x = sample(rows, 5, 4)
    x[::2, 3:] = 0
    graph = graph_of(training_step(model), x)
    assert any(node.op is Primitive.SCAN for node in graph.nodes())
    assert costs(graph) == (4 / rows, [count(model) + 1])
    assert_same_on_ranks(2, graph, x, jit=rows == 7 and name == "nested")
