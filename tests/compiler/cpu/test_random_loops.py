"""Random steps, some of which mix rows, against the same steps written out by a Python loop."""

import random

import numpy as np
import pytest

import xpnet
from loop_cases import assert_close
from xpnet import ops
from xpnet.compiler.cpu import program, row_blocks

# Each takes two square arrays and a matrix of weights. Equal axes make a mix-up look plausible.
BY_ROW = [
    lambda a, b, w: ops.tanh(a @ w + b),
    lambda a, b, w: a * ops.sigmoid(b),
    lambda a, b, w: ops.where(a > b, a, w[0]),
    lambda a, b, w: a - ops.mean(b, axis=1, keepdims=True),
    lambda a, b, w: ops.concatenate([b[:, 2:], a[:, :2]], axis=1),
    lambda a, b, w: ops.pad(a[:, 1:], [(0, 0), (0, 1)]) + w,
    lambda a, b, w: ops.flip(a, axis=1) * b[:, :1],
    lambda a, b, w: ops.reshape(ops.softmax(ops.reshape(a, (-1, 2))), a.shape),
    lambda a, b, w: ops.tanh(a[:, None, :] @ (b[:, :, None] * w))[:, 0],
    lambda a, b, w: ops.tanh(a @ w.T) + ops.arange(len(w))[:, None] / 8,
]
ACROSS_ROWS = [
    lambda a, b, w: a.T,
    lambda a, b, w: ops.tanh(w @ a),
    lambda a, b, w: ops.tanh(a.T @ b),
    lambda a, b, w: a + b[0],
    lambda a, b, w: a - ops.mean(b, axis=0),
    lambda a, b, w: ops.flip(a, axis=0),
    lambda a, b, w: ops.concatenate([b[2:], a[:2]]),
    lambda a, b, w: a * ops.max(b, axis=1),
    lambda a, b, w: ops.reshape(ops.transpose(ops.reshape(a, (2, -1))), a.shape),
    lambda a, b, w: ops.take(a, ops.arange(len(w)) // 2, axis=0),
]


def written_out(step, carry, xs, reverse, recompute):
    ys = {}
    for position in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[position] = step(carry, xs[position])
    return carry, ops.stack([ys[position] for position in sorted(ys)])


def check(seed):
    draw = random.Random(seed)
    plan = [
        (draw.choice(ACROSS_ROWS if draw.random() < 0.12 else BY_ROW), *draw.choices(range(n), k=2))
        for n in range(3, draw.randint(5, 9))
    ]
    ends = [-1, *draw.choices(range(3 + len(plan)), k=2)]
    options = {"reverse": draw.random() < 0.5, "recompute": draw.random() < 0.3}
    size, length = draw.choice([4, 6, 10, 34]), draw.randint(1, 4)

    def loss(scan, given):
        def step(carry, x):
            values = [*carry[:2], x * carry[2]]
            for function, a, b in plan:
                values.append(function(values[a], values[b], given[1]))
            return [values[ends[0]], values[ends[1]], carry[2] * 0.9], values[ends[2]]

        first = [given[0][0] / 2, given[1], ops.mean(given[1]) + 1]
        carry, ys = scan(step, first, given[0], **options)
        return sum(ops.sum(ops.sin(y + n)) for n, y in enumerate([*carry, ys]))

    def outcome(scan, compile):
        both = xpnet.value_and_grad(lambda given: loss(scan, given))
        value, gradients = xpnet.jit(both, compile=compile)(given)
        return [value, *gradients]

    rng = np.random.default_rng(seed)
    given = [rng.normal(size=(length, size, size)), rng.normal(size=(size, size)) / size]
    assert_close(outcome(xpnet.scan, True), outcome(written_out, False), 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_loop_equals_its_steps_written_out(seed, monkeypatch):
    monkeypatch.setattr(row_blocks, "_LEAST_ELEMENTS", 0)
    monkeypatch.setattr(program, "_STEP_ROWS", 64 * (seed % 2))
    check(seed)
