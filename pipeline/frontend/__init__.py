"""Private: ONNX in. Checks and normalises a model."""
