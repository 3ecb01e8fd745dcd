"""Photos and pretrained weights for tests: without them a skip, or in CI a failure."""

import os
from pathlib import Path

import pytest

from xpnet.applications import imagenet
from xpnet.datasets import download
from xpnet.errors import DataError


def _give_up(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def photo(name):
    path = Path(download.default_root()).expanduser() / "photos" / name
    if not path.exists():
        _give_up(f"{path} is missing: set XPNET_DATA")
    return path


def weights_of(network):
    try:
        return imagenet.fetch(network.repository)
    except (ModuleNotFoundError, DataError) as error:
        _give_up(str(error))
