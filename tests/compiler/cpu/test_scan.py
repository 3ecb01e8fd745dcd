"""Loops on the CPU, at sizes for which the batch is cut into blocks of rows."""

import functools

import numpy as np
import pytest

import loop_cases
import xpnet
from loop_cases import CASES, arrays, assert_close, expected
from xpnet import ops
from xpnet.backends import NUMPY
from xpnet.compiler.cpu.codegen import generate
from xpnet.compiler.cpu.program import CpuProgram
from xpnet.compiler.cpu.target import host_target
from xpnet.graph.primitives import Primitive
from xpnet.graph.tracing import Spec, trace

SIZES = 9, 37, 19, 33


def both(case):
    return xpnet.jit(
        lambda *given: [*loop_cases.results(case, *given), *loop_cases.gradients(case, *given)],
        compile=True,
    )


@pytest.mark.parametrize("case", CASES)
def test_blocks_of_rows_match_pytorch(case):
    values, gradients, _ = expected(case, *SIZES)
    assert_close(both(case)(*arrays(*SIZES)), [*values, *gradients], 1e-4)


def test_each_instruction_set_runs_an_lstm(instruction_set):
    values, gradients, _ = expected(loop_cases.lstm, *SIZES)
    assert_close(both(loop_cases.lstm)(*arrays(*SIZES)), [*values, *gradients], 1e-4)


@pytest.mark.parametrize("queries", [63, 64])
def test_a_shared_mask_keeps_the_blocks_whatever_its_length(queries):
    """A first axis that the batch divides looks like rows, as in causal attention over 1,024."""

    def masked(xs):
        def step(first, x):
            seen = ops.exp(ops.cast(first + ops.arange(queries)[:, None] - ops.arange(5), x.dtype))
            return first - 1, x * ops.tanh(seen / 9)

        return xpnet.scan(step, ops.zeros((), "int32"), xs)[1]

    xs = np.random.default_rng(0).normal(size=(40, 4, queries, 5)).astype("float32")
    behind = np.arange(queries)[:, None] - np.arange(5) - np.arange(40)[:, None, None, None]
    found = xpnet.jit(masked, compile=True)(xs)
    np.testing.assert_allclose(found, xs * np.tanh(np.exp(behind) / 9), rtol=1e-5, atol=1e-6)
    stages = generate(trace(masked, [Spec.of(xs)]).graph, host_target())
    assert [stage.chunks for stage in stages if "scan" in stage.work.description] == [2]


@pytest.mark.parametrize(("rows", "products"), [(5, 1), (64, 2)])
def test_the_product_of_many_input_rows_stays_in_the_step(rows, products):
    given, function = arrays(4, rows), functools.partial(loop_cases.results, loop_cases.lstm)
    program = CpuProgram(trace(function, [*map(Spec.of, given)]).graph, NUMPY)
    (loop,) = (node.param for node in program.graph.nodes() if node.op is Primitive.SCAN)
    assert sum(node.op is Primitive.MATMUL for node in loop.body.nodes()) == products
    assert_close(program(*given), expected(loop_cases.lstm, 4, rows)[0])
