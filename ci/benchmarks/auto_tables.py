"""Score `xpnet.auto.train` beside its rivals, on the same five splits of each table.

    XPNET_DATA=folder python -m ci.benchmarks.auto_tables [--tuning] [--realmlp] [NAME ...]

It needs the `tables` group of dependencies, and `--tuning` also the files in `folder/tables`. The
lead is over the better of the linear model and the trees. Exits with 1 unless xpnet leads on two
thirds of the tables and trails by at most 0.01 on the rest.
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

from .table_cases import CASES, SEEDS, TUNING, UNSEEN, Case
from .table_rivals import rival_score

_TOLERANCE = 0.01


def own_scores(case: Case) -> list[tuple[float, float]]:
    """Return the score on each split, and the processor time of `train` in seconds."""
    frame = case.frame()
    table = read_table(case.path or frame, **({"missing": case.missing} if case.missing else {}))
    assert len(table) == len(frame)
    task, found = "classification" if case.classes else "regression", []
    for seed in SEEDS:
        (train, test), start = map(table.take, case.split(frame, seed)), time.process_time()
        model = auto.train(train, case.targets, task=task, verbose=0).model
        seconds = time.process_time() - start
        found.append((auto.evaluate(model, test)["accuracy" if case.classes else "r2"], seconds))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--tuning", action="store_true", help="the tables that chose the defaults")
    parser.add_argument("--realmlp", action="store_true", help="add RealMLP, which is slow")
    default = Path(tempfile.gettempdir(), "xpnet-table-rivals")
    parser.add_argument("--cache", type=Path, default=default, help="for the rivals' scores")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # Of empty rows and new categories.
    rivals, leads = ["linear", "trees", *["realmlp"] * options.realmlp], []
    heads = ["Table", "Score", *rivals, "xpnet", "Lead", f"Seconds: {', '.join(rivals[1:])}, xpnet"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name in options.names or (TUNING if options.tuning else UNSEEN):
        found = [[rival_score(r, name, seed, options.cache) for seed in SEEDS] for r in rivals]
        scores, seconds = np.mean([*found, own_scores(CASES[name])], axis=1).T
        leads.append(scores[-1] - scores[:2].max())
        cells = [name, "accuracy" if CASES[name].classes else "R²", *(f"{s:.3f}" for s in scores)]
        cells += [f"{leads[-1]:+.3f}", ", ".join(f"{s:.1f}" for s in seconds[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)
    wins = sum(lead > 1e-9 for lead in leads)
    print(f"\nAhead on {wins} of {len(leads)}.")
    print(f"Mean lead {np.mean(leads):+.3f}, least {min(leads):+.3f}.")
    return int(wins < 2 / 3 * len(leads) or min(leads) < -_TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
