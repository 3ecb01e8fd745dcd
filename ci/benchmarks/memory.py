"""Peak resident memory, epoch by epoch, while `fit` trains on 60,000 uint8 images."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import xpnet

from .report import print_table

ROWS = 60_000
EPOCHS = 5


def peak_resident_bytes():
    # Unlike getrusage, this does not start from the parent process's peak.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _growth_by_epoch(backend):
    sample = xpnet.datasets.load("fashion-sample")
    picks = np.arange(ROWS) % len(sample.x_train)
    x, y = sample.x_train[picks], sample.y_train[picks]
    layers = xpnet.layers
    model = xpnet.Sequential(
        [
            xpnet.Input(x.shape[1:]),
            layers.Rescaling(1 / 255),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dense(10),
        ],
        backend=xpnet.get_backend(backend, fallback=False),
    )
    model.compile(optimizer="adam", loss="crossentropy", metrics=["accuracy"])
    # Loading the compiler costs the same for any data set, so it belongs in the baseline.
    model.fit(x[:100], y[:100], epochs=1, batch_size=100, verbose=0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to the present size.
    baseline, growth = peak_resident_bytes(), []

    class Record(xpnet.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            growth.append(peak_resident_bytes() - baseline)

    model.fit(x, y, epochs=EPOCHS, batch_size=100, verbose=0, callbacks=[Record()])
    return {"baseline_bytes": baseline, "float_copy_bytes": 4 * x.size, "growth_bytes": growth}


def run(options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        result = fresh_process.submit(_growth_by_epoch, options.backend).result()
    print_table(
        f"Peak memory above the {result['baseline_bytes'] / 1e6:.0f} MB held before fit; "
        f"a float32 copy of the images would add {result['float_copy_bytes'] / 1e6:.0f} MB",
        ["after epoch", *(str(epoch + 1) for epoch in range(EPOCHS))],
        [["MB", *(f"{size / 1e6:.1f}" for size in result["growth_bytes"])]],
    )
    return result
