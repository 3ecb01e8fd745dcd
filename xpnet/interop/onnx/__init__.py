"""Reading and writing ONNX files."""

from xpnet.interop.onnx.reading.load import from_onnx
from xpnet.interop.onnx.reading.model import OnnxModel, Operator
from xpnet.interop.onnx.writing.export import to_onnx

__all__ = ["OnnxModel", "Operator", "from_onnx", "to_onnx"]
