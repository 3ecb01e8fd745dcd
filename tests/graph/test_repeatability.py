import itertools
import json
import math
import random
import threading
import time

import numpy as np
import pytest

import xpnet
from nets import compiled
from xpnet.errors import TraceError

X = np.float32([1, 2])
GENERATOR, LEGACY, PYTHON = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
DRAW, BITS, SYSTEM = GENERATOR.random, np.random.PCG64(0), random.SystemRandom()
NO_SEED = None


def imported():
    from random import random

    return random()


# None of these changes the graph, as a rare branch would not.
DRAWS = {
    "random": lambda: random.random(),
    "numpy.random": lambda: np.random.rand(),
    "Generator": lambda: GENERATOR.random(),
    "RandomState": lambda: LEGACY.rand(),
    "Random": lambda: PYTHON.random(),
    "bound method": lambda: DRAW(),
    "local import": imported,
    "new Generator": lambda: np.random.default_rng().random(),
    "new Random": lambda: random.Random().random(),
    "new RandomState": lambda: np.random.RandomState(NO_SEED).rand(),
    "new SystemRandom": lambda: random.SystemRandom().random(),
    "SystemRandom": lambda: SYSTEM.random(),
    "BitGenerator": lambda: np.random.Generator(BITS).random(),
}


@pytest.fixture
def drawing_thread():
    done = threading.Event()

    def draw():
        while not done.is_set():
            np.random.rand(), random.random()
            time.sleep(0)

    thread = threading.Thread(target=draw)
    thread.start()
    yield
    done.set()
    thread.join()


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_that_picks_a_branch_is_refused(name, drawing_thread):
    draw = DRAWS[name]
    with pytest.raises(TraceError, match=r"xpnet\.random"):
        xpnet.jit(lambda x: x if draw() < 2 else -x)(X)


def test_a_layers_own_generator_is_named_and_nothing_is_trained(backend):
    class Flip(xpnet.Layer):
        def build(self, input_shape):
            self.rng = np.random.default_rng(0)

        def call(self, x, training=False):
            return x[:, ::-1] if training and self.rng.random() < 1e-9 else x

    model = compiled(backend, [xpnet.Input((2,)), Flip(), xpnet.layers.Dense(1)], "mse")
    with pytest.raises(TraceError, match=r"`Flip\.rng`.*xpnet\.random"):
        model.fit(np.ones((3, 2)), np.ones(3), verbose=0)
    assert model.optimizer.iterations == 0
    assert model.predict(X[None]).shape == (1, 1)


def test_another_threads_draws_are_no_fault(drawing_thread):
    def slow(x):
        time.sleep(0.01)
        return x * np.float32([1, 2]) + 0 * xpnet.random.uniform(2)

    assert xpnet.jit(slow, compile=False)(X).tolist() == [1, 4]


def test_draws_that_are_made_once_or_from_a_seed_are_accepted():
    class Projection(xpnet.Layer):
        table = None

        def build(self, input_shape):
            self.first = float(np.random.rand())

        def call(self, x):
            if self.table is None:
                self.table = GENERATOR.random(2).astype("float32")
            return x * self.first * self.table * np.random.default_rng(1).random()

    layer = Projection()
    np.testing.assert_allclose(xpnet.jit(layer, compile=False)(X), layer(X), rtol=1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: np.random.RandomState(seed),
        lambda seed: np.random.default_rng(seed),
        lambda seed: random.Random(seed),
    ],
)
def test_a_generator_made_from_a_seed_is_accepted(make):
    scale = xpnet.jit(lambda x, seed=7: x * make(seed).random(), compile=False)
    np.testing.assert_allclose(scale(X), X * make(7).random(), rtol=1e-6)


def test_a_generator_of_the_users_own_class_is_refused():
    class Lehmer:
        state = 12345

        def random(self):
            self.state = self.state * 48271 % 2147483647
            return self.state / 2147483647

    generator = Lehmer()
    with pytest.raises(TraceError, match=r"generator\.state.*xpnet\.random"):
        xpnet.jit(lambda x: -x if generator.random() < 0.002 else x)(X)
    assert type(generator.state) is int


def test_grad_without_jit_draws_anew_for_each_call():
    generator, twin = np.random.default_rng(3), np.random.default_rng(3)
    slope = xpnet.grad(lambda x: x * generator.random())
    np.testing.assert_allclose([slope(1.0), slope(1.0)], twin.random(2), rtol=1e-6)


def test_a_clock_and_an_iterator_are_refused():
    counter = itertools.count()
    for function in (lambda x: x * (time.perf_counter() % 1), lambda x: x * next(counter)):
        with pytest.raises(TraceError, match="differs each time"):
            xpnet.jit(function)(X)


