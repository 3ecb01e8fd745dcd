"""Bringing models in from other tools, and shipping them out."""

from xpnet.interop.c import to_c
from xpnet.interop.keras import from_keras
from xpnet.interop.onnx import from_onnx, to_onnx

__all__ = ["from_keras", "from_onnx", "to_c", "to_onnx"]
