"""Score `xpnet.auto.train` beside scikit-learn, on the same five splits of each table.

    XPNET_DATA=folder python -m ci.benchmarks.auto_tables [NAME ...]

The files are in `folder/tables`. Exits with 1 if xpnet is 0.02 behind the better rival on any
table, is not ahead on average, or takes 20 s on a whole table.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from xpnet import auto
from xpnet.data import read_table

from .table_rivals import CASES, SEEDS, Case, rival_scores

_TOLERANCE = 0.02
_SECONDS = 20


def scores_and_seconds(case: Case) -> tuple[list[float], float]:
    """Return the score on each split, and the time of a run on the whole table."""
    frame = case.frame()
    data, reading = case.path or frame, {"missing": case.missing} if case.missing else {}
    table, task = read_table(data, **reading), "classification" if case.classes else "regression"
    assert len(table) == len(frame)
    start = time.perf_counter()
    auto.train(data, case.targets, task=task, verbose=0, **reading)
    seconds, scores = time.perf_counter() - start, []
    for seed in SEEDS:
        train, test = map(table.take, case.split(frame, seed))
        model = auto.train(train, case.targets, task=task, verbose=0).model
        scores.append(auto.evaluate(model, test)["accuracy" if case.classes else "r2"])
    return scores, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}")
    default = Path(tempfile.gettempdir(), "xpnet-table-rivals")
    parser.add_argument("--cache", type=Path, default=default, help="for scikit-learn's scores")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Of empty rows and new categories.
    print("| Table | Score | Linear | MLP | xpnet | Lead | Seconds |\n" + "|---" * 7 + "|")
    leads, times = [], []
    for name in options.names or CASES:
        linear, mlp = map(np.mean, rival_scores(name, options.cache).values())
        scores, seconds = scores_and_seconds(CASES[name])
        leads.append(np.mean(scores) - max(linear, mlp))
        times.append(seconds)
        print(
            f"| {name} | {'accuracy' if CASES[name].classes else 'R²'} | {linear:.3f} | {mlp:.3f} "
            f"| {np.mean(scores):.3f} | {leads[-1]:+.3f} | {seconds:.1f} |",
            flush=True,
        )
    print(f"\nMean lead {np.mean(leads):+.3f}, least {min(leads):+.3f}.")
    return int(min(leads) < -_TOLERANCE or np.mean(leads) <= 0 or max(times) >= _SECONDS)


if __name__ == "__main__":
    sys.exit(main())
