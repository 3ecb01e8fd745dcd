"""Reading Keras's model files, without Keras."""

from xpnet.interop.keras.load import from_keras

__all__ = ["from_keras"]
