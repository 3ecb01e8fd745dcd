"""Test accuracy on the full data sets, against what these networks are known to reach."""

import time

import numpy as np

import xpnet

from .report import print_table
from .workloads import WORKLOADS

# Workload, data set, epochs, the least acceptable accuracy.
RUNS = [("fashion_mlp", "fashion-mnist", 10, 0.875), ("convnet", "mnist", 5, 0.986)]


def _train(name, dataset, epochs, backend):
    from .with_xpnet import build

    workload, data = WORKLOADS[name], xpnet.datasets.load(dataset)
    x_train, x_test = (
        x.reshape(-1, *workload.shape) / np.float32(255) for x in (data.x_train, data.x_test)
    )
    xpnet.seed(0)
    model = build(workload, xpnet.get_backend(backend, fallback=False), jit=True)
    start = time.perf_counter()
    model.fit(x_train, data.y_train, epochs=epochs, batch_size=workload.batch_size, verbose=0)
    seconds = time.perf_counter() - start
    return float(np.mean(model.predict(x_test).argmax(1) == data.y_test)), seconds


def run(options):
    results, rows = {"ok": True}, []
    for name, dataset, epochs, least in RUNS:
        accuracy, seconds = _train(name, dataset, epochs, options.backend)
        results[name] = {"accuracy": accuracy, "seconds": seconds}
        results["ok"] &= accuracy >= least
        shown = f"{accuracy:.2%}" + ("" if accuracy >= least else " FAILED")
        rows.append([name, dataset, str(epochs), f"{seconds:.1f}", shown, f"{least:.1%}"])
    header = ["workload", "data set", "epochs", "seconds", "accuracy", "at least"]
    print_table("Test accuracy, seed 0", header, rows)
    return results
