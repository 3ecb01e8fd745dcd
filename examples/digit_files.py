"""The rows that digits_csv.py and one_digit.py train and test on."""

import sys
import warnings

import numpy as np

import xpnet

LAYOUT = "Each row must hold a digit from 0 to 9, then 784 whole pixel values from 0 to 255."


def load(train_path, test_path):
    """Return `(pixels, labels)` for training and for testing. With no file, they are MNIST's."""
    if train_path is None:
        if test_path is not None:
            sys.exit("--test needs a file to train on too.")
        mnist = xpnet.datasets.load("mnist")
        return (
            (mnist.x_train.reshape(-1, 784), mnist.y_train),
            (mnist.x_test.reshape(-1, 784), mnist.y_test),
        )
    x, y = read(train_path)
    if len(y) < 20 or len(set(y)) < 2:
        sys.exit(
            f"Cannot train on {train_path!r}: it takes 20 rows and 2 different digits in the "
            f"first column, not {len(y)} and {len(set(y))}."
        )
    if test_path is not None:
        return (x, y), read(test_path)
    train, test = xpnet.data.split_rows(len(y), 0.2, strata=y)
    return (x[train], y[train]), (x[test], y[test])


def read(path):
    """Read a CSV file, with or without the header `label,pixel0,...`, or exit with the reason."""
    try:
        with open(path, encoding="utf-8-sig") as file, warnings.catch_warnings(action="ignore"):
            header = file.readline().lower().startswith(("label", '"label'))
            file.seek(0)
            table = np.loadtxt(
                file, "float32", comments=None, delimiter=",", skiprows=int(header), ndmin=2
            )
        check(table)
    except OSError as error:
        sys.exit(f"Cannot read {path!r}: {error.strerror or error}.")
    except ValueError as error:
        sys.exit(f"Cannot use {path!r}: {str(error).split('; use')[0].rstrip('.')}.\n{LAYOUT}")
    return table[:, 1:].astype(np.uint8), table[:, 0].astype(np.int64)


def check(table):
    if not len(table):
        raise ValueError("it has no rows")
    if table.shape[1] != 785:
        raise ValueError(f"it has {table.shape[1]} columns, not 785")
    wrong = table != np.clip(np.round(table), 0, [9] + [255] * 784, dtype=np.float32)
    if wrong.any():
        row, column = np.unravel_index(wrong.argmax(), wrong.shape)
        raise ValueError(f"data row {row + 1}, column {column + 1} holds {table[row, column]:g}")
