import functools

import numpy as np
import pytest

import xpnet
from nets import echo
from numerics import assert_matches, require, run
from xpnet import activations, layers

torch = require("torch")
F = torch.nn.functional

CASES = {
    "leaky_relu": lambda x: F.leaky_relu(x, 0.2),
    "hard_sigmoid": F.hardsigmoid,
    "log_softmax": lambda x: F.log_softmax(x, -1),
    **{n: getattr(F, n) for n in ("relu6", "elu", "selu", "gelu", "silu", "mish", "softsign")},
    "softplus": F.softplus,
    "hard_silu": lambda x: x * F.hardsigmoid(x),
    functools.partial(activations.gelu, approximate=True): lambda x: F.gelu(x, approximate="tanh"),
    layers.LeakyReLU(): lambda x: F.leaky_relu(x, 0.3),
    layers.ELU(0.5): lambda x: F.elu(x, 0.5),
    layers.ReLU(2, threshold=0.5): lambda x: F.hardtanh(F.threshold(x, 0.5, 0), -1, 2),
    layers.Softmax(): lambda x: x.softmax(-1),
}


def test_values_and_gradients_at_corners_and_extremes(backend):
    sizes = np.array([[0, 1e-20, 0.3, 1], [2, 3, 6, 15], [25, 100, 1e10, 1e30]], "float32")
    x = np.concatenate([sizes, -sizes])
    dy = np.linspace(0.5, 2, x.size, dtype="float32").reshape(x.shape)

    def both(function, x, dy):
        total = lambda x: xpnet.array_namespace(x).sum(function(x) * dy)  # noqa: E731
        return function(x), xpnet.grad(total)(x)

    found = run(backend, lambda x, dy: [both(activations.get(f), x, dy) for f in CASES], x, dy)
    for (case, reference), (y, dx) in zip(CASES.items(), found, strict=True):
        tensor = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        expected = reference(tensor)
        expected.backward(torch.tensor(dy, dtype=torch.float64))
        eager = backend.to_numpy(activations.get(case)(backend.asarray(x)))
        assert np.isfinite([y, dx]).all(), case
        for actual, wanted in (
            (y, expected.detach()),
            (eager, expected.detach()),
            (dx, tensor.grad),
        ):
            assert_matches(actual, wanted.float().numpy(), case, slack=3, scale=1)


def test_a_final_log_softmax_gives_crossentropy_and_probabilities(backend):
    x, model = np.array([[3, 1, 0]], "float32"), echo(backend, 3, "log_softmax")
    assert model.evaluate(x, [0])[0] == pytest.approx(0.169846, rel=1e-5)
    for each in (model, xpnet.Sequential(model.layers)):
        np.testing.assert_allclose(each.predict_proba(x), np.exp(x) / np.exp(x).sum(), rtol=1e-5)
    model.compile("sgd", "binary_crossentropy", jit=backend.jit)
    expected = F.binary_cross_entropy(torch.tensor(x).softmax(-1), torch.eye(3)[:1]).item()
    assert model.evaluate(x, [[1, 0, 0]])[0] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="from_logits"):
        model.compile("sgd", xpnet.losses.Crossentropy(from_logits=False))
    with pytest.raises(ValueError, match="one unit"):
        echo(backend, 1, "log_softmax")


def test_the_sigmoid_in_silu_is_not_taken_for_a_link(backend):
    logits = F.silu(torch.tensor([[3.0, 1, 0]]))
    loss = echo(backend, 3, "silu").evaluate([[3.0, 1, 0]], [1])[0]
    assert loss == pytest.approx(F.cross_entropy(logits, torch.tensor([1])).item(), rel=1e-5)


def test_bytes_are_computed_as_float32():
    assert activations.tanh(np.array([1], "uint8")).tolist() == pytest.approx([0.761594])
