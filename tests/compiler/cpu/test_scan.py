"""Loops on the CPU, at sizes for which the batch is cut into blocks of rows."""

import pytest

import loop_cases
import xpnet
from loop_cases import CASES, arrays, assert_close, expected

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
