"""A compiled function gives what its Python code would give now, whatever has changed."""

import argparse
import collections
import dataclasses
import functools
import os
import sys
import types

import numpy as np
import pytest

import xpnet
from nets import blobs, classifier, compiled
from xpnet import layers, optimizers
from xpnet.graph.tracing import Spec, trace
from xpnet.network.network import network_of

X = np.float32([1, 2])

# Each script defines `f(x)`. The line after it changes what `f` gives.
SCRIPTS = {
    "global": ("k = 2\ndef f(x): return x * k", "k = 3"),
    "branch": ("on = True\ndef f(x): return x if on else -x", "on = False"),
    "helper's global": ("k = 2\ndef g(): return k\ndef f(x): return x * g()", "k = 3"),
    "helper defined again": ("def g(): return 2\ndef f(x): return x * g()", "def g(): return 3"),
    "shadowed builtin": ("def f(x): return x * abs(-2)", "abs = lambda v: v"),
    "comprehension": ("k = 2\ndef f(x): return sum([x * k for _ in 'ab'])", "k = 3"),
    "closure": (
        "def make(k):\n def put(v):\n  nonlocal k\n  k = v\n return (lambda x: x * k), put\n"
        "f, put = make(2)",
        "put(3)",
    ),
    "default": ("def f(x, k=[2]): return x * k[0]", "f.__defaults__[0][0] = 3"),
    "function attribute": ("def f(x): return x * f.k\nf.k = 2", "f.k = 3"),
    "dict": ("c = {'k': 2}\ndef f(x): return x * c['k']", "c['k'] = 3"),
    "new key": ("c = {}\ndef f(x): return x * c.get('k', 2)", "c['k'] = 3"),
    "large dict": (
        "c = dict.fromkeys(range(99), 1)\ndef f(x): return x * sum(c.values())",
        "c[7] = 3",
    ),
    "nested": (
        "c = {'a': [1, {'k': 2}]}\ndef f(x): return x * c['a'][1]['k']",
        "c['a'][1]['k'] = 3",
    ),
    "list": ("c = [1, 2]\ndef f(x): return x * c[-1]", "c.append(3)"),
    "length": ("c = [1, 2]\ndef f(x): return x * len(c)", "c.append(3)"),
    "set": ("c = {1}\ndef f(x): return x * (2 in c)", "c.add(2)"),
    "deque": ("c = collections.deque([2], 1)\ndef f(x): return x * c[0]", "c.append(3)"),
    "array": ("a = np.ones(2, 'f4')\ndef f(x): return x * a", "a[1] = 3"),
    "array's element": ("a = np.ones(2, 'f4')\ndef f(x): return x * float(a[1])", "a[1] = 3"),
    "strided array": ("b = np.ones(4, 'f4'); a = b[::2]\ndef f(x): return x * a", "b[2] = 3"),
    "read-only view": (
        "b = np.ones(1, 'f4'); a = np.broadcast_to(b, 2)\ndef f(x): return x * a",
        "b[0] = 3",
    ),
    "array in a tuple": ("c = (np.ones(2, 'f4'),)\ndef f(x): return x * c[0]", "c[0][1] = 3"),
    "array's method": ("a = np.ones(2, 'f4'); g = a.sum\ndef f(x): return x * g()", "a[1] = 3"),
    "namespace": ("c = argparse.Namespace(k=2)\ndef f(x): return x * c.k", "c.k = 3"),
    "passed on": (
        "c = types.SimpleNamespace(k=2)\ndef g(o): return o.k\ndef f(x): return x * g(c)",
        "c.k = 3",
    ),
    "getattr": ("c = types.SimpleNamespace()\ndef f(x): return x * getattr(c, 'k', 2)", "c.k = 3"),
    "computed name": (
        "c = types.SimpleNamespace(k=2); n = 'k'\ndef f(x): return x * getattr(c, n)",
        "c.k = 3",
    ),
    "asdict": (
        "c = dataclasses.make_dataclass('C', ['k'])(2)\n"
        "def f(x): return x * dataclasses.asdict(c)['k']",
        "c.k = 3",
    ),
    "slots": ("class C: __slots__ = ['k']\nc = C(); c.k = 2\ndef f(x): return x * c.k", "c.k = 3"),
    "class attribute": ("class C: k = 2\ndef f(x): return x * C.k", "C.k = 3"),
    "inherited": ("class B: k = 2\nclass C(B): pass\nc = C()\ndef f(x): return x * c.k", "B.k = 3"),
    "hidden by the instance": ("class C: k = 2\nc = C()\ndef f(x): return x * c.k", "c.k = 3"),
    "property": (
        "class C:\n k = property(lambda self: self.j + 1)\nc = C(); c.j = 2\n"
        "def f(x): return x * c.k",
        "c.j = 3",
    ),
    "method": (
        "class C:\n def f(self, x): return x * self.k\nc = C(); c.k = 2; f = c.f",
        "c.k = 3",
    ),
    "classmethod": (
        "class C:\n k = 2\n @classmethod\n def f(cls, x): return x * cls.k\nf = C.f",
        "C.k = 3",
    ),
    "callable": (
        "class C:\n def __call__(self, x): return x * self.k\nf = C(); f.k = 2",
        "f.k = 3",
    ),
    "constructor": (
        "k = 2\nclass C:\n def __init__(self): self.j = k\ndef f(x): return x * C().j",
        "k = 3",
    ),
    "dict with attributes": (
        "class C(dict): __getattr__ = dict.__getitem__\nc = C(k=2)\ndef f(x): return x * c.k",
        "c['k'] = 3",
    ),
    "partial": ("c = [2]\nf = functools.partial(lambda x, c: x * c[0], c=c)", "c[0] = 3"),
    "module": ("settings.k = 2\ndef f(x): return x * settings.k", "settings.k = 3"),
    "local import": (
        "settings.k = 2\ndef f(x):\n from settings import k\n return x * k",
        "settings.k = 3",
    ),
    "environment": ("def f(x): return x * int(os.environ['FACTOR'])", "os.environ['FACTOR'] = '3'"),
    "getenv": ("def f(x): return x * int(os.getenv('FACTOR'))", "os.environ['FACTOR'] = '3'"),
    "library's object": (
        "c = collections.UserDict(k=2)\ndef f(x): return x * c.get('k')",
        "c['k'] = 3",
    ),
    "inner jit": ("k = 2\ng = xpnet.jit(lambda x: x * k)\ndef f(x): return g(x)", "k = 3"),
    "grad": ("k = 2\nf = xpnet.grad(lambda x: (x * k)[0])", "k = 3"),
    "layer's global": (
        "k = 2\nclass L(xpnet.Layer):\n def call(self, x): return x * k\nf = L()",
        "k = 3",
    ),
    "layer's class": (
        "class L(xpnet.Layer):\n k = 2\n def call(self, x): return x * self.k\nf = L()",
        "L.k = 3",
    ),
    "layer's config": (
        "class L(xpnet.Layer):\n def call(self, x): return x * self._c.k\n"
        "f = L(); f._c = types.SimpleNamespace(k=2)",
        "f._c.k = 3",
    ),
    "base class": (
        "k = 2\nclass B(xpnet.Layer):\n def call(self, x): return x * k\n"
        "class L(B):\n def call(self, x): return super().call(x)\nf = L()",
        "k = 3",
    ),
    "Lambda's arguments": (
        "f = xpnet.layers.Lambda(lambda x, k: x * k, arguments={'k': 2})",
        "f.arguments['k'] = 3",
    ),
    "get": ("c = {'k': 2}\ndef f(x): return x * c.get('k')", "c['k'] = 3"),
    "view": ("c = {'k': 2}; v = c.values()\ndef f(x): return x * sum(v)", "c['k'] = 3"),
    "globals()": ("k = 2\ndef f(x): return x * globals()['k']", "k = 3"),
    "column": (
        "import pandas\nc = pandas.Series({'k': 2.0})\ndef f(x): return x * c.k",
        "c['k'] = 3",
    ),
    "frame's length": (
        "import pandas\nc = pandas.Series([1])\ndef f(x): return x * len(c)",
        "c[1] = 3",
    ),
    "event": (
        "import threading\nc = threading.Event()\ndef f(x): return x * c.is_set()",
        "c.set()",
    ),
    "self passed on": (
        "class C:\n def __getitem__(self, n): return self.k\n def f(self, x): return x * self[0]\n"
        "c = C(); c.k = 2; f = c.f",
        "c.k = 3",
    ),
    "setting that call assigns": (
        "class L(xpnet.Layer):\n def call(self, x):\n  self.k = float(np.clip(self.k, 0, 5))\n"
        "  return x * self.k\nf = L(); f.k = 2.0",
        "f.k = 3.0",
    ),
    "schedule": (
        "k = 2\nclass S(xpnet.schedules.LearningRateSchedule):\n"
        " def __call__(self, step): return k * step\nf = S()",
        "k = 3",
    ),
    "classmethod called by name": (
        "class C:\n k = 2\n @classmethod\n def g(cls): return cls.k\ndef f(x): return x * C.g()",
        "C.k = 3",
    ),
    "cached settings": (
        "@functools.lru_cache\ndef g(): return argparse.Namespace(k=2)\ndef f(x): return x * g().k",
        "g().k = 3",
    ),
    "cached dict": (
        "@functools.cache\ndef g(name): return {'k': 2}\ndef f(x): return x * g('a')['k']",
        "g('a')['k'] = 3",
    ),
    "cleared cache": (
        "class C: pass\n@functools.lru_cache\ndef g(): return C()\ng().k = 2\n"
        "def f(x): return x * g().k",
        "g.cache_clear(); g().k = 3",
    ),
    "singleton": (
        "class C:\n def __new__(cls): return cls.it\nC.it = object.__new__(C); C.it.k = 2\n"
        "def f(x): return x * C().k",
        "C().k = 3",
    ),
    "metaclass's singleton": (
        "class M(type):\n def __call__(cls): return cls.made[cls]\nclass C(metaclass=M): pass\n"
        "M.made = {C: argparse.Namespace(k=2)}\ndef f(x): return x * C().k",
        "C().k = 3",
    ),
    "metaclass's property": (
        "class M(type): k = property(lambda cls: cls.j)\nclass C(metaclass=M): j = 2\n"
        "def f(x): return x * C.k",
        "C.j = 3",
    ),
    "dict with its own keys": (
        "class C(dict):\n def __getitem__(self, k): return self.get(k.lower())\n"
        "c = C(k=2)\ndef f(x): return x * c['K']",
        "c.update(k=3)",
    ),
    "constructor of a layer made inside": (
        "k = 2\nclass L(xpnet.Layer):\n def __init__(self): super().__init__(); self.k = k\n"
        " def call(self, x): return x * self.k\ndef f(x): return L()(x)",
        "k = 3",
    ),
    "call of a layer made inside": (
        "k = 2\nclass L(xpnet.Layer):\n def call(self, x): return x * k\ndef f(x): return L()(x)",
        "k = 3",
    ),
    "attribute read through vars": (
        "class L(xpnet.Layer):\n def call(self, x):\n  self.k = vars(self).get('k', 2)\n"
        "  return x * self.k\nf = L()",
        "f.k = 3",
    ),
    "activation": ("k = 2\nf = xpnet.layers.Activation(lambda x: x * k)", "k = 3"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_change_reaches_the_next_call(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", types.ModuleType("settings"))
    monkeypatch.setenv("FACTOR", "2")
    modules = (
        argparse,
        collections,
        dataclasses,
        functools,
        os,
        types,
        xpnet,
        sys.modules["settings"],
    )
    scope = {"__name__": "notebook", "np": np} | {module.__name__: module for module in modules}
    script, change = SCRIPTS[name]
    exec(script, scope)
    function = xpnet.jit(scope["f"], compile=False)
    before = scope["f"](X).tolist()
    assert function(X).tolist() == function(X).tolist() == before
    exec(change, scope)
    assert function(X).tolist() == scope["f"](X).tolist() != before


def test_an_argument_that_is_changed_in_place():
    class Config:
        factor = 2

    config, scale = Config(), xpnet.jit(lambda x, config: x * config.factor, compile=False)
    scale(X, config)
    config.factor = 3
    assert scale(X, config).tolist() == [3, 6]


def test_every_way_to_predict_sees_the_change(backend):
    offsets = np.zeros(2, "float32")
    inputs = xpnet.Input((2,))

    class Shift(xpnet.Layer):
        def call(self, x, by):
            return x + by

    model, x = xpnet.Model(inputs, Shift()(inputs, offsets)), np.ones((20, 2), "float32")
    model.compile("sgd", "mse", jit=backend.jit)
    for offset in (1, 7):
        offsets[:] = offset
        for rows in (1, 1, 20, 20):
            assert (model.predict(x[:rows]) == 1 + offset).all()
        assert model.evaluate(x, x, verbose=0)["loss"] == offset**2


@pytest.mark.parametrize("part", ["loss", "schedule", "regularizer", "optimizer"])
@pytest.mark.parametrize("hook", ["on_epoch_end", "on_train_batch_end"])
def test_a_callbacks_change_counts_from_the_next_step(backend, part, hook):
    """The weight falls by `sizes[part]` with each step."""
    sizes = {"loss": 1.0, "schedule": 1.0, "regularizer": 0.0, "optimizer": 1.0}
    sizes |= {"loss": 0.0, "regularizer": 1.0} if part == "regularizer" else {}

    class Descent(optimizers.Optimizer):
        def update(self, weight, gradient, state, rate):
            return weight - sizes["optimizer"] * rate * gradient, []

    def double(*_):
        sizes[part] *= 2

    dense = layers.Dense(
        1,
        use_bias=False,
        kernel_initializer="zeros",
        kernel_regularizer=lambda w: sizes["regularizer"] * w[0, 0],
    )
    optimizer = Descent(lambda step: sizes["schedule"] + 0 * step)
    model = compiled(backend, [dense], lambda y, z: sizes["loss"] * z, optimizer)
    callback = type("Doubling", (xpnet.callbacks.Callback,), {hook: double})()
    model.fit([[1], [1]], [0, 0], batch_size=1, epochs=2, callbacks=[callback], verbose=0)
    assert model.get_weights()[0].item() == (-6 if hook == "on_epoch_end" else -15)


def test_built_in_layers_have_no_guards():
    model = classifier(types.SimpleNamespace(jit=False))
    model.fit(*blobs(), verbose=0)
    model.predict(blobs()[0])
    entries = network_of(model).cache.entries()
    assert entries and not any(entry.assumptions.guards for _, entry in entries)


def test_data_beside_a_setting_is_not_compared():
    @dataclasses.dataclass
    class Agent:
        rate: float
        memory: np.ndarray
        log: np.ndarray

        def __getitem__(self, key):
            return self.log[key]

        def step(self, x):
            y = x * self.rate / len(self.memory) / self.memory.shape[1]
            return y * data.get("scale") / len(data["images"])

    agent = Agent(0.5, np.ones((10**5, 8)), np.ones(10**6))
    data = {"scale": 2, "images": np.ones(10**6)}
    assert trace(agent.step, [Spec.of(X)]).assumptions.nbytes < 10**5


def test_a_change_without_effect_compiles_nothing(programs):
    config = {"factor": 2, "note": "a"}
    scale = xpnet.jit(lambda x: x * dict(config)["factor"])
    scale(X)
    config["note"] = "b"
    assert (scale(X).tolist(), len(programs)) == ([2, 4], 1)


def test_the_codes_own_bookkeeping_outdates_nothing(backend):
    shapes, counts = [], {"calls": 0, "factor": 2}

    class Counting(xpnet.Layer):
        calls = 0

        def call(self, x):
            self.calls += 1
            self.last = x
            counts["calls"] += 1
            shapes.append(x.shape)
            return x * counts["factor"]

    model = compiled(backend, [xpnet.Input((None,)), Counting()], "mse")
    for _ in range(2):
        shapes.clear()
        for length in (2, 3, 4):
            model.predict(np.ones((1, length), "float32"))
    assert not shapes
    counts["factor"] = 3
    assert model.predict(X[None]).tolist() == [[3, 6]]


def test_a_deleted_global_raises_as_in_python():
    scope = {"k": 2}
    function = xpnet.jit(eval("lambda x: x * k", scope), compile=False)
    function(X)
    del scope["k"]
    with pytest.raises(NameError):
        function(X)


def test_a_large_array_is_worth_a_warning_unless_it_is_read_only():
    table = np.ones(2**22, "float32")

    def scaled(x):
        return x * float(table[0])

    with pytest.warns(UserWarning, match="`table`.*large"):
        xpnet.jit(scaled, compile=False)(X)
    table.flags.writeable = False
    assert trace(scaled, [Spec.of(X)]).assumptions.nbytes < 10**5


def test_an_equal_number_is_no_change():
    traces, config = [], types.SimpleNamespace(rate=0.5)
    scale = xpnet.jit(lambda x: traces.append(x) or x * config.rate, compile=False)
    scale(X)
    config.rate = float("0.5")
    scale(X)
    assert len(traces) == 1


def test_predict_is_not_frozen_into_a_trace():
    teacher = xpnet.Sequential([layers.Dense(1)])
    teacher.predict(X[None])
    with pytest.raises(xpnet.errors.TraceError, match=r"model\(x\)"):
        xpnet.jit(lambda x: x * teacher.predict(X[None]))(X)


def test_another_variable_of_the_same_shape_gets_its_own_program(backend):
    weights = [xpnet.Variable(2.0, backend=backend.backend)]
    scale = backend.prepare(lambda x: x * weights[0].value)
    scale(X)
    weights[0] = xpnet.Variable(3.0, backend=backend.backend)
    assert scale(X).tolist() == [3, 6]


def test_a_setting_beside_a_count_of_calls_is_still_guarded():
    state = [0, 2]

    def scale(x):
        state[0] += 1
        return x * state[1]

    fast = xpnet.jit(scale, compile=False)
    fast(X)
    state[1] = 3
    assert fast(X).tolist() == [3, 6]


def test_a_traced_array_that_is_kept_in_a_dict_outdates_nothing():
    kept, traces = {}, []

    @xpnet.jit
    def scale(x):
        traces.append(x)
        kept["double"] = 2 * x
        return kept["double"] + 1

    for _ in range(2):
        traces.clear()
        assert [scale(x).tolist() for x in (X, X[:1])] == [[3, 5], [3]]
    assert not traces


def test_a_function_chosen_by_name_does_not_guard_the_rest_of_its_object():
    class Agent:
        activation = "negative"

        def act(self, x):
            traces.append(x)
            xp = xpnet.array_namespace(x)
            return getattr(xp, self.activation)(x)

    traces, agent = [], Agent()
    agent.steps = 0
    act = xpnet.jit(agent.act, compile=False)
    act(X)
    traces.clear()
    agent.steps += 1
    assert (act(X).tolist(), traces) == ([-1, -2], [])
    agent.activation = "square"
    assert act(X).tolist() == [1, 4]


def test_a_cache_of_many_tables_is_not_compared():
    table = functools.cache(lambda length: np.ones(length, "float32"))
    for length in range(1000):
        table(length)
    assert trace(lambda x: x * table(2), [Spec.of(X)]).assumptions.nbytes < 10**5


def test_many_small_records_are_worth_a_warning():
    config, key = {"records": [{"a": n} for n in range(5000)], "factor": 2}, "factor"
    with pytest.warns(UserWarning, match="records.*large"):
        xpnet.jit(lambda x: x * config[key], compile=False)(X)


def keeps_a_length(layer, x):
    layer.length = x.shape[0]
    return x * layer.length / x.shape[0]


def keeps_a_list(layer, x):
    layer.parts = []
    layer.parts.append(x)
    return sum(layer.parts)


def counts_to_log(layer, x):
    layer.calls += 1
    print(f"Call {layer.calls}")
    return x


def lists_shapes(layer, x):
    layer.shapes.append(x.shape)
    print(len(layer.shapes))
    return x


@pytest.mark.parametrize("work", [keeps_a_length, keeps_a_list, counts_to_log, lists_shapes])
def test_what_a_layer_keeps_for_one_shape_does_not_outdate_another(work):
    class Keeping(xpnet.Layer):
        def call(self, x):
            traces.append(x)
            return work(self, x) * self.factor

    traces, layer = [], Keeping()
    layer.factor, layer.calls, layer.shapes = 2, 0, []
    scale = xpnet.jit(layer, compile=False)
    for _ in range(2):
        traces.clear()
        assert [scale(x).tolist() for x in (X, X[:1])] == [[2, 4], [2]]
    assert not traces
    layer.factor = 3
    assert scale(X).tolist() == [3, 6]


def test_a_counter_that_is_set_back_is_noticed():
    class Paused(xpnet.Layer):
        calls = 0

        def call(self, x):
            self.calls += 1
            return x * (self.calls > 0)

    run = xpnet.jit(layer := Paused(), compile=False)
    assert run(X).tolist() == [1, 2]
    layer.calls = -100
    with pytest.raises(xpnet.errors.TraceError, match=r"Paused\.calls"):
        run(X)


def test_a_small_cache_that_keeps_losing_tables_outdates_nothing():
    table, traces = functools.lru_cache(2)(lambda length: np.ones(length, "float32")), []
    scale = xpnet.jit(lambda x: traces.append(x) or x * table(x.shape[0]), compile=False)
    for _ in range(4):
        traces.clear()
        for length in range(1, 6):
            scale(np.ones(length, "float32"))
    assert not traces


def test_traced_code_may_use_an_alias_of_a_type():
    shape = tuple[int, ...]
    twos = xpnet.jit(lambda x: x * shape(x.shape).count(2))
    assert twos(np.ones((2, 2))).tolist() == [[2, 2], [2, 2]]
