import functools

import numpy as np
import pytest

import loop_cases
import xpnet
from loop_cases import CASES, arrays, assert_close, expected
from numerics import run
from xpnet import ops
from xpnet.compiler.fuse import fuse, fuse_step
from xpnet.compiler.simplify import simplify
from xpnet.errors import ShapeError, TraceError
from xpnet.graph.decomposition import decomposed
from xpnet.graph.loops.motion import lean_loops
from xpnet.graph.nodes import with_bodies
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracing import Spec, trace


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_a_loop_in_pytorch(backend, case):
    def both(*given):
        return loop_cases.results(case, *given), loop_cases.gradients(case, *given)

    for actual, wanted in zip(run(backend, both, *arrays()), expected(case), strict=False):
        assert_close(actual, wanted)


@pytest.mark.parametrize("case", CASES)
def test_second_gradients_match_pytorch(case):
    function = xpnet.jit(functools.partial(loop_cases.second_gradients, case), compile=False)
    assert_close(function(*arrays()), expected(case)[2], 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_real_arrays_take_a_python_loop(backend, case):
    ys = loop_cases.results(case, *map(backend.asarray, arrays()))
    assert_close(map(backend.to_numpy, ys), expected(case)[0])


def graph_of(function, *given):
    return lean_loops(trace(function, [Spec.of(x) for x in given]).graph)


def loops_in(graph):
    return [node.param for node in graph.nodes() if node.op is Primitive.SCAN]


def test_the_graph_does_not_grow_with_the_length():
    function = functools.partial(loop_cases.gradients, loop_cases.lstm)
    counts = [len([*with_bodies(graph_of(function, *arrays(n)).nodes())]) for n in (3, 300)]
    assert counts[0] == counts[1]


def test_an_lstm_keeps_one_product_in_each_loop_and_stores_only_gates_and_states():
    function = functools.partial(loop_cases.gradients, loop_cases.lstm)
    forward, backward = loops_in(graph_of(function, *arrays(units=6)))
    for loop in (forward, backward):
        assert sum(node.op is Primitive.MATMUL for node in loop.body.nodes()) == 1
    stacked = [y.shape[1] for y in forward.body.outputs[forward.carries :]]
    assert sum(stacked) == (4 + 2 + 1) * 6  # The last is the output.


def test_a_loop_that_recomputes_stores_nothing_as_long_as_the_sequence_for_each_step():
    function = functools.partial(loop_cases.gradients, loop_cases.recomputed_attention)
    graph = graph_of(function, *arrays(length=100))
    assert max(node.size for node in graph.nodes()) == 100 * 5 * 3


def test_a_variable_that_a_step_assigns_is_carried(backend):
    total = xpnet.Variable(1.0, backend=backend.backend)

    def function(xs):
        ys = xpnet.scan(lambda _, x: (None, total.assign_add(total * x)), None, xs)[1]
        return ys, total.value

    ys, last = run(backend, function, np.float32([1, 2, 3]))
    assert (ys.tolist(), last, total.numpy()) == ([2, 6, 24], 24, 24)


def test_each_step_draws_what_a_python_loop_would(backend):
    def drawn(count):
        seeds = xpnet.random.SeedGenerator(3)

        def draw(*_):
            return None, xpnet.random.uniform((64, 300), seed=seeds)

        if count:
            return run(backend, lambda: xpnet.scan(draw, None, length=count)[1])
        return np.stack([backend.to_numpy(draw()[1]) for _ in range(3)])

    np.testing.assert_array_equal(drawn(3), drawn(0))


def test_losses_that_a_step_adds_are_summed(backend):
    class Charged(xpnet.Layer):
        def call(self, x):
            def step(total, x):
                self.add_loss(xpnet.ops.mean(x * x))
                return total + x, None

            return xpnet.scan(step, 0 * x[:, 0], x.T)[0][:, None]

    model = xpnet.Sequential([xpnet.Input((3,)), Charged()])
    model.compile("sgd", "mse", jit=backend.jit)
    x = np.float32([[1, 2, 3], [0, 1, 0]])
    assert model.evaluate(x, x.sum(1), verbose=0) == pytest.approx((x * x).sum() / 2)


def test_a_loss_from_before_a_loop_counts_whichever_branch_runs_and_again_in_each_step():
    count = xpnet.Variable(0.0, trainable=False)

    class Charged(xpnet.Layer):
        def call(self, x):
            self.add_loss(charge := ops.mean(x * x))

            def step(carry, _):
                self.add_loss(charge)
                return carry, count.assign_add(1)

            return ops.cond(x[0, 0] > 0, lambda: xpnet.scan(step, x, length=3)[0], lambda: x)

    model = xpnet.Sequential([xpnet.Input((1,)), Charged()])
    model.compile("sgd", "mse", jit=False)
    losses = [model.evaluate(x, x, verbose=0)["loss"] for x in np.float32([[[2]], [[-2]]])]
    assert losses == [16, 4]


def test_debug_sees_every_step_in_order():
    seen = []

    def step(total, x):
        xpnet.debug.callback(lambda total: seen.append(float(total)), total)
        return total + x, None

    xpnet.jit(lambda xs: xpnet.scan(step, 0, xs, reverse=True)[0])(np.float32([1, 2, 4]))
    assert seen == [0, 4, 6]


@pytest.mark.parametrize("case", [loop_cases.backwards_with_a_readout, loop_cases.nested])
def test_vectorized_map_of_a_loop_is_each_rows_loop(case):
    x, w, u = arrays()
    xs = np.stack([x, -x, 2 * x])
    one = lambda x: loop_cases.results(case, x, *map(xpnet.ops.array, (w, u)))  # noqa: E731
    actual = xpnet.jit(lambda xs: xpnet.ops.vectorized_map(one, xs), compile=False)(xs)
    assert_close(actual, map(np.stack, zip(*map(one, xs), strict=True)))


def test_the_branch_that_is_not_taken_gives_a_loop_no_nan():
    def step(total, x):
        return xpnet.ops.cond(x > 0, lambda: total + xpnet.ops.sqrt(x), lambda: total), None

    slope = xpnet.grad(lambda xs: xpnet.scan(step, 0, xs)[0])(np.float32([4, -1, 1]))
    assert slope.tolist() == [0.25, 0, 0.5]


def test_a_loop_over_the_batch_is_not_padded_or_cut():
    class Running(xpnet.Layer):
        def call(self, x):
            return xpnet.scan(lambda total, row: (total + row,) * 2, 0 * x[0], x, reverse=True)[1]

    x = np.arange(22, dtype="float32").reshape(11, 2)
    model = xpnet.Sequential([xpnet.Input((2,)), Running()])
    np.testing.assert_array_equal(model.predict(x, verbose=0), x[::-1].cumsum(0)[::-1])


@pytest.mark.parametrize("wrap", [lambda f: f, xpnet.jit], ids=["real", "traced"])
@pytest.mark.parametrize(
    ("step", "options", "error", "message"),
    [
        (lambda c, x: c, {}, TypeError, r"must return \(carry, output"),
        (lambda c, x: (x, x), {}, ShapeError, r"got the carry .*\(\).* returned .*\(2,\)"),
        (lambda c, x: ([c, c], x), {}, ShapeError, "got the carry"),
        (lambda c, x: (c, x), {"length": 4}, ShapeError, "xs has 3 rows and length=4"),
    ],
)
def test_mistakes_are_named(wrap, step, options, error, message):
    with pytest.raises(error, match=message):
        wrap(lambda xs: xpnet.scan(step, 0.0, xs, **options))(np.ones((3, 2), "float32"))


def test_an_array_that_leaves_a_step_by_another_way_is_refused():
    def function(xs):
        kept = []
        xpnet.scan(lambda c, x: (c, kept.append(2 * x)), 0, xs)
        return kept[0]

    with pytest.raises(TraceError, match="outside that step"):
        xpnet.jit(function)(np.ones(3, "float32"))


def test_a_changed_constant_in_a_step_gives_a_new_program():
    class Settings:
        factor = 2.0

    settings = Settings()
    power = xpnet.jit(
        lambda x: xpnet.scan(lambda c, _: (c * settings.factor, None), x, length=3)[0]
    )
    assert power(np.float32(1)) == 8
    settings.factor = 3.0
    assert power(np.float32(1)) == 27


@pytest.mark.parametrize("inside", ["mask", "softmax", "carry"])
def test_masked_logits_that_enter_or_leave_a_loop_give_no_nan(inside):
    def masked(x, scale):
        return ops.where(np.arange(3) < 2, x, -np.inf) * scale

    def share(scale, xs):
        if inside == "mask":
            return ops.softmax(xpnet.scan(lambda _, x: (_, masked(x, scale)), None, xs)[1])[1, 0]
        if inside == "softmax":
            return xpnet.scan(lambda _, x: (_, ops.softmax(x)), None, masked(xs, scale))[1][1, 0]
        return xpnet.scan(lambda c, x: (masked(x, scale), ops.softmax(c)), xs[0], xs)[1][1, 0]

    slope = xpnet.grad(share)(np.float32(2), np.float32([[1, 0, 5]] * 2))
    assert slope == pytest.approx(np.exp(2) / (1 + np.exp(2)) ** 2)  # That of sigmoid(scale).


def test_a_kernel_for_each_step_stays_in_the_loop_and_has_its_gradient():
    rng = np.random.default_rng(0)
    images, kernels = rng.normal(size=(2, 4, 2)), rng.normal(size=(3, 2, 2, 3))
    one = lambda kernel: ops.sum(ops.sin(ops.conv(images, kernel)))  # noqa: E731
    every = xpnet.grad(lambda ks: ops.sum(xpnet.scan(lambda _, k: (_, one(k)), None, ks)[1]))
    mapped = xpnet.jit(lambda ks: ops.vectorized_map(xpnet.grad(one), ks), compile=False)
    assert_close(
        [every(kernels), mapped(kernels)], [np.stack([*map(xpnet.grad(one), kernels)])] * 2
    )
    graphs = (decomposed(graph_of(every, np.repeat(kernels, n, 0))) for n in (1, 9))
    assert len({len([*with_bodies(graph.nodes())]) for graph in graphs}) == 1


def test_a_loop_that_works_in_pieces_to_save_memory_keeps_doing_so():
    def nearest(queries, keys):
        return xpnet.scan(lambda _, x: (_, ops.max(x @ keys, axis=1)), None, queries)[1]

    queries, keys = np.empty((1000, 64, 2), "float32"), np.empty((2, 50_000), "float32")
    assert max(node.size for node in graph_of(nearest, queries, keys).nodes()) == queries.size


def test_no_step_copies_a_whole_table_to_read_a_row_of_it():
    def total(x):
        step = lambda c, i: (ops.tanh(c + x[:, i]), None)  # noqa: E731
        return ops.sum(xpnet.scan(step, x[:, 0], ops.arange(x.shape[1]))[0])

    second, x = (
        xpnet.grad(lambda x: ops.sum(xpnet.grad(total)(x) ** 2)),
        np.ones((2, 50), "float32"),
    )
    steps = [fuse_step(k) for k in fuse(simplify(graph_of(second, x))) if k.tracks]
    assert max(view.elements for step in steps for k in step for view in k.writes()) == 2


@pytest.mark.parametrize("wrap", [lambda f: f, xpnet.jit], ids=["real", "traced"])
@pytest.mark.parametrize(("first", "dtype"), [(0, "int64"), (0, "float64"), (0.0, "float64")])
def test_a_python_number_as_the_first_carry_takes_the_dtype_of_the_sequence(wrap, first, dtype):
    largest = wrap(lambda xs: xpnet.scan(lambda c, x: (ops.maximum(c, x), None), first, xs)[0])
    last = largest(np.array([0, 1], dtype))
    assert (last, last.dtype) == (1, dtype)


def test_a_boolean_first_carry_stays_one():
    last, _ = xpnet.scan(lambda seen, x: (seen | (x > 1), None), False, np.float32([1, 2]))
    assert last.item() is True


@pytest.mark.parametrize("way", ["scan", "vectorized_map"])
def test_a_train_step_may_take_gradients_row_by_row(way):
    class Halving(xpnet.Model):
        def __init__(self):
            super().__init__()
            self.weight = self.add_weight((), "ones")

        def call(self, x):
            return x * self.weight

        def train_step(self, data):
            slope = xpnet.grad(lambda row: ops.sum(self(row) ** 2), wrt=[self.weight])
            update = lambda slopes: self.optimizer.apply(slopes, [self.weight])  # noqa: E731
            if way == "scan":
                xpnet.scan(lambda _, row: (update(slope(row)), None), None, data[0], length=2)
            else:
                update([ops.mean(ops.vectorized_map(slope, data[0])[0])])
            return {"loss": self.weight.value}

    model, x = Halving(), np.ones((2, 1), "float32")
    model.compile(xpnet.optimizers.SGD(0.25), jit=False)
    model.fit(x, x, epochs=2, verbose=0)
    assert model.weight.numpy() == 0.5 ** (4 if way == "scan" else 2)
