"""Turning a model into an ONNX file."""
