"""Full data sets for tests, which never download."""

import os
from pathlib import Path

import pytest

from xpnet import datasets
from xpnet.datasets import catalogue, download


def load_or_skip(name):
    """The data set if it is already on disk; otherwise a skip, or in CI a failure."""
    folder = Path(download.default_root()).expanduser() / name
    if not all((folder / file.name).exists() for file in catalogue.SOURCES[name].files):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not in {folder}: set XPNET_DATA")
    return datasets.load(name)
