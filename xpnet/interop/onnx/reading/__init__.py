"""Turning an ONNX file into a model."""
