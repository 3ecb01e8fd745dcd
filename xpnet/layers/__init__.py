"""Layers: forward computations in Array API code, with their weights."""

from xpnet.layers.base import Layer
from xpnet.layers.convolution import Conv2D
from xpnet.layers.core import Activation, Dense, Dropout, Rescaling
from xpnet.layers.inputs import Input, InputLayer
from xpnet.layers.merging import Add, Concatenate, add, concatenate
from xpnet.layers.normalization import BatchNormalization
from xpnet.layers.pooling import AveragePooling2D, GlobalAveragePooling2D, MaxPooling2D
from xpnet.layers.reshaping import Flatten, Reshape

AvgPool2D, GlobalAvgPool2D, MaxPool2D = AveragePooling2D, GlobalAveragePooling2D, MaxPooling2D

__all__ = [
    "Activation",
    "Add",
    "AveragePooling2D",
    "AvgPool2D",
    "BatchNormalization",
    "Concatenate",
    "Conv2D",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAveragePooling2D",
    "GlobalAvgPool2D",
    "Input",
    "InputLayer",
    "Layer",
    "MaxPool2D",
    "MaxPooling2D",
    "Rescaling",
    "Reshape",
    "add",
    "concatenate",
]
