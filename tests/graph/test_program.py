"""What every engine promises, whatever the memory layout of its input."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnet
from numerics import assert_matches, require, sample
from xpnet.compiler import build_program
from xpnet.errors import BackendError, ShapeError
from xpnet.graph.tracing import Spec, trace


def program_of(backend, function, *batch):
    traced = trace(function, [Spec.of(x) for x in batch], backend.backend)
    return build_program(traced.graph, backend.backend, backend.jit)


def layouts(x, folder):
    """Return arrays equal to `x`, laid out in every way that NumPy allows."""
    path = folder / f"{x.dtype}.npy"
    np.save(path, x)
    unaligned = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, "uint8"), 1)
    record = np.zeros(x.shape, [("flag", "uint8"), ("value", x.dtype)])
    unaligned[...] = record["value"] = x
    return {
        "plain": x,
        "every other row": np.repeat(x, 2, axis=0)[::2],
        "every other element": np.repeat(x, 2, axis=-1)[..., ::2],
        "reversed": np.flip(np.flip(x).copy()),
        "fortran": np.asfortranarray(x),
        "read-only": np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        "big-endian": x.astype(x.dtype.newbyteorder(">")),
        "unaligned": unaligned,
        "field of a record": record["value"],
        "memory-mapped": np.load(path, mmap_mode="r"),
    }


def test_every_layout_gives_the_same(backend, tmp_path):
    columns = [sample((23, 3, 17)), sample((23, 5), "uint8"), sample((23,), "int64")]
    weights = sample((17, 5))

    def function(x, pixels, labels):
        return (x @ weights) * (pixels[:, None, :] / np.float32(255)), labels + 1

    rows = np.array([[22, 0, 7, 7], [3, 21, 1, 22], [0, 1, 2, 3]])
    program = program_of(backend, function, *(column[:4] for column in columns))
    expected = [function(*(column[batch] for column in columns)) for batch in rows]
    expected = [np.stack(output) for output in zip(*expected, strict=True)]
    variants = [layouts(column, tmp_path) for column in columns]
    arrangements = {name: [each[name] for each in variants] for name in variants[0]}
    placed = [backend.asarray(column) for column in columns]
    arrangements["on the backend"] = placed
    arrangements["mixed"] = [placed[0], *columns[1:]]
    flip = backend.backend.xp.flip
    arrangements["a view on the backend"] = [flip(backend.asarray(np.flip(c))) for c in columns]
    for name, given in arrangements.items():
        swept, called = program.sweep(given, rows), program(*(each[:4, ...] for each in given))
        for output in range(2):
            assert_matches(backend.to_numpy(swept[output]), expected[output], name, scale=10)
            assert_matches(backend.to_numpy(called[output]), expected[output][2], name, scale=10)


def test_a_broadcast_column_and_rows_of_any_integer_layout(backend):
    column = np.broadcast_to(np.arange(9, dtype="f4")[:, None], (9, 33))
    program = program_of(backend, lambda x: x + 1, column[:2])
    rows = np.array([[8, 1, 3], [0, 8, 2]], ">u2").T
    assert_matches(backend.to_numpy(program.sweep([column], rows)[0]), column[rows] + 1)


def test_each_step_of_a_sweep_sees_the_last_ones_updates(backend):
    total = xpnet.Variable([0, 0], dtype="int32", backend=backend.backend)

    def step(x):
        before = total.value
        total.assign(3 * before + x[0] - x[1])
        return before

    column, rows = sample((11, 2), "int32"), sample((301, 2), "uint8") % 11
    expected = [np.int32([0, 0])]
    for first, second in rows:
        expected.append(3 * expected[-1] + column[first] - column[second])
    program = program_of(backend, step, column[:2])
    parts = [program.sweep([column], part)[0] for part in (rows[:1], rows[1:])]
    assert_matches(np.concat([backend.to_numpy(part) for part in parts]), expected[:-1])
    assert_matches(total.numpy(), expected[-1])


def test_input_that_does_not_fit_is_refused_before_any_step(backend):
    count = xpnet.Variable(0, backend=backend.backend)
    x, rows = sample((5, 3)), np.array([[0, 1], [2, 3]])
    program = program_of(backend, lambda x: count.assign(count.value + x[0, 0]), x[:2])
    for error, columns, chosen in [
        (IndexError, [x], rows + 2),
        (IndexError, [x], rows - 1),
        (IndexError, [x[:0]], rows),
        (ShapeError, [x[:, :2]], rows),
        (ShapeError, [x.astype("f8")], rows),
        (ShapeError, [x], rows[:, :1]),
        (ShapeError, [x], rows[:0]),
        (ShapeError, [x], rows + 0.5),
        (ShapeError, [sample((5, 2, 3))], rows[0]),
    ]:
        with pytest.raises(error):
            program.sweep(columns, chosen)
    with pytest.raises(ShapeError, match=r"Expected shape \(2, 3\)"):
        program(x)
    assert count.numpy() == 0


def test_a_program_refuses_a_variable_that_has_moved(backend):
    weight = xpnet.Variable([1, 2], backend=backend.backend)
    program = program_of(backend, lambda: weight.value * 2)
    weight.move(require("array_api_strict"))
    with pytest.raises(BackendError, match="was moved"):
        program()


def test_threads_share_a_program_and_results_are_never_overwritten(backend):
    weights = xpnet.Variable(sample((65, 65)) / 8, backend=backend.backend)
    inputs = [sample((129, 65), seed=seed) for seed in range(24)]
    program = program_of(backend, lambda x: xpnet.ops.relu(x @ weights.value) @ x.T, inputs[0])
    rows = np.arange(129)[None]

    def call(number):
        x = inputs[number]
        return program(x)[0] if number % 2 else program.sweep([x], rows)[0][0, ...]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, range(len(inputs))))
    for x, actual in zip(inputs, results, strict=True):
        assert_matches(backend.to_numpy(actual), np.maximum(x @ weights.numpy(), 0) @ x.T, scale=30)
