"""Finds the code for each kind of processor by name, so that only the kinds in use are imported.

For a kind such as `cpu` there are `bundle/cpu_record.py` with `CpuRecord`,
and `runtime/cpu.py` with `load_program`.
"""

from importlib import import_module
from pathlib import Path
from typing import Any

from slicewright.targets.processor import Kind


def record_class(kind: Kind) -> Any:
    return getattr(import_module(f"slicewright.pipeline.bundle.{kind}_record"), f"{kind.title()}Record")


def load_program(kind: Kind, folder: Path, record: Any) -> Any:
    return import_module(f"slicewright.pipeline.runtime.{kind}").load_program(folder, record)
