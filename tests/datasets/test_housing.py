"""The tables of house prices, against Keras's loaders on the same small files."""

import hashlib
import importlib
import os

import numpy as np
import pytest

from numerics import require
from xpnet import datasets
from xpnet.datasets import housing
from xpnet.errors import DataError

os.environ.setdefault("KERAS_BACKEND", "torch")
require("keras")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("boston_housing", {}),
        ("boston_housing", {"test_split": 0.33, "seed": 1}),
        ("california_housing", {}),
        ("california_housing", {"version": "small"}),
    ],
)
def test_the_split_is_that_of_keras(name, options, tmp_path, monkeypatch):
    monkeypatch.setenv("XPNET_DATA", str(tmp_path))
    (path := tmp_path / "housing" / f"{name}.npz").parent.mkdir()
    np.savez(path, x=np.arange(1402.0).reshape(701, 2), y=np.arange(701.0))
    with pytest.raises(DataError, match="not the published file"):
        getattr(datasets, name).load_data()
    monkeypatch.setitem(housing.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    theirs = importlib.import_module(f"keras.src.datasets.{name}")
    monkeypatch.setattr(theirs, "get_file", lambda *args, **kwargs: path)
    np.testing.assert_equal(
        getattr(datasets, name).load_data(**options), theirs.load_data(**options)
    )
