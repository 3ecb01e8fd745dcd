"""Several ranks give the result of one process."""

import functools
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import launching

SCRIPT = Path(__file__).with_name("trainings.py")
NAMES = {
    2: ["mlp", "cnn", "batches", "steady", "masks", "sampling", "gan", "stateful"],
    3: ["mlp", "cnn", "extras", "images", "mixing", "padded", "gan", "vae"],
    4: ["mlp", "cnn", "extras"],
}


@functools.cache
def alone(name):
    return runpy.run_path(SCRIPT)["result"](name)


@pytest.mark.parametrize("ranks", NAMES)
def test_ranks_match_one_process_and_each_other(ranks, tmp_path):
    found = compare(ranks, NAMES[ranks], tmp_path)
    assert found["mlp"][2] == found["cnn"][2] == 20


def test_so_do_ranks_on_two_gpus(computer, tmp_path):
    compare(2, ["cuda", "cuda_interpreted", "cuda_gan"], tmp_path)


def compare(ranks, names, tmp_path):
    job = launching.run(ranks, SCRIPT, *names, cwd=tmp_path)
    assert (job.returncode, job.stdout, job.stderr) == (0, "", ""), job.stderr
    first, *others = (pickle.loads((tmp_path / f"{n}.pickle").read_bytes()) for n in range(ranks))
    for other in others:
        np.testing.assert_equal(other, first)
    for name, (weights, history, steps) in first.items():
        expected = alone(name)
        assert (history.keys(), steps) == (expected[1].keys(), expected[2])
        pairs = zip(
            [*weights, *history.values()], [*expected[0], *expected[1].values()], strict=True
        )
        for actual, wanted in pairs:
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-5, err_msg=name)
    return first
