import numpy as np
import pytest

from numerics import assert_matches, require, sample
from xpnet.backends import NUMPY, backend_of, dtype_of, is_array, to_numpy
from xpnet.testing import OTHER_BACKENDS


def check_round_trips(backend, dtype):
    x, on = sample((3, 5), dtype), backend.backend
    frozen = np.broadcast_to(x, x.shape)
    for host in (x, x[::-1, ::2], x.T, frozen, x.astype(x.dtype.newbyteorder(">")), x[0, 0], x[:0]):
        for array in (on.asarray(host), on.allocate(host, dtype)):
            assert on.owns(array) and backend_of(array) == on and dtype_of(array) == dtype
            assert_matches(to_numpy(array), np.asarray(host, dtype), slack=0)
            assert on.asarray(array) is array


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64", "bool"])
def test_arrays_of_any_layout_go_there_and_back(backend, dtype):
    check_round_trips(backend, dtype)


@pytest.mark.parametrize("backend", OTHER_BACKENDS, indirect=True)
def test_arrays_go_to_other_libraries_and_back(backend):
    check_round_trips(backend, "float32")


def test_arrays_of_other_libraries_are_accepted(backend):
    tensor = require("torch").tensor([1.0, 2.0], requires_grad=True)
    assert_matches(to_numpy(backend.asarray(tensor, "float64")), np.float64([1, 2]))


def test_numpy_data_is_not_copied_and_allocations_are_aligned():
    x = sample((4, 3))
    assert np.shares_memory(NUMPY.asarray(x[::2]), x) and NUMPY.resident(x) is x
    assert all(NUMPY.allocate(x[:n], "float32").ctypes.data % 64 == 0 for n in range(1, 5))


def test_what_counts_as_an_array():
    assert is_array(np.ones(1)) and is_array(np.float32(1))
    assert not any(map(is_array, [[1.0], 1.0, None, "text", np.float32, np.ndarray]))
