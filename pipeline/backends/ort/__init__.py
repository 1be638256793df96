"""The back end for ONNX Runtime, which also takes what no other back end can run."""
