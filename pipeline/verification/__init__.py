"""Comparing a compiled model with ONNX Runtime, and repairing the layers that differ."""
