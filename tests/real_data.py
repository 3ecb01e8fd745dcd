"""Full data sets for tests, which never download."""

from pathlib import Path

from lacking import give_up
from xpnet import datasets
from xpnet.datasets import catalogue, download


def outside_file(folder, name):
    """A public table, photo or model that is kept beside the data sets."""
    if not (path := Path(download.default_root()).expanduser() / folder / name).exists():
        give_up(f"{path} is missing: set XPNET_DATA")
    return path


def load_or_skip(name):
    """The data set if it is already on disk; otherwise a skip, or in CI a failure."""
    folder = Path(download.default_root()).expanduser() / name
    if not all((folder / file.name).exists() for file in catalogue.SOURCES[name].files):
        give_up(f"{name} is not in {folder}: set XPNET_DATA")
    return datasets.load(name)
