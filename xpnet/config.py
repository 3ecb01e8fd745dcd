"""The settings that Keras keeps in `keras.config`."""

import os
from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.backend import (
    backend,
    epsilon,
    floatx,
    image_data_format,
    set_epsilon,
    set_floatx,
    set_image_data_format,
)

__all__ = [
    "backend",
    "disable_traceback_filtering",
    "enable_traceback_filtering",
    "epsilon",
    "floatx",
    "image_data_format",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())


def disable_traceback_filtering() -> None:
    """Show xpnet's own frames in tracebacks, by setting `XPNET_TRACEBACK=full`."""
    os.environ["XPNET_TRACEBACK"] = "full"


def enable_traceback_filtering() -> None:
    """Leave xpnet's own frames out of tracebacks, which is the default."""
    os.environ.pop("XPNET_TRACEBACK", None)
