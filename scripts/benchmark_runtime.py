#!/usr/bin/env python3
"""Time the runtime itself beside ONNX Runtime: starting, a call, and the engine. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
    from runtime.command import main

    main()
