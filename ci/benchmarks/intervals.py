"""How often the intervals of `xpnet.auto` hold the truth: python -m ci.benchmarks.intervals."""

import os
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import norm

from xpnet import auto
from xpnet.auto.scores import class_scores, number_scores
from xpnet.data import read_table

TRIALS = 1000
TRUE = {"r2": 0.8, "mae": (2 / np.pi) ** 0.5, "rmse": 1}
TRUE |= {"accuracy": norm.cdf(1), "balanced_accuracy": norm.cdf(1), "auc": norm.cdf(2**0.5)}
SIMULATIONS = [
    (30, "independent", 1),
    (300, "independent", 1),
    (300, "groups", 15),
    (300, "groups", 4),
    (300, "time", 16),
    (300, "time", 60),
]
TABLES = [
    ("california-housing.csv", "median_house_value", {}, "random"),
    ("winequality-red.csv", "alcohol", {}, "random"),
    ("auto-mpg.data", 1, {}, "random"),
    ("penguins.csv", "body_mass_g", {}, "random"),
    ("SeoulBikeData.csv", "Rented Bike Count", {}, "time"),
    ("AirQualityUCI.csv", "CO(GT)", {"missing": -200}, "time"),
]


def noise(rng, count, kind, size):
    """Return standard normal values, in `size` groups or alike over `size` rows, and clusters."""
    rows, own = np.arange(count), rng.normal(size=count)
    if kind == "groups":
        groups = rows * size // count
        return 0.8 * rng.normal(size=size)[groups] + 0.6 * own, groups
    if kind == "time":
        steps = rng.normal(size=count + size - 1)
        return np.convolve(steps, np.full(size, size**-0.5), "valid"), rows * 5 // count
    return own, None


def covered(rng, *simulation):
    """Tell for each score whether its interval holds the value that infinitely many rows give."""
    error, clusters = noise(rng, *simulation)
    signal = 2 * rng.normal(size=(len(error), 1))
    found = number_scores(signal + error[:, None], signal, ["y"], clusters).intervals
    truth = (noise(rng, *simulation)[0] > 0) * 1
    p = norm.cdf(2 * truth - 1 + error)
    found |= class_scores(truth, (p > 0.5) * 1, np.c_[1 - p, p], clusters).intervals
    return [name in found and found[name][0] <= v <= found[name][1] for name, v in TRUE.items()]


def main():
    rng = np.random.default_rng(0)
    print("| Rows | Kind | Size |", " | ".join(TRUE), "|")
    for simulation in SIMULATIONS:
        shares = np.mean([covered(rng, *simulation) for _ in range(TRIALS)], axis=0)
        print("|", " | ".join([*map(str, simulation), *(f"{s:.0%}" for s in shares)]), "|")
    warnings.simplefilter("ignore")
    print("\n| Table | Split | New rows | Within the 90% interval |")
    for name, target, reading, split in TABLES:
        table = read_table(Path(os.environ["XPNET_DATA"], "tables", name), **reading)
        table = table.take(~table.is_missing(target))
        rows = np.arange(len(table)) if split == "time" else rng.permutation(len(table))
        known, new = map(table.take, np.split(rows, [len(rows) * 4 // 5]))
        found = auto.predict(auto.train(known, target, split=split, verbose=0).model, new)
        inside = (found["lower"] <= new[target]) & (new[target] <= found["upper"])
        print(f"| {Path(name).stem} | {split} | {len(new):,} | {inside.mean():.0%} |")


if __name__ == "__main__":
    main()
