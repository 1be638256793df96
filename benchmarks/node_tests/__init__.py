"""ONNX's own node tests, run through `slicewright.backend`."""
