import numpy as np
import pytest

import xpnet
from numerics import require, sample
from xpnet import layers
from xpnet.backends import to_numpy
from xpnet.errors import ShapeError

EDGES = [[-2, -1, 0.5, 1], [], [0.25, 3]]


def one_member(torch, x, weights, member, factor):
    """Write a member out bin by bin, as its docstring describes it."""
    gate, kernel1, bias1, kernel2, bias2, embeddings, mixing = weights
    gate, learned = 1 + 6 * gate[member, :, 0], []
    for row, place in enumerate([0, 2]):
        edges, total = EDGES[place], 0
        for n in range(len(edges) - 1):
            low, high = edges[n : n + 2]
            share = ((x[:, place] - low) / (high - low)).clamp(0, 1) - np.interp(
                0, [low, high], [0, 1]
            )
            total = total + share[:, None] * embeddings[row, n, 4 * member : 4 * member + 4]
        learned.append(total * factor * gate[place] / (len(edges) - 1) ** 0.5)
    y = (x * gate) @ kernel1[member] + torch.cat(learned, 1) @ mixing[member] + bias1[member]
    return y.relu() @ kernel2[member] + bias2[member]


def test_values_and_a_step_agree_with_members_written_out_in_pytorch(backend):
    torch = require("torch")
    x, y = sample((16, 4)) * 2, sample((16, 2, 3), seed=1)
    stack = [xpnet.Input((4,)), layers.MLPEnsemble(3, 2, (5,), EDGES)]
    model = xpnet.Sequential(stack)
    model.set_weights([sample(w.shape, seed=n) / 4 for n, w in enumerate(model.weights)])
    weights = [torch.tensor(w, requires_grad=True) for w in model.get_weights()]
    members = [one_member(torch, torch.tensor(x), weights, n, f) for n, f in enumerate((3, 12))]
    expected = torch.stack(members, 1)
    np.testing.assert_allclose(to_numpy(model.predict(x)), expected.detach(), atol=1e-4)

    penalty = 0.02 * (1 + 6 * weights[0]).abs().mean()
    (((expected - torch.tensor(y)) ** 2).mean() + penalty).backward()
    model.compile(xpnet.optimizers.SGD(1.0), "mse", jit=backend.jit)
    model.train_on_batch(x, y)
    for found, weight in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_allclose(found, (weight - weight.grad).detach(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("edges", [[[1]], [[0, 0]], [[1, 0]], [[0, np.nan]], [[0, 1e39]], [0, 1]])
def test_edges_that_make_no_bins_are_refused(edges):
    with pytest.raises(ValueError, match=r"edges\[0\] must be empty, or two or more"):
        layers.MLPEnsemble(1, edges=edges)


def test_edges_for_more_features_than_there_are_are_refused():
    with pytest.raises(ShapeError, match="edges for 3 features, not 2"):
        layers.MLPEnsemble(1, edges=EDGES)(np.ones((1, 2)))
