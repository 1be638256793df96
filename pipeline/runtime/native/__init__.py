"""The runtime that is written in C."""

from pathlib import Path

SOURCES = Path(__file__).parent
