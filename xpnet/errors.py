"""The errors and warnings that xpnet raises."""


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
