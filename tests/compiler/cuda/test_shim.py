"""The host shim notices the faults that it is there to catch."""

import numpy as np
import pytest

from compiler.cuda import host
from xpnet.compiler.cuda.plan import Wave


def run(statements, backwards=False):
    body = f"""extern "C" __global__ void wave(const u64* frame, u64 step, float* address) {{
      SHARED(shared);
      const Array<float, 256> x{{address, 0}}, s{{(float*)shared, 0}};
      const Index t = threadIdx.x;
      {statements}
    }}"""
    wave = Wave("", body, ("common.cuh",), False, 1, 1024, (None,))
    x = np.zeros(300, np.float32)
    host.launch(host.compile_waves([wave])[wave.source], [0, 0, x.ctypes.data], 1, 1024, backwards)
    return x[:256]


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("x.at<1>(t + 1)[0] = 1;", "SIZE"),
        ("x.at<4>(1)[0] = 1;", "alignof"),
        ("if (t) __syncthreads();", "barrier"),
        ("shared[1024] = 0;", "shared memory"),
    ],
)
def test_faults_are_reported(statements, message):
    with pytest.raises(AssertionError, match=message):
        run(statements)


def test_a_missing_barrier_shows_in_one_of_the_two_orders():
    racy = "s.at<1>(t)[0] = 1; x.at<1>(t) = s.at<1>(0);"
    assert np.isnan(run(racy, backwards=True)).any()
    assert (run(racy.replace("1; x", "1; __syncthreads(); x"), backwards=True) == 1).all()
