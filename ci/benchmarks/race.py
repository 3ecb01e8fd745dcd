"""Timing drawn networks in several libraries, each in a process of its own with a cold cache.

`draw(seed)` gives a network, which has `steps`, `dropout` and `matrix_flops()`. An engine takes
that, and returns a function that trains for some steps and gives their mean loss.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time

from . import peak
from .engines import AVX2, KEEP_MEMORY
from .report import print_table


def fitting(model, net):
    """Return the function by which xpnet trains a compiled model on the network's data."""
    x, y = net.data()

    def train(steps):
        rows = steps * net.batch_size
        fitted = model.fit(x[:rows], y[:rows], batch_size=net.batch_size, shuffle=False, verbose=0)
        return fitted.history["loss"][0]

    return train


def measure(net, engine, seconds):
    """Return the first step's seconds, the next epoch's loss, and a step's best milliseconds."""
    start = time.perf_counter()
    train, times, losses = engine(net), [], []
    train(1)
    first = time.perf_counter() - start
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        losses.append(train(net.steps))
        times.append(time.perf_counter() - start)
    return first, losses[0], 1000 * min(times) / net.steps


def main(module, description, draw, engines, shape, goal, seeds):
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds)
    parser.add_argument("--engines", nargs="+", choices=engines, default=list(engines))
    parser.add_argument("--seconds", type=float, default=1.5, help="time spent timing each case")
    parser.add_argument("--rounds", type=int, default=2, help="for xpnet and its fastest rival")
    parser.add_argument("--avx2", action="store_true", help="restrict every library to AVX2")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    options, rows, ratios = parser.parse_args(), [], []
    if options.case:
        net, engine = draw(int(options.case[0])), engines[options.case[1]]
        return print(json.dumps(measure(net, engine, options.seconds)))

    def timed(seed, engine):
        environment = os.environ | KEEP_MEMORY | (AVX2 if options.avx2 else {})
        arguments = ["--case", str(seed), engine, "--seconds", str(options.seconds)]
        command = [sys.executable, "-m", module, *arguments]
        with tempfile.TemporaryDirectory() as environment["XPNET_CACHE"]:
            return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

    flops = peak.cpu_flops()
    for seed in options.seeds:
        net, found = draw(seed), {engine: timed(seed, engine) for engine in options.engines}
        losses = {engine: loss for engine, (_, loss, _) in found.items()}
        # With dropout, each library draws its own bits.
        tolerance = {"rel_tol": 0.1, "abs_tol": 0.05} if net.dropout else {"rel_tol": 0.005}
        if not math.isclose(min(losses.values()), max(losses.values()), **tolerance):
            raise ArithmeticError(f"The losses for seed {seed} differ: {losses}")
        ms = {engine: step for engine, (*_, step) in found.items()}
        rival = min(ms.keys() - {"xpnet"}, key=ms.get, default="xpnet")
        for engine in ("xpnet", rival) * (options.rounds - 1):
            ms[engine] = min(ms[engine], timed(seed, engine)[2])
        ratios.append(ms[rival] / ms["xpnet"])
        cells = (f"{ms[e]:.3g} ({found[e][0]:.1f} s)" for e in options.engines)
        limit = 1000 * net.matrix_flops() / flops
        rows.append([str(seed), str(net), *cells, f"{ratios[-1]:.2f}x", f"{limit:.2g}"])
    title = "Milliseconds per step (and the first step, with imports and compiling)"
    print_table(title, ["seed", shape, *options.engines, "speed-up", "limit"], rows)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x; the goal is {goal}x.")
