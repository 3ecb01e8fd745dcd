"""Loading models, under the names that Keras uses."""

from xpnet.models.loading import load, load_model, register_keras_serializable

__all__ = ["load", "load_model", "register_keras_serializable"]
