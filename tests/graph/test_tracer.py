import math

import numpy as np
import pytest

import xpnet
from numerics import sample
from xpnet.errors import TraceError


def assign_item(x):
    x[0] = 1


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda x: 1 if x[0] > 0 else 2, "xp.where"),
        (lambda x: max(x[0], 0), "xp.where"),
        (lambda x: float(x[0]), "Keep it an array"),
        (lambda x: math.exp(x[0]), "Keep it an array"),
        (lambda x: range(x[0]), "Keep it an array"),
        (np.asarray, "Converting to NumPy"),
        (np.from_dlpack, "Converting to NumPy"),
        (np.exp, r"numpy\.exp\(\)"),
        (np.sum, "Converting to NumPy"),
        (np.add.reduce, "A NumPy reduction"),
        (assign_item, "cannot be changed in place"),
    ],
)
def test_what_needs_values_says_what_to_write_instead(mistake, advice):
    with pytest.raises(TraceError, match=advice):
        xpnet.jit(mistake)(sample((2,)))


def test_the_common_methods_are_those_of_numpy():
    def methods(x):
        y = x.reshape(3, 2).transpose().clip(max=0.5)
        return y.mean(0), y.reshape((-1,)).argmax(), (9 * x).astype("int32").flatten().cumsum()

    for found, expected in zip(xpnet.jit(methods)(x := sample((2, 3))), methods(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    with pytest.raises(AttributeError, match=r"no 'tobytes'.*xpnet\.ops"):
        xpnet.jit(lambda x: x.tobytes())(x)


def test_a_tracer_kept_past_its_trace_is_refused():
    kept, x = [], sample((2,))
    xpnet.jit(kept.append, compile=False)(x)
    for use in (
        lambda: kept[0] + 1,
        lambda: xpnet.ops.relu(kept[0]),
        lambda: xpnet.jit(lambda x: x + kept[0])(x),
        lambda: xpnet.jit(lambda x: kept[0])(x),
    ):
        with pytest.raises(TraceError, match="after its trace had ended"):
            use()


def test_a_failed_trace_leaves_real_arrays_working():
    with pytest.raises(ZeroDivisionError):
        xpnet.jit(lambda x: 1 / 0)(sample((2,)))
    assert type(xpnet.array_namespace(sample((2,))).zeros(2)) is np.ndarray


def test_augmented_assignment_leaves_the_argument_alone(backend):
    def bump(x):
        x += 1
        return x

    x = backend.float32([1, 2])
    assert backend.to_numpy(backend.prepare(bump)(x)).tolist() == [2, 3]
    assert backend.to_numpy(x).tolist() == [1, 2]
