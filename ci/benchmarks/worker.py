"""One engine on one workload, in a process of its own.

The process prepares, says so, and waits for its turn: many can compile at once and still be timed
one at a time.
"""

import importlib
import json
import math
import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .drawn import find
from .engines import ENGINES, environment_of
from .memory import peak_resident_bytes
from .workloads import make_data

ROOT = Path(__file__).parents[2]
MAX_EPOCHS = 10
MAX_RUNS = 5


class WorkerError(Exception):
    pass


class Worker:
    """The parent's handle on a worker process."""

    def __init__(self, backend, engine, workload, rows, seconds):
        environment = os.environ | environment_of(backend, engine)
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (see `close`)
        arguments = json.dumps([backend, engine, workload, rows, seconds])
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            cwd=ROOT,
            env=environment,
        )

    def wait_until_ready(self, timeout):
        self._receive(timeout, "preparing")

    def start(self):
        self.process.stdin.close()

    def measure(self, timeout):
        self.start()
        return self._receive(timeout, "timing")

    def _receive(self, timeout, stage):
        if not select.select([self.process.stdout], [], [], timeout)[0]:
            raise WorkerError(f"ran out of time while {stage}")
        if reply := self.process.stdout.readline():
            return json.loads(reply)
        status = self.process.wait()
        self.log.seek(0)
        raise WorkerError(f"exited with status {status} while {stage}\n{self.log.read()[-3000:]}")

    def close(self):
        self.process.kill()
        self.process.wait()
        for stream in (self.process.stdin, self.process.stdout, self.log):
            stream.close()


def _time(trainer, epochs):
    start = time.perf_counter()
    loss = trainer.fit(epochs)
    if not math.isfinite(loss):
        raise ArithmeticError(f"the loss is {loss}")
    return time.perf_counter() - start, loss


def _measure(trainer, steps, seconds):
    """Time calls of `fit` for about `seconds`, after an epoch of warm-up."""
    _, warm_loss = _time(trainer, 1)
    spent, _ = _time(trainer, 1)
    runs = [spent]
    epochs = max(1, min(MAX_EPOCHS, int(seconds / 3 / spent)))
    while len(runs) < MAX_RUNS and spent + epochs * min(runs) < seconds:
        elapsed, _ = _time(trainer, epochs)
        runs.append(elapsed / epochs)
        spent += elapsed
    runs = [1000 * epoch / steps for epoch in runs]
    return {"ms": min(runs), "runs_ms": runs, "epochs_per_run": epochs, "loss": warm_loss}


def main(backend, engine, name, rows, seconds):
    # Keep standard output for replies; whatever a library prints goes to the log.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    library, options, _ = ENGINES[backend][engine]
    workload, gpu = find(name), backend == "cupy"
    module = importlib.import_module(f".with_{library}", __package__)
    trainer = module.Trainer(workload, *make_data(workload, rows), gpu, **options)
    print(json.dumps("ready"), file=replies, flush=True)
    sys.stdin.read()
    result = _measure(trainer, rows // workload.batch_size, seconds)
    result["bytes"] = trainer.device_bytes() if gpu else peak_resident_bytes()
    print(json.dumps(result), file=replies, flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