@pytest.mark.parametrize(
    "gate",
    [
        lambda n: n > 100,
        lambda n: n > 10**6,
        lambda n: n % 1000 == 0,
        lambda n: n % 1000 == 500,
        lambda n: n // 50,
        lambda n: 30 <= n < 35,
        lambda n: len(json.dumps(n)),
        lambda n: 20_000 <= n < 40_000,
        lambda n: math.sin(n / 1000) > 0.9999,
    ],
)
def test_a_counter_that_would_later_change_the_result_is_refused(gate):
    class WarmUp(xpnet.Layer):
        steps = 0

        def call(self, x):
            self.steps += 1
            return x * gate(self.steps)

    with pytest.raises(TraceError, match=r"changes `WarmUp\.steps`.*Variable"):
        xpnet.jit(layer := WarmUp())(X)
    assert layer.steps < 10


def test_a_decaying_number_that_would_later_pick_a_branch_is_refused():
    class Cooling(xpnet.Layer):
        heat = 1.0

        def call(self, x):
            self.heat *= 0.99
            return 2 * x if self.heat > 0.8 else x

    with pytest.raises(TraceError, match=r"changes `Cooling\.heat`"):
        xpnet.jit(Cooling())(X)


def test_a_branch_on_a_growing_list_is_refused_and_not_taken():
    pending, saved = ["first"], []

    def log(x):
        pending.append("call")
        if len(pending) > 20:
            saved.extend(pending)
            pending.clear()
        return x

    with pytest.raises(TraceError, match="changes `pending`"):
        xpnet.jit(log)(X)
    assert (pending[0], saved) == ("first", [])


def test_a_later_branch_that_changes_a_setting_is_refused_and_not_taken():
    class Halving(xpnet.Layer):
        calls, scale = 0, 1.0

        def call(self, x):
            y = x * self.scale
            self.calls += 1
            if self.calls == 1000:
                self.scale = 0.5
            return y

    with pytest.raises(TraceError, match=r"Halving\.calls"):
        xpnet.jit(layer := Halving())(X)
    assert (layer.scale, type(layer.calls)) == (1, int)


def test_a_counter_that_is_returned_is_refused():
    state = {"calls": 0}

    def step(x):
        state["calls"] += 1
        return x, state["calls"] // 100

    with pytest.raises(TraceError, match="calls"):
        xpnet.jit(step)(X)


@pytest.mark.parametrize("keep", [lambda n: n, lambda n: {"step": n}, lambda n: f"Step {n:3}"])
def test_a_counter_that_is_only_logged_is_accepted_and_stays_plain(keep):
    class Logging(xpnet.Layer):
        steps = 0

        def call(self, x):
            self.steps += 1
            self.last = self.steps
            log.append(keep(self.steps))
            return -x

    log = []
    assert xpnet.jit(layer := Logging())(X).tolist() == [-1, -2]
    assert json.loads(json.dumps([layer.steps, layer.last, log]))[2][0] == keep(1)


def test_a_logged_length_beside_an_integer_argument_is_traced_once():
    log = []

    @xpnet.jit
    def step(x, number):
        log.append(1)
        print(len(log))
        return x * math.cos(number)

    step(X, 0)
    traces = len(log)
    np.testing.assert_allclose(step(X, 1), X * math.cos(1), rtol=1e-6)
    assert len(log) == traces


def test_a_counter_for_printing_once_is_accepted(capsys):
    calls = 0

    def double(x):
        nonlocal calls
        calls += 1
        if calls == 1:
            print("first")
        return 2 * x

    assert xpnet.jit(double)(X).tolist() == [2, 4]
    assert (capsys.readouterr().out, calls < 10) == ("first\n", True)


def test_a_draw_that_is_switched_off_is_no_fault(drawing_thread):
    noisy = False
    double = xpnet.jit(
        lambda x: 2 * x + (np.random.randn() + random.random() if noisy else sum(range(10**6)) * 0)
    )
    assert double(X).tolist() == [2, 4]


def test_work_for_the_first_call_alone_is_refused_and_never_skipped():
    weight, state = xpnet.Variable(0.0), {"first": True}

    def step(x, number):
        if state["first"]:
            state["first"] = False
            weight.assign(x[0])
        return x * weight.value + number

    with pytest.raises(TraceError, match="path through its Python code"):
        xpnet.jit(step)(X, 1)


def test_a_counter_in_a_dict_or_a_list_is_refused_too():
    named, listed = {"steps": 0}, [0]

    def by_name(x):
        named["steps"] += 1
        return x if named["steps"] > 100 else -x

    def by_place(x):
        listed[0] += 1
        return x if listed[0] > 100 else -x

    for function, label in ((by_name, r"named\['steps'\]"), (by_place, r"listed\[0\]")):
        with pytest.raises(TraceError, match=label):
            xpnet.jit(function)(X)
