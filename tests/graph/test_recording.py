import numpy as np

import xpnet
from xpnet.graph import recording
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracing import Spec, trace


class Scaler(recording.Watched):
    factor = 2

    def __init__(self):
        self.traces = []

    def __call__(self, x):
        self.traces.append(x.shape)
        return x * self.factor


def test_changing_an_attribute_that_was_read_retraces(backend):
    scaler, x = Scaler(), backend.float32(1)
    step = backend.prepare(scaler)
    assert float(step(x)) == 2
    scaler.factor = 3
    assert float(step(x)) == float(step(x)) == 3
    del scaler.factor
    assert float(step(x)) == 2
    assert len(scaler.traces) == 3


def test_other_assignments_keep_the_trace():
    scaler, weight = Scaler(), xpnet.Variable(1)
    step = xpnet.jit(lambda: scaler(weight.value), compile=False)
    step()
    scaler.label, Scaler().factor = "unread", 5
    weight.assign(4)
    assert (step(), len(scaler.traces)) == (8, 1)


def test_freezing_a_variable_is_obeyed_by_the_next_step():
    weight = xpnet.Variable(1)
    step = xpnet.jit(lambda: weight.assign(weight.value + weight.trainable), compile=False)
    step()
    weight.trainable = False
    step()
    assert weight.numpy() == 2


def test_nodes_and_their_gradients_remember_their_layer():
    def loss(x):
        with recording.origin("wave"):
            y = xpnet.array_namespace(x).sin(x)
        return -y

    graph = trace(xpnet.value_and_grad(loss), [Spec((), np.dtype("f4"))]).graph
    origins = {node.op: node.origin for node in graph.nodes()}
    assert [origins[Primitive[op]] for op in ("SIN", "COS", "NEGATIVE")] == ["wave", "wave", ""]
