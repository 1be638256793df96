#!/usr/bin/env python3
"""Fit the machine model's rates to this CPU, and judge them on held-out layers. See `--help`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
    from rates.command import app

    app()
