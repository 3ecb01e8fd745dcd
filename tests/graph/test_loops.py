import functools

import pytest

import loop_cases
import xpnet
from loop_cases import CASES, arrays, assert_close, expected
from numerics import run


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_a_loop_in_pytorch(backend, case):
    def both(*given):
        return loop_cases.results(case, *given), loop_cases.gradients(case, *given)

    for actual, wanted in zip(run(backend, both, *arrays()), expected(case), strict=False):
        assert_close(actual, wanted)


@pytest.mark.parametrize("case", CASES)
def test_second_gradients_match_pytorch(case):
    function = xpnet.jit(functools.partial(loop_cases.second_gradients, case), compile=False)
    assert_close(function(*arrays()), expected(case)[2], 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_real_arrays_take_a_python_loop(backend, case):
    ys = loop_cases.results(case, *map(backend.asarray, arrays()))
    assert_close(map(backend.to_numpy, ys), expected(case)[0])
