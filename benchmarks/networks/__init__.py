"""The whole-network benchmark behind `scripts/benchmark.py`."""

import os

# ONNX Runtime, which pnnx embeds too, reports usage unless this is set before it loads. Children inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
