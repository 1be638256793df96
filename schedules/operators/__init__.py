"""Private: ONNX operators as lazy tensors, which each back end lowers to its own loops."""
