"""Saving and loading models."""

from xpnet.models.loading import load_model, register_keras_serializable
from xpnet.saving.files import load

__all__ = ["load", "load_model", "register_keras_serializable"]
