#!/usr/bin/env python3
"""Measure the engine: deadlines, overload, its own cost, serving, batching and a soak. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
    from scheduling.command import app

    app()
