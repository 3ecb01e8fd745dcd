"""The folder for what the compilers keep between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("XPNET_CACHE") or platformdirs.user_cache_path("xpnet"))
