import os

import pytest

import xpnet

pytest_plugins = ["lacking", "xpnet.testing"]


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    """Keep tests from reading or filling the user's own cache."""
    os.environ["XPNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    xpnet.seed(0)
