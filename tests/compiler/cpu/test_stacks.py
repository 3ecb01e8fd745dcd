"""Kernels that take a stack a few matrices at a time, against NumPy."""

import numpy as np
import pytest

import xpnet
from xpnet import ops
from xpnet.compiler.cpu.codegen import generate
from xpnet.compiler.cpu.target import host_target
from xpnet.graph.tracing import Spec, trace


def chained(x):
    """Read heads that share rows, count through the whole stack, and keep an inner value."""
    heads = ops.moveaxis(x, 1, -2)
    scores = heads @ heads.mT + ops.tanh(ops.reshape(x, -1)[:5])  # One row for all the matrices.
    shifted = scores - ops.max(scores, -1, keepdims=True)
    weights = ops.exp(shifted) + ops.reshape(ops.arange(ops.size(scores)), scores.shape) % 7
    return weights, ops.reshape(ops.moveaxis(weights @ heads, -2, 1), (x.shape[0], x.shape[1], -1))


def reversed_stack(x):
    return (ops.flip(x @ x.mT, 0) @ x,)


def swapped_stack(x):
    return (ops.swapaxes(x @ x.mT, 0, 1) @ x,)


def summed_over_the_stack(x):
    return ((x @ x.mT - ops.sum(x @ x.mT, 1, keepdims=True)) @ x,)


@pytest.mark.parametrize(
    ("function", "shape", "together"),
    [
        (chained, (19, 5, 2, 3), True),  # Several rows to a block, and fewer in the last.
        (chained, (3, 5, 6, 3), True),  # Part of a row.
        (chained, (17, 5, 3), True),
        (chained, (4, 5, 1, 2, 3), True),
        (reversed_stack, (4, 4, 5, 3), False),
        (swapped_stack, (4, 4, 5, 3), False),
        (summed_over_the_stack, (4, 4, 5, 3), False),
    ],
)
def test_products_share_a_stage_if_each_matrix_keeps_its_place(function, shape, together):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    for found, expected in zip(xpnet.jit(function, compile=True)(x), function(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)
    stages = generate(trace(function, [Spec.of(x)]).graph, host_target())
    assert any(stage.work.description.count("matmul") == 2 for stage in stages) == together
