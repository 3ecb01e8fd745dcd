"""Time predictions of all-MiniLM-L6-v2, imported from ONNX, beside ONNX Runtime.

The file comes from Hugging Face and stays in its cache, unless a path is given. Each library has a
process of its own, so that neither's idle threads spin while the other works.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np

from .report import print_table

# The sentences in each call, and the lengths of the calls that take turns.
CASES = {
    "1 x 8": (1, [8]),
    "1 x 16": (1, [16]),
    "1 x 6 to 30": (1, range(6, 31, 3)),
    "1 x 128": (1, [128]),
    "5 x 24": (5, [24]),
    "32 x 32": (32, [32]),
    "16 x 128": (16, [128]),
}


def sentences(count, length):
    """Return made-up tokens. All but the first sentence end in padding."""
    rng = np.random.default_rng(0)
    real = np.arange(length) < np.c_[[length, *rng.integers(length // 2, length + 1, count - 1)]]
    ids = rng.integers(1000, 30_000, real.shape) * real
    return {"input_ids": ids, "attention_mask": real.astype("int64"), "token_type_ids": 0 * ids}


def with_xpnet(path):
    from xpnet.interop import from_onnx

    return from_onnx(path).predict


def with_onnxruntime(path):
    from .with_onnxruntime import session_for

    session = session_for(path)
    return lambda x: session.run(None, x)[0]


ENGINES = {"xpnet": with_xpnet, "onnxruntime": with_onnxruntime}


def measure(predict, count, lengths, seconds):
    """Return a call's best milliseconds, the first one's seconds, and some of its results."""
    calls, times = [sentences(count, length) for length in lengths], []
    while len(times) < 4 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        results = [predict(x) for x in calls]
        times.append(time.perf_counter() - start)
    return 1000 * min(times) / len(calls), times[0] / len(calls), results[-1][-1, :4].tolist()


def main():
    parser = argparse.ArgumentParser("python -m ci.benchmarks.minilm", description=__doc__)
    parser.add_argument("path", nargs="?", help="onnx/model.onnx of Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--seconds", type=float, default=1, help="time spent timing each case")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--engine", choices=ENGINES, help=argparse.SUPPRESS)
    options, rows, ratios = parser.parse_args(), [], []
    if options.engine:
        predict = ENGINES[options.engine](options.path)
        return print(json.dumps([measure(predict, *c, options.seconds) for c in CASES.values()]))
    if not options.path:
        from huggingface_hub import hf_hub_download

        options.path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    command = [sys.executable, "-m", __spec__.name, options.path, f"--seconds={options.seconds}"]
    found = [
        json.loads(subprocess.check_output([*command, f"--engine={engine}"]))
        for engine in [*ENGINES] * options.rounds
    ]
    for name, runs in zip(CASES, zip(*found, strict=True), strict=True):
        np.testing.assert_allclose(runs[0][2], runs[1][2], atol=1e-4)
        ours, theirs = (min(ms for ms, _, _ in runs[side::2]) for side in (0, 1))
        ratios.append(theirs / ours)
        rows.append(
            [name, f"{ours:.3g} ({runs[0][1]:.1f} s)", f"{theirs:.3g}", f"{ratios[-1]:.2f}x"]
        )
    title = "Milliseconds per call (and the first call at each length)"
    print_table(title, ["sentences x tokens", *ENGINES, "speed-up"], rows)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x; the goal is 1x.")


if __name__ == "__main__":
    main()
