"""How a step divides among cores, and how two trainings share them."""

import os
import statistics
from contextlib import ExitStack, closing

from . import with_xpnet
from .drawn import find
from .inference import apart
from .report import print_table
from .worker import Worker
from .workloads import make_data

CORES = 16


def _runs(name, engines, seconds):
    """Time `engines` at the same moment, and return each one's runs."""
    workload = find(name)
    rows = workload.short_rows - workload.short_rows % workload.batch_size
    with ExitStack() as stack:
        workers = [
            stack.enter_context(closing(Worker("numpy", engine, name, rows, seconds)))
            for engine in engines
        ]
        for worker in workers:
            worker.wait_until_ready(None)
        for worker in workers:
            worker.start()
        return [worker.measure(None)["runs_ms"] for worker in workers]


def _division(name):
    """From one thread's profile: the share that cannot be divided, and how finely the rest is."""
    os.environ["XPNET_THREADS"] = "1"
    workload = find(name)
    x, y = make_data(workload, workload.batch_size)
    passes = with_xpnet.build(workload, "numpy").profile(x, y, batch_size=len(x)).passes
    total = sum(each.seconds for each in passes)
    chunks = [each.chunks for each in passes if each.chunks > 1] or [1]
    weights = [each.seconds for each in passes if each.chunks > 1] or [1]
    spread = sum(each.seconds * -(-each.chunks // CORES) / each.chunks for each in passes)
    return {
        "passes": len(passes),
        "serial": sum(each.seconds for each in passes if each.chunks == 1) / total,
        "chunks": statistics.harmonic_mean(chunks, weights),
        "bound": total / spread,
    }


def run(options):
    results, table = {}, []
    for name in options.workloads:
        turns = [
            [
                _runs(name, engines, options.seconds / 2)
                for engines in (["xpnet"], ["xpnet-one-thread"], ["xpnet"] * 2)
            ]
            for _ in range(min(options.rounds, 2))
        ]
        alone, single = (min(min(turn[side][0]) for turn in turns) for side in (0, 1))
        # The fastest run of a pair may have come after the other process had finished.
        pair = min(max(map(statistics.median, turn[2])) for turn in turns)
        result = {"ms": alone, "one_thread_ms": single, "pair_ms": pair} | apart(_division, name)
        results[name] = result
        table.append(
            [
                name,
                f"{single / alone:.2f}x",
                f"{pair / alone:.2f}x",
                str(result["passes"]),
                f"{result['serial']:.1%}",
                f"{result['chunks']:.0f}",
                f"{result['bound']:.1f}x",
            ]
        )
    header = ["workload", "all threads against one", "slowdown of two at once", "passes"]
    print_table("Sharing cores", [*header, "serial", "chunks", f"bound at {CORES} cores"], table)
    return {"results": results}
