import numpy as np
import pytest

import xpnet
from numerics import run, sample
from xpnet import layers, ops
from xpnet.graph.interpreter import Interpreter
from xpnet.graph.tracing import Spec, trace
from xpnet.measures import endings

ENDINGS = {
    "softmax": ("softmax", lambda xp, z: ops.softmax(z)),
    "sigmoid": ("sigmoid", lambda xp, z: ops.sigmoid(z)),
    "reshaped sigmoid": ("sigmoid", lambda xp, z: xp.reshape(ops.sigmoid(z[..., None]), z.shape)),
    "own softmax": ("softmax", lambda xp, z: xp.exp(z) / xp.sum(xp.exp(z), axis=-1)[:, None]),
    "own sigmoid": ("sigmoid", lambda xp, z: 1 / (1 + xp.exp(-z))),
    "softmax over rows": (None, lambda xp, z: ops.softmax(z, axis=0)),
    "scaled sigmoid": (None, lambda xp, z: 2 / (1 + xp.exp(-z))),
    "swish": (None, lambda xp, z: z / (1 + xp.exp(-z))),
    "tanh": (None, lambda xp, z: xp.tanh(z)),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_logits_behind_probabilities_are_found(backend, ending):
    (expected, function), z = ENDINGS[ending], sample((3, 5))
    link, logits = run(
        backend, lambda z: endings.split_link(function(xpnet.array_namespace(), z)), z
    )
    assert link == expected
    if link == "softmax":
        np.testing.assert_allclose(np.diff(logits), np.diff(z), atol=1e-6)
    elif link == "sigmoid":
        np.testing.assert_array_equal(logits, z)


@pytest.mark.parametrize(
    ("stack", "ending"),
    [
        (lambda: [layers.SimpleRNN(3, "softmax", return_sequences=True)], "softmax"),
        (lambda: [layers.SimpleRNN(3, "sigmoid")], "sigmoid"),
        (lambda: [layers.Dense(3, "sigmoid"), layers.GRU(3)], "other"),
    ],
)
def test_a_recurrent_ending_is_read_from_a_few_steps(stack, ending, monkeypatch):
    lengths, repeat = set(), Interpreter._repeat
    monkeypatch.setattr(
        Interpreter, "_repeat", lambda *given: lengths.add(given[1].param.length) or repeat(*given)
    )
    model, found = xpnet.Sequential(stack()), []
    trace(lambda x: found.append(endings.ending_of(model(x))), [Spec.of(sample((8, 50, 2)))])
    assert (found[-1], lengths) == (ending, {4})
