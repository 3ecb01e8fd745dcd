"""A padded batch gives what its rows give alone."""

import copy
import pickle

import numpy as np
import pytest

import xpnet
from numerics import run, sample
from xpnet import layers, ops
from xpnet.errors import ShapeError
from xpnet.graph.tracing import leaves

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

IDS = np.array([[1, 2, 0, 0], [3, 4, 5, 1], [0, 0, 0, 0], [0, 2, 5, 3]], "int32")
KEPT = IDS != 0
STEPS = np.where(KEPT[..., None], sample((4, 4, 4)), -1).astype("float32")


def close(actual, expected, **options):
    np.testing.assert_allclose(actual, expected, **{"rtol": 2e-5, "atol": 2e-6} | options)


def words(size=4):
    return layers.Embedding(6, size, "random_normal", mask_zero=True)


def mask_after(y):
    """Return the mask that a layer would get with `y`."""
    seen = []
    layers.Lambda(lambda x, mask: seen.append(mask) or x)(y)
    return seen[0]


class Pool(xpnet.Layer):
    """Takes it for granted that there are masks."""

    def call(self, query, value, query_mask=None, value_mask=None):
        return sum(
            ops.sum(x * ops.cast(mask, "float32")[..., None], axis=1)
            for x, mask in ((query, query_mask), (value, value_mask))
        )


class Fork(xpnet.Layer):
    def call(self, parts, mask=None):
        return [parts[0] * 2, parts[1][:, ::-1]]

    def compute_mask(self, inputs, mask=None):
        return [mask[0], mask[1][:, ::-1]]


class Block(xpnet.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.supports_masking = layers.Dense(4), True

    def call(self, x):
        return self.dense(x + 1) + x


class KeywordGRU(layers.GRU):
    def call(self, x, **options):
        return super().call(x, **options)


def branches(x):
    y = layers.Dense(4, "tanh")(x)
    yield from (x, y, x + y, x - y, x * y, 2 * x + 1, x**2, ops.tanh(x), x[:, :, :2], x[..., 1:])
    yield from Fork()([x, y])
    yield from (layers.Maximum()([x, y]), layers.Minimum()([x, y]), layers.Average()([x, y]))
    yield from (layers.concatenate([x, y], axis) for axis in (1, 2))
    yield from (ops.concatenate([x, y], axis=-1), ops.mean(x, axis=-1, keepdims=True))
    yield layers.add([x, layers.GlobalMaxPooling1D()(x)])
    yield layers.dot([x, layers.dot([x, y], 1)], (2, 1))
    yield from (layers.Masking()(y + 1), KeywordGRU(2, return_sequences=True)(x))
    yield layers.Dense(2)(layers.Permute((1, 3, 2))(x[:, :, None] + 1))[:, :, 0]
    yield xpnet.Model(inner := xpnet.Input((None, 4)), layers.Dense(2)(inner))(x)
    for layer in (
        *(layers.Dropout(0.5), layers.ReLU(), layers.PReLU(shared_axes=1), layers.Identity()),
        *(layers.LayerNormalization(), layers.GroupNormalization(2), layers.RMSNormalization()),
        *(layers.UnitNormalization(1), layers.Softmax(), layers.Softmax(1), Block()),
        *(layers.EinsumDense("abc,cd->abd", (None, 2)), layers.Reshape((-1, 4))),
        layers.TimeDistributed(xpnet.Sequential([layers.Dense(3), layers.Flatten()])),
        layers.Lambda(ops.square, mask=lambda _, mask: mask),
        xpnet.Sequential([layers.Dense(2), layers.Activation("softmax")]),
    ):
        yield layer(x)


@pytest.mark.parametrize("data", [IDS, STEPS], ids=["mask_zero", "Masking"])
def test_each_layer_gives_what_the_rows_give_alone(data):
    inputs = xpnet.Input((None, *data.shape[2:]), dtype=data.dtype)
    x = (words() if data is IDS else layers.Masking(-1))(inputs)
    pools = layers.GlobalAveragePooling1D(), layers.GlobalMaxPooling1D()
    outputs = [pool(y) for y in branches(x) for pool in pools]
    model = xpnet.Model(inputs, [*outputs, Pool()(x, value=x + 1)])
    padded, traced = model(data), xpnet.jit(model, compile=False)(data)
    for row in (0, 3):
        alone = model(data[row, KEPT[row]][None])
        for symbol, *results, wanted in zip(model.outputs, padded, traced, alone, strict=True):
            for result in results:
                close(result[row], wanted[0], err_msg=symbol.call.sources[0].name)
                assert not result[2].any()


def test_gradients_are_those_of_the_rows_alone(backend):
    stack = [words(), layers.GroupNormalization(2), layers.Softmax(1), layers.Dense(3)]
    pools = layers.GlobalMaxPooling1D(), layers.GlobalAveragePooling1D()
    model = xpnet.Sequential([xpnet.Input((None,), dtype="int32"), *stack])
    total = lambda ids: sum(ops.sum(pool(model(ids)) ** 2) for pool in pools)  # noqa: E731
    gradients = xpnet.grad(total, wrt=model.trainable_weights)
    alone = [gradients(IDS[row, KEPT[row]][None]) for row in (0, 1, 3)]
    for found, *parts in zip(run(backend, gradients, IDS), *alone, strict=True):
        close(found, sum(parts), atol=2e-5)


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.TimeDistributed], ids=["", "by step"])
def test_batch_normalization_learns_from_the_steps_that_count(wrap):
    layer, real = wrap(norm := layers.BatchNormalization()), STEPS[KEPT]
    y = layer(layers.Masking(-1)(STEPS), training=True)
    close(y[KEPT], (real - real.mean(0)) / np.sqrt(real.var(0) + 1e-3))
    for lonely in (0 * KEPT, np.arange(16).reshape(4, 4) == 1):
        assert np.isfinite(layer(STEPS, mask=lonely, training=True)).all()
    close(norm.get_weights()[2:], [real.mean(0), real.var(0, ddof=1)])


