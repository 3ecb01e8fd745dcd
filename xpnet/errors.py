"""The errors and warnings that xpnet raises."""

import contextlib
import os
import sys
import warnings
from types import FrameType

from xpnet.job import role


class XpnetError(Exception):
    """The base of every error that is xpnet's own."""


class ShapeError(XpnetError, ValueError):
    """An array does not have the shape that an operation or a layer needs."""


class DataError(XpnetError, ValueError):
    """Data cannot be used as it is."""


class BackendError(XpnetError, ValueError):
    """A backend is unknown or cannot run here."""


class TraceError(XpnetError, TypeError):
    """Code did something that cannot be recorded in a graph."""


class CompileError(XpnetError, RuntimeError):
    """A graph cannot be compiled on this backend or machine."""


class DivergenceError(XpnetError, FloatingPointError):
    """The training loss stopped being a finite number."""


class DeviceMemoryError(XpnetError, MemoryError):
    """A step needs more GPU memory than is free."""


class ModelFileError(XpnetError, ValueError):
    """A file is damaged, foreign or newer, or does not fit the model."""


class SaveError(XpnetError, ValueError):
    """A model holds something that a file cannot."""


class RankError(XpnetError, RuntimeError):
    """The ranks of a distributed job disagree, or another one has failed."""


class BackendFallbackWarning(UserWarning):
    """A GPU was asked for, and the CPU is used instead."""


def is_internal(frame: FrameType) -> bool:
    """Tell whether a frame runs xpnet's code, or that which `with` calls it through."""
    ours = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    return frame.f_code.co_filename.startswith(ours)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the user's own line: the nearest caller outside this package."""
    if role.silent:
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and is_internal(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
