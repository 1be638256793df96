#!/usr/bin/env python3
"""`slicewright tune`, from a checkout."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"

if __name__ == "__main__":
    if find_spec("tvm") is None:
        python = ENVIRONMENT / "bin" / "python"
        if not python.exists() or Path(sys.prefix) == ENVIRONMENT:
            sys.exit(f"error: Slicewright's dependencies are not installed. Run `make setup` in {ROOT}.")
        os.execv(python, [str(python), *sys.argv])
    sys.path[0] = str(ROOT)
    from slicewright.pipeline.cli.app import main

    main(["tune", *sys.argv[1:]])
