"""`predict` and `evaluate` against ONNX Runtime, on one row and on many."""

import math
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import xpnet

from . import with_xpnet
from .drawn import find
from .report import print_table
from .workloads import make_data, matrix_flops

RESNET = "resnet18"
MANY_FLOPS = 2e10  # In a call on many rows.
MOST_ROWS = 8192
BATCH_SIZES = (4, 16, 64, 256, MOST_ROWS)  # ONNX Runtime counts at its best.


def _seconds(function, *arguments):
    """The fastest of the runs that fit in a quarter of a second. Short calls go in bunches."""
    function(*arguments)
    runs, calls, end = [], 1, time.perf_counter() + 0.25
    while time.perf_counter() < end or len(runs) < 3:
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        runs.append((time.perf_counter() - start) / calls)
        calls = math.ceil(0.005 / runs[-1])
    return min(runs)


def _case(name):
    """Return the model, its rows and their labels."""
    if name == RESNET:
        model = xpnet.applications.ResNet18(weights=None)
        model.compile("adam", "crossentropy")
        x = np.random.default_rng(0).integers(0, 256, (32, 224, 224, 3)).astype(np.float32)
        return model, x, np.arange(32)
    workload = find(name)
    model = with_xpnet.build(workload, "numpy")
    with_xpnet.set_initial_weights(model, workload)
    rows = MANY_FLOPS * 3 * workload.batch_size / matrix_flops(workload)
    return model, *make_data(workload, min(MOST_ROWS, 2 ** round(math.log2(rows))))


def _export(name, folder):
    from . import with_onnxruntime

    model, x, _ = _case(name)
    if name == RESNET:
        xpnet.interop.to_onnx(model, folder / "model.onnx")
    else:
        file, x = with_onnxruntime.export(find(name), x)
        (folder / "model.onnx").write_bytes(file)
    np.save(folder / "x.npy", x)


def _ours(name, folder):
    model, x, y = _case(name)
    imported = xpnet.interop.from_onnx(folder / "model.onnx")
    return {
        "one": _seconds(model.predict, x[:1]),
        "many": _seconds(model.predict, x),
        "evaluate": _seconds(model.evaluate, x, y),
        "imported": _seconds(imported.predict, np.load(folder / "x.npy")),
        "rows": len(x),
    }


def _theirs(name, folder):
    from .with_onnxruntime import predictor

    file, x = (folder / "model.onnx").read_bytes(), np.load(folder / "x.npy")
    sizes = {min(size, len(x)) for size in BATCH_SIZES}
    return {
        "one": min(_seconds(predictor(file, 1, threads), x[:1]) for threads in (1, None)),
        "many": min(_seconds(predictor(file, size), x) for size in sizes),
    }


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        return fresh_process.submit(function, *arguments).result()


def run(options):
    results, table = {}, []
    for name in [*options.workloads, *[RESNET] * (not options.drawn)]:
        with tempfile.TemporaryDirectory() as folder:
            apart(_export, name, Path(folder))
            turns = [
                [apart(side, name, Path(folder)) for side in (_ours, _theirs)]
                for _ in range(min(options.rounds, 2))
            ]
        ours, theirs = (
            {key: min(turn[key] for turn in side) for key in side[0]}
            for side in zip(*turns, strict=True)
        )
        results[name] = {"xpnet": ours, "onnxruntime": theirs}
        table.append(
            [
                name,
                f"{ours['one'] * 1e6:,.1f}",
                f"{theirs['one'] / ours['one']:.2f}x",
                f"{ours['rows']:,}",
                f"{ours['many'] * 1e3:.3g}",
                *(f"{theirs['many'] / ours[key]:.2f}x" for key in ("many", "evaluate", "imported")),
            ]
        )
    header = [
        "workload",
        "one row, us",
        "speed-up",
        "rows",
        "ms",
        "speed-up",
        "evaluate",
        "imported",
    ]
    print_table("predict against ONNX Runtime", header, table)
    ratios = [
        r["onnxruntime"]["one"] / r["xpnet"]["one"] for n, r in results.items() if n != RESNET
    ]
    print(f"\nOne row, ResNet-18 apart: geometric mean {statistics.geometric_mean(ratios):.2f}x")
    return {"results": results}
