#!/usr/bin/env python3
"""Check every CUDA kernel on a real GPU, and time layers and networks beside PyTorch. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # The checkout itself is enough: the GPU's machine need not have Slicewright installed.
    root = Path(__file__).resolve().parents[1]
    sys.path[:0] = [str(root / "benchmarks"), str(root)]
    from gpu.command import main

    sys.exit(main())
