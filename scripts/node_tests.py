#!/usr/bin/env python3
"""Run ONNX's node tests through slicewright.backend. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
    from node_tests.command import app

    app()
