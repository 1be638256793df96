"""Slicewright compiles ONNX models for every processor of a machine and runs them."""
