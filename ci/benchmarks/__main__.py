"""Measure xpnet's speed beside PyTorch and JAX, and its start-up, memory and accuracy."""

import argparse
import importlib.metadata
import json
import os
import platform
import sys
from pathlib import Path

import xpnet

from . import accuracy, inference, memory, scaling, speed, startup
from .drawn import name_of
from .engines import AVX2, ENGINES, ONLY_ON_REQUEST
from .workloads import WORKLOADS

PARTS = {
    "speed": speed,
    "inference": inference,
    "scaling": scaling,
    "startup": startup,
    "memory": memory,
    "accuracy": accuracy,
}
LIBRARIES = {"numpy", "llvmlite", "torch", "jax", "onnxruntime", "cupy-cuda12x", "cupy-cuda13x"}


def parse_options():
    parser = argparse.ArgumentParser("python -m ci.benchmarks", description=__doc__)
    add = parser.add_argument
    add("--backend", choices=ENGINES, default="numpy")
    add("--workloads", nargs="+", choices=WORKLOADS, help="default: all")
    add("--drawn", nargs=2, type=int, metavar=("SEED", "COUNT"), help="time drawn networks")
    add("--avx2", action="store_true", help="restrict every library to AVX2")
    add("--engines", nargs="+", choices=ENGINES["cupy"], help="default: xpnet and its rivals")
    add(
        "--parts",
        nargs="+",
        choices=PARTS,
        help="default: all; only speed on a GPU, or when workloads or engines are named",
    )
    add("--seconds", type=float, help="time spent timing each case; default: 4, on a GPU 1.5")
    add("--rounds", type=int, help="turns for xpnet and its fastest rival; default: 4, on a GPU 1")
    add("--full", action="store_true", help="epochs of 50,000 to 60,000 rows for every case")
    add("--rows", type=int, help="epochs of so many rows, to try the harness out")
    add(
        "--precision",
        choices=("equal", "defaults"),
        help="on a GPU, rivals only in float32, or only with their default TF32; default: both",
    )
    add("--timeout", type=float, default=150, help="seconds to compile in, and to be timed in")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    options = parser.parse_args()
    gpu, known = options.backend == "cupy", ENGINES[options.backend]
    if unknown := set(options.engines or ()) - set(known):
        parser.error(f"{', '.join(sorted(unknown))} needs --backend cupy")
    if options.drawn:
        first, count = options.drawn
        options.workloads = [*(options.workloads or ()), *map(name_of, range(first, first + count))]
    narrowed = gpu or options.avx2 or options.workloads or options.engines
    options.parts = options.parts or (["speed"] if narrowed else list(PARTS))
    options.workloads = list(dict.fromkeys(options.workloads or WORKLOADS))
    wanted = options.engines or set(known) - ONLY_ON_REQUEST[options.backend]
    if gpu and options.precision and not options.engines:
        tf32 = options.precision == "defaults"
        wanted = {"xpnet", *(engine for engine in wanted if known[engine].tf32 == tf32)}
    options.engines = [engine for engine in known if engine in wanted]
    options.seconds = options.seconds or (1.5 if gpu else 4)
    options.rounds = options.rounds or (1 if gpu else 4)
    return options


def describe_machine(backend):
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    machine = {
        "cpu": cpu.strip(" \t:") or platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
    }
    if backend == "cupy":
        machine["gpu"] = xpnet.get_backend("cupy").model
    installed = {package.name: package.version for package in importlib.metadata.distributions()}
    return machine | {name: installed[name] for name in sorted(LIBRARIES & set(installed))}


def main():
    options = parse_options()
    sys.stdout.reconfigure(line_buffering=True)
    # These pin OpenBLAS to slower kernels; the processes started from here inherit their absence.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    os.environ.update(AVX2 if options.avx2 else {})
    try:
        xpnet.get_backend(options.backend, fallback=False)
    except xpnet.errors.BackendError as error:
        sys.exit(str(error))
    report = {"machine": describe_machine(options.backend)}
    print(", ".join(f"{key} {value}" for key, value in report["machine"].items()))

    def record(part, result):
        report[part] = result
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))

    options.record = record  # A long part also records what it has so far.
    for part in options.parts:
        record(part, PARTS[part].run(options))
    sys.exit(0 if all(result.get("ok", True) for result in report.values()) else 1)


if __name__ == "__main__":
    main()
