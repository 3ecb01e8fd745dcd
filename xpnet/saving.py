"""Saving and loading models, under the names that Keras uses."""

from typing import TYPE_CHECKING

from xpnet._base.porting import missing_from
from xpnet.models.loading import load, load_model, register_keras_serializable, save_model

__all__ = ["load", "load_model", "register_keras_serializable", "save_model"]

if not TYPE_CHECKING:
    __getattr__ = missing_from(globals())
