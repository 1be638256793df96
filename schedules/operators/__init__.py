"""Private: TE definitions of ONNX operators."""
