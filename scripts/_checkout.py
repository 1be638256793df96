"""Runs a command from a checkout, in the checkout's own environment if this Python lacks the dependencies."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"


def run(command: str) -> None:
    if find_spec("tvm") is None:
        python = ENVIRONMENT / "bin" / "python"
        if not python.exists() or Path(sys.prefix) == ENVIRONMENT:
            sys.exit(f"error: Slicewright's dependencies are not installed. Run `make setup` in {ROOT}.")
        os.execv(python, [str(python), *sys.argv])
    sys.path[0] = str(ROOT)
    from slicewright.pipeline.cli.app import main

    main([command, *sys.argv[1:]])
