"""Time and peak memory of saving and loading 100 MB of weights, against bare safetensors.

Run `python -m ci.benchmarks.saving [FOLDER]`. Both sides sync the file and its folder, and both
read from the page cache.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import safetensors.numpy

import xpnet

from .memory import peak_resident_bytes
from .report import print_table

ROUNDS = 21
WIDTH, DEPTH = 2048, 6
BASELINES = {
    "save": "bare save",
    "save_weights": "bare save",
    "load": "bare load",
    "load_weights": "bare load and assign",
}


def _actions(folder):
    stack = [xpnet.layers.Dense(WIDTH, "relu") for _ in range(DEPTH)]
    model = xpnet.Sequential([xpnet.Input((WIDTH,)), *stack])
    for number, weight in enumerate(model.weights):
        weight.name = f"weight_{number}"  # The same in every process.
    arrays = {weight.name: weight.storage for weight in model.weights}

    def bare_save():
        safetensors.numpy.save_file(arrays, folder / "bare")
        for path in (folder / "bare", folder):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    def bare_load_and_assign():
        found = safetensors.numpy.load_file(folder / "bare")
        for weight in model.weights:
            weight.store(found[weight.name])

    return {
        "bare save": bare_save,
        "save": lambda: model.save(folder / "model"),
        "save_weights": lambda: model.save_weights(folder / "weights"),
        "bare load": lambda: safetensors.numpy.load_file(folder / "bare"),
        "load": lambda: xpnet.load(folder / "model"),
        "bare load and assign": bare_load_and_assign,
        "load_weights": lambda: model.load_weights(folder / "weights"),
    }


def _growth(folder, name):
    action = _actions(folder)[name]
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    before = peak_resident_bytes()
    action()
    return peak_resident_bytes() - before


def main(folder):
    actions = _actions(folder)
    seconds = {name: [] for name in actions}
    for _ in range(ROUNDS):
        for name, action in actions.items():
            start = time.perf_counter()
            action()
            seconds[name].append(time.perf_counter() - start)
    median, rows = {name: statistics.median(times) for name, times in seconds.items()}, []
    size = (folder / "bare").stat().st_size
    for name in actions:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            growth = fresh_process.submit(_growth, folder, name).result()
        ratio = median[name] / median[BASELINES.get(name, name)]
        rows.append([name, f"{1e3 * median[name]:.0f}", f"{ratio:.2f}", f"{growth / size:.2f}"])
    print_table(
        f"{size / 1e6:.0f} MB of weights, median of {ROUNDS} alternating rounds",
        ["", "ms", "times bare", "peak memory added, in copies"],
        rows,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        main(Path(scratch))
