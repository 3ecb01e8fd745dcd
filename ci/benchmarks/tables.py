"""Seconds to read large CSV files, beside pandas: `python -m ci.benchmarks.tables [NAME ...]`."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import xpnet

from .report import print_table

ROUNDS = 3


def pixels():
    """Fashion-MNIST as Kaggle has it: 60,000 rows of a label and 784 pixels."""
    data = xpnet.datasets.load("fashion-mnist")
    columns = {f"pixel{n}": each for n, each in enumerate(data.x_train.reshape(-1, 784).T)}
    return {"label": data.y_train, **columns}


def mixed():
    """500,000 rows of ten decimals with gaps, three categories and a date."""
    rng, rows = np.random.default_rng(0), 500_000
    values = rng.normal(size=(10, rows)).round(5)
    values[rng.random(values.shape) < 0.02] = np.nan
    return {
        **{f"x{n}": each for n, each in enumerate(values)},
        **{f"kind{n}": rng.choice(["north", "south", "far, far east"], rows) for n in range(3)},
        "day": np.datetime64("2015-01-01") + rng.integers(3000, size=rows),
    }


def seconds(read, path):
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def main(names):
    rows = []
    for make in (pixels, mixed):
        if names and make.__name__ not in names:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            frame = pl.DataFrame(make(), nan_to_null=True)
            frame.write_csv(path)
            readers = (xpnet.data.read_table, pd.read_csv, pl.read_csv)
            rounds = [[seconds(read, path) for read in readers] for _ in range(ROUNDS)]
        shape = f"{make.__name__}, {frame.height:,} x {frame.width}"
        rows.append([shape, *(f"{each:.2f}" for each in np.median(rounds, axis=0))])
    print_table(
        "Seconds to read a CSV file",
        ["File", "read_table", "pandas.read_csv", "polars.read_csv"],
        rows,
    )


if __name__ == "__main__":
    main(sys.argv[1:])
