"""Computers with old cards, old drivers or several GPUs, each emulated in a process of its own."""

import subprocess
import sys

import pytest

from gpus import emulated

pytestmark = pytest.mark.usefixtures("computer")


def output_of(code, cards, **variables):
    command = [sys.executable, "-c", f"import emulator, numpy as np, xpnet\n{code}"]
    done = subprocess.run(command, env=emulated(cards) | variables, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("card", "driver", "advice"),
    [
        (61, 13000, ["compute capability is 6.1, and 7.5", "uninstall cupy-cuda13x", "[cuda12]"]),
        (37, 13000, ["compute capability is 3.7", "No version of CuPy"]),
        (61, 12020, ["driver is for CUDA 12", "uninstall cupy-cuda13x", "[cuda12]"]),
        (37, 11040, ["driver is for CUDA 11", "compute capability is below 5.0"]),
    ],
)
def test_an_old_card_or_driver_gets_advice_that_can_work(card, driver, advice):
    code = f"emulator.computer.driver_version = {driver}\nprint(xpnet.get_backend('cupy').name)"
    said = output_of(code, str(card))
    assert said.startswith("numpy") and "runs on the CPU instead" in said
    assert all(words in said for words in advice), said
    assert "[cuda13]" not in said


def test_a_full_gpu_is_not_blamed_on_the_installation():
    code = "emulator.computer.free_bytes = lambda device: 0\nxpnet.get_backend('cupy')"
    said = output_of(code, "90")
    assert "GPU 0 is full or taken" in said and "pip" not in said


def test_a_taken_first_gpu_does_not_keep_xpnet_off_the_second():
    code = """emulator.computer.taken = {0}
model = xpnet.Sequential([xpnet.layers.Dense(1, kernel_initializer="ones")], backend="cupy:1")
print(model.backend, model.predict([[1.0, 2.0]]).item())"""
    assert output_of(code, "90,75") == "<xpnet backend cupy:1> 3.0\n"


def test_info_goes_on_past_a_card_that_is_too_old():
    said = output_of("from xpnet.cli.info import gpus\nprint(gpus())", "61,75")
    assert "'backend cupy:0': 'Not usable." in said
    assert "'backend cupy:1': 'GPU, Emulated sm_75, 4.0 of 4.0 GiB free, compiled'" in said


def test_the_newest_cards_pass_the_self_test():
    """NVRTC has another optimiser for them."""
    assert "free, compiled'" in output_of("from xpnet.cli.info import gpus\nprint(gpus())", "120")


RANK = """
import cupy
model = xpnet.Sequential([xpnet.layers.Dense(2)], backend={!r})
model.compile("adam", "crossentropy", ["auc"])
x, y = np.eye(8, 3, dtype="float32"), np.arange(8) % 2

def batches():  # Another thread reads them.
    yield cupy.asarray(x), cupy.asarray(y)

model.fit(batches, validation_data=(x, y), verbose=0, distributed=False)
from concurrent.futures import ThreadPoolExecutor
ThreadPoolExecutor().submit(model.predict, x[:2]).result()
ThreadPoolExecutor().submit(model.get_weights).result()
print(model.backend, emulator.computer.contexts, emulator.computer.counts["replay"])
"""


@pytest.mark.parametrize(("local_rank", "name"), [(1, "cupy"), (0, "cupy:1")])
def test_a_rank_opens_no_context_but_on_its_own_gpu(local_rank, name):
    place = {"PMI_RANK": "3", "PMI_SIZE": "4", "MPI_LOCALRANKID": str(local_rank)}
    assert output_of(RANK.format(name), "90,75", **place) == "<xpnet backend cupy:1> {1} 3\n"
