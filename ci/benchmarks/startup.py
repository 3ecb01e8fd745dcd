"""Seconds from starting Python to having imported xpnet, and to having trained one step."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from .report import print_table
from .worker import ROOT

REPEATS = 3

FIRST_STEP = """
import numpy as np
import xpnet
from ci.benchmarks.with_xpnet import build
from ci.benchmarks.workloads import WORKLOADS

convnet = WORKLOADS["convnet"]
rows = convnet.batch_size
model = build(convnet, xpnet.get_backend({backend!r}, fallback=False), jit=True)
x = np.ones((rows, *convnet.shape), np.float32)
model.fit(x, np.arange(rows) % 10, epochs=1, batch_size=rows, verbose=0)
"""

RESNET_STEP = """
import numpy as np
import xpnet

model = xpnet.applications.ResNet18(weights=None, classes=10, backend={backend!r})
model.compile("adam", "crossentropy", jit=True)
model.fit(np.ones((8, 224, 224, 3), np.uint8), np.arange(8), batch_size=8, verbose=0)
"""


def _seconds(source, cache):
    # The child reads the system-wide monotonic clock, so its shutdown is not counted.
    command = [sys.executable, "-c", f"{source}\nimport time; print(time.monotonic())"]
    start = time.monotonic()
    end = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"XPNET_CACHE": cache})
    return float(end) - start


def run(options):
    first_step = FIRST_STEP.format(backend=options.backend)
    stages = {
        "import numpy": "import numpy",
        "import xpnet": "import xpnet",
        "first convnet step, cold cache": first_step,
        "first convnet step, warm cache": first_step,
        "first ResNet-18 step, cold cache": RESNET_STEP.format(backend=options.backend),
    }
    times = {stage: [] for stage in stages}
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            for stage, source in stages.items():
                times[stage].append(_seconds(source, cache))
    medians = {stage: statistics.median(seconds) for stage, seconds in times.items()}
    print_table(
        f"Start-up, median of {REPEATS}",
        ["from process start to", "seconds"],
        [[stage, f"{seconds:.2f}"] for stage, seconds in medians.items()],
    )
    return medians
