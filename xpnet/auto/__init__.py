"""From a table, a folder of images or a data set's name to a trained model."""

from xpnet.auto.api import evaluate, inputs, predict, train
from xpnet.auto.result import Result

__all__ = ["Result", "evaluate", "inputs", "predict", "train"]
