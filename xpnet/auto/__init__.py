"""From a table, a folder of images or a data set's name to a trained model."""

from xpnet.auto.api import evaluate, inputs, predict, train
from xpnet.auto.result import Result
from xpnet.auto.scores import Scores

__all__ = ["Result", "Scores", "evaluate", "inputs", "predict", "train"]