def test_a_mask_may_be_given_and_may_be_a_symbol(tmp_path):
    x, mask = xpnet.Input((4, 4)), xpnet.Input((4,), dtype="int32")
    pool, same = layers.GlobalMaxPooling1D(), xpnet.Sequential([layers.Identity()])
    model = xpnet.Model([x, mask], [pool(x, mask=mask), pool(same(x, mask=mask))])
    model.save(tmp_path / "m.xpnet")
    data = -abs(STEPS) - KEPT[..., None]
    wanted = np.where(KEPT.any(1)[:, None], np.where(KEPT[..., None], data, -9).max(1), 0)
    close(xpnet.load(tmp_path / "m.xpnet").predict([data, IDS]), [wanted] * 2)
    close(pool(data, mask=KEPT.tolist()), wanted)
    assert mask_after(same(data, mask=KEPT)) is not None
    assert mask_after(data) is None
    for layer in (pool, same, layers.Softmax()):
        with pytest.raises(ShapeError, match=r"a mask of shape \(4, 3\)"):
            layer(data, mask=KEPT[:, :3])


def test_copies_of_a_model_keep_its_masks(tmp_path):
    stack = [words(), layers.TimeDistributed(layers.Dense(2)), layers.GlobalAveragePooling1D()]
    model = xpnet.Sequential([xpnet.Input((None,)), *stack])
    model.save(tmp_path / "m.xpnet")
    (clone := xpnet.models.clone_model(model)).set_weights(model.get_weights())
    loaded = xpnet.load(tmp_path / "m.xpnet")
    for twin in (loaded, clone, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        close(twin(IDS)[0], model(IDS[:1, :2])[0])


def test_masks_enter_and_leave_jit_and_grad(backend):
    embed, pool = words(), layers.GlobalAveragePooling1D()
    inside, outside = xpnet.jit(pool, compile=False), xpnet.jit(embed, compile=False)
    x = embed(backend.asarray(IDS))
    for _ in range(2):
        close(inside(embed(IDS).copy()), embed(IDS).mean(1))
        close(inside(outside(IDS))[0], embed(IDS)[0, :2].mean(0))
    slopes = backend.to_numpy(xpnet.grad(lambda x: ops.sum(pool(x)))(x))
    close(slopes[..., 0], KEPT / np.maximum(KEPT.sum(1, keepdims=True), 1))


def test_a_real_array_keeps_its_mask_in_a_function_that_closes_over_it():
    x, attention = words()(IDS), layers.MultiHeadAttention(1, 2)
    head = xpnet.Sequential([xpnet.Input((None, 4)), layers.Dense(2), layers.GlobalMaxPooling1D()])
    wanted = attention(STEPS[:1], x[:1, :2]), head(x[:1, :2])
    for use, alone in zip((lambda q: attention(q, x), lambda _: head(x)), wanted, strict=True):
        close(xpnet.jit(use, compile=False)(STEPS)[:1], alone)
    close(head(xpnet.jit(lambda _: x, compile=False)(STEPS))[:1], wanted[1])


class Positions(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = words(), layers.Embedding(4, 4)

    def call(self, ids):
        return self.words(ids) + self.places(ops.arange(ids.shape[1]))


class MaskedPositions(Positions):
    def compute_mask(self, inputs, mask=None):
        return self.words.compute_mask(inputs)


class PoolsASum(xpnet.Layer):
    def __init__(self):
        super().__init__()
        self.dense, self.pool = layers.Dense(2), layers.GlobalAveragePooling1D(name="culprit")

    def call(self, x):
        return self.pool(self.dense(x + 1))


class Squeeze(xpnet.Layer):
    def call(self, x):
        return x[..., 0]

    def compute_mask(self, inputs, mask=None):
        return mask


class Doubled(layers.GlobalAveragePooling1D):
    def call(self, x):
        return 2 * super().call(x)


class Around(xpnet.Layer):
    """Calls a layer with its input, and with a multiple that has lost the mask."""

    supports_masking = True

    def __init__(self, kind, *args, use):
        super().__init__()
        self.inner, self.use = kind(*args, name="culprit"), use

    def call(self, x):
        return self.use(self.inner, x, 2 * x)


def attending(use):
    return Around(layers.MultiHeadAttention, 1, 2, use=use)


DROPPING = {
    "Flatten": lambda: [words(), layers.Flatten(name="culprit")],
    "Conv1D": lambda: [words(), layers.Conv1D(2, 2, name="culprit"), layers.GlobalMaxPooling1D()],
    "Permute": lambda: [words(), layers.Permute((2, 1), name="culprit")],
    "Reshape": lambda: [words(), layers.Reshape((2, 8), name="culprit")],
    "EinsumDense": lambda: [words(), layers.EinsumDense("abc,bd->adc", (4, 4), name="culprit")],
    "Lambda": lambda: [words(), layers.Lambda(ops.square, name="culprit")],
    "Operation": lambda: [words(), layers.Operation("sum", kwargs={"axis": 1}, name="culprit")],
    "Squeeze": lambda: [words(1), Squeeze(name="culprit")],
    "Positions": lambda: [Positions(), layers.GlobalAveragePooling1D()],
    "GlobalAveragePooling1D": lambda: [words(), PoolsASum()],
    "Doubled": lambda: [words(), Doubled(name="culprit")],
    "Dot": lambda: [words(), Around(layers.Dot, 2, use=lambda f, x, _: f([x, x]))],
    "Concatenate": lambda: [words(), Around(layers.Concatenate, 1, use=lambda f, *xs: f(xs))],
    "Attention": lambda: [words(), Around(layers.Attention, use=lambda f, *xs: f(xs))],
    "MultiHeadAttention": lambda: [words(), attending(lambda f, x, y: f(x, y))],
    "MultiHeadAttention, causal": lambda: [
        words(),
        attending(lambda f, _, y: f(y, y, use_causal_mask=True)),
    ],
}


@pytest.mark.parametrize("kind", DROPPING)
def test_a_lost_mask_is_reported_once(kind, tmp_path):
    culprit = kind.partition(",")[0]
    with pytest.warns(UserWarning, match=f"^{culprit} '(culprit|positions.*)' .* padded") as caught:
        model = xpnet.Sequential([xpnet.Input((4,)), *DROPPING[kind]()])
    assert len(caught) == 1
    close(xpnet.jit(model, compile=False)(IDS), model(IDS))


@pytest.mark.parametrize(
    "use",
    [
        lambda f, x, y: f(y, x),
        lambda f, x, y: f(x, y, x),
        lambda f, x, y: f(y, y, mask=mask_after(x)),
        lambda f, x, y: f(y, value=y, mask=mask_after(x)),
        lambda f, x, y: f(y, y, attention_mask=mask_after(x)[:, None]),
    ],
)
def test_attention_needs_one_mask_for_its_keys(use):
    stack = [words(), attending(use), layers.GlobalAveragePooling1D()]
    model = xpnet.Sequential([xpnet.Input((None,)), *stack])
    close(model(IDS)[0], model(IDS[:1, :2])[0])


@pytest.mark.parametrize("kind", [layers.LayerNormalization, layers.RMSNormalization])
def test_normalizing_over_the_steps_counts_no_padding(kind):
    close(kind((1, 2))(STEPS, mask=KEPT)[0, :2], kind((1, 2))(STEPS[:1, :2])[0])


def test_the_advice_for_added_positions_keeps_the_mask():
    model = xpnet.Sequential(
        [xpnet.Input((None,)), MaskedPositions(), layers.GlobalAveragePooling1D()]
    )
    close(model.predict(IDS)[0], model(IDS[:1, :2])[0])


def test_a_layers_own_mask_argument_is_left_alone():
    class Scale(xpnet.Layer):
        def compute_mask(self, x):
            return x > 0

        def call(self, x, mask=3.0):
            return x * mask * self.compute_mask(x)

    class Anything(xpnet.Layer):
        def call(self, x, **options):
            return x * options["mask"]

    masked, x = words()(IDS), abs(STEPS)
    close([Scale()(x), Scale()(x, mask=3 + 0 * x), Anything()(x, mask=3)], [3 * x] * 3)
    assert mask_after(masked) is not None


def test_merging_keeps_a_step_that_any_mask_keeps():
    a, b, plain = words()(IDS), words()(IDS[::-1]), STEPS
    for merge in (layers.Add(), layers.Multiply(), layers.Concatenate()):
        np.testing.assert_array_equal(mask_after(merge([a, b])), KEPT | KEPT[::-1])
        np.testing.assert_array_equal(mask_after(merge([plain, b])), KEPT[::-1])
    joined = mask_after(layers.Concatenate(1)([plain[:, :1], a]))
    np.testing.assert_array_equal(joined, np.c_[np.ones(4, bool), KEPT])


def test_an_activity_penalty_leaves_masked_steps_out():
    layer = layers.Dense(2, bias_initializer="ones", activity_regularizer="l2")
    y = layer(words()(IDS))
    close(layer.losses[0], 0.01 * (y[KEPT] ** 2).sum() / 4)


def test_time_distributed_passes_on_training_and_the_masks_of_each_step():
    assert not layers.TimeDistributed(layers.Dropout(0.5))(STEPS, training=True).all()
    sentence = xpnet.Sequential([embed := words(), layers.GlobalAveragePooling1D()])
    wanted = sentence(IDS).reshape(2, 2, 4)
    close(layers.TimeDistributed(sentence)(IDS.reshape(2, 2, 4)), wanted)
    vectors = layers.TimeDistributed(embed)(IDS.reshape(2, 2, 4))
    close(pooled := layers.TimeDistributed(sentence.layers[1])(vectors), wanted)
    assert mask_after(pooled).tolist() == [[True, True], [False, True]]
    close(leaves(layers.TimeDistributed(layers.Add())([STEPS, STEPS]))[0], 2 * STEPS)
    with pytest.raises(ShapeError, match="batch, steps"):
        layers.TimeDistributed(layers.Dense(2))(IDS)
