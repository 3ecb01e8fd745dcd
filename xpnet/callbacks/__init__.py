"""Callbacks: code that `fit` calls as training goes."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.callbacks.base import Callback, History, LambdaCallback
from xpnet.callbacks.base import CallbackList as CallbackList
from xpnet.callbacks.base import Logs as Logs
from xpnet.callbacks.csv_logger import CSVLogger
from xpnet.callbacks.rates import LearningRateScheduler, ReduceLROnPlateau
from xpnet.callbacks.saving import ModelCheckpoint
from xpnet.callbacks.stopping import EarlyStopping, TerminateOnNaN
from xpnet.callbacks.tensorboard import TensorBoard

__all__ = [
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "TensorBoard",
    "TerminateOnNaN",
]


if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
