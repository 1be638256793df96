#!/usr/bin/env python3
"""Time whole networks on Slicewright, ONNX Runtime, OpenVINO and ncnn. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
    from networks.command import main

    main()
