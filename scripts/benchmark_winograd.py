#!/usr/bin/env python3
"""Check the Winograd generator: f, g, the error of each t, and training speed. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
    from winograd.command import app

    app()
