"""Two single-threaded ranks against one, and against PyTorch's DistributedDataParallel on Gloo.

python -m ci.benchmarks.distributed [WORKLOAD [ROUNDS]]

One job of two ranks runs every contender in turn, with the same global batch, on loopback.
"""

import dataclasses
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import xpnet

from . import with_xpnet
from .drawn import find
from .engines import KEEP_MEMORY
from .launching import LOOPBACK, mpiexec
from .report import print_table
from .workloads import make_data

ONE_THREAD = dict.fromkeys(["XPNET_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
# Assumed, not measured: seconds for a message, and bytes a second for each rank.
NETWORKS = {"100 Gb/s, 2 us": (2e-6, 12.5e9), "10 Gb/s, 30 us": (30e-6, 1.25e9)}


def ours(workload, x, y, distributed):
    xpnet.seed(0)
    model = with_xpnet.build(workload, "numpy", jit=True)
    with_xpnet.set_initial_weights(model, workload)
    how = {"batch_size": workload.batch_size, "verbose": 0, "distributed": distributed}
    return lambda epochs: model.fit(x, y, epochs=epochs, **how).history["loss"][-1]


def theirs(workload, x, y, folder=None):
    import torch

    from . import with_torch

    trainer = with_torch.Trainer(workload, x, y, gpu=False)
    if folder is None:
        return trainer.fit
    rank, store = xpnet.distributed.rank(), torch.distributed.FileStore(f"{folder}/store", 2)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    module = torch.nn.Module()
    module.weights = torch.nn.ParameterList()
    for layer in trainer.network.weights:
        layer[:2] = [torch.nn.Parameter(weight.detach()) for weight in layer[:2]]
        module.weights.extend(layer[:2])
    trainer.network.optimizer = with_torch._optimizer(
        workload.optimizer, list(module.weights), workload.learning_rate, False, True
    )
    module.forward = trainer._loss
    shared = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    trainer._loss = lambda rows: shared(rows.chunk(2)[rank])
    return trainer.fit


def step_seconds(fit, steps, epochs, ranks):
    """Time a contender that so many ranks take part in. The others sleep."""
    xpnet.distributed.barrier()
    start = time.perf_counter()
    if xpnet.distributed.rank() < ranks:
        assert math.isfinite(fit(epochs))
    return (time.perf_counter() - start) / (steps * epochs)


def estimate(workload, x, y, whole):
    """Print the efficiency that measured compute times and a ring's traffic would give."""
    weights = with_xpnet.build(workload, "numpy").trainable_weights
    size, table = sum(4 * math.prod(weight.shape) for weight in weights), []
    for ranks in (8, 64):
        share = dataclasses.replace(workload, batch_size=-(-workload.batch_size // ranks))
        rows = min(len(x) // share.batch_size, 500) * share.batch_size
        fit, times = ours(share, x[:rows], y[:rows], False), []
        for _ in range(4):
            start = time.perf_counter()
            fit(1)
            times.append((time.perf_counter() - start) * share.batch_size / rows)
        for name, (latency, bandwidth) in NETWORKS.items():
            sums = 2 * math.log2(ranks) * latency + 2 * (1 - 1 / ranks) * size / bandwidth
            fixed, growing = whole / ranks / (min(times) + sums), whole / (whole + sums)
            cells = f"{min(times) * 1e3:.3f}", f"{sums * 1e3:.3f}", f"{fixed:.0%}", f"{growing:.0%}"
            table.append([str(ranks), name, *cells])
    header = ["ranks", "network", "ms on a share", "ms to sum", "same batch", "batch times ranks"]
    print_table(f"Estimated efficiency, with {size:,} bytes of gradients", header, table)


def compare(folder, name="convnet", rounds="5"):
    workload = find(name)
    steps = workload.short_rows // workload.batch_size
    x, y = make_data(workload, steps * workload.batch_size)
    half = dataclasses.replace(workload, batch_size=workload.batch_size // 2)
    contenders = {  # Each with its epochs and ranks.
        "xpnet, one rank": (ours(workload, x, y, False), 2, 1),
        "xpnet, two ranks": (ours(workload, x, y, True), 4, 2),
        "xpnet, two halves without a sum": (ours(half, x[::2].copy(), y[::2], False), 4, 2),
        "PyTorch, one process": (theirs(workload, x, y), 1, 1),
        "PyTorch DDP, two ranks": (theirs(workload, x, y, folder), 1, 2),
    }
    runs = {title: [] for title in contenders}
    for _ in range(1 + int(rounds)):  # The first warms up.
        for title, (fit, epochs, ranks) in contenders.items():
            runs[title].append(step_seconds(fit, steps, epochs, ranks))
    if not xpnet.distributed.rank():
        best = {title: min(times[1:]) for title, times in runs.items()}
        pair = best["xpnet, two ranks"]
        table = [
            [t, f"{s * 1e3:.2f}", f"{statistics.median(runs[t][1:]) * 1e3:.2f}", f"{s / pair:.2f}x"]
            for t, s in best.items()
        ]
        print_table(name, ["", "best ms a step", "median", "xpnet's two ranks are"], table)
        estimate(workload, x, y, best["xpnet, one rank"])


def main(*arguments):
    if xpnet._base.job.place().size > 1:
        return compare(*arguments)
    environment = os.environ | LOOPBACK | ONE_THREAD | KEEP_MEMORY | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        command = [*mpiexec(2), sys.executable, "-m", __spec__.name, folder, *arguments]
        subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
