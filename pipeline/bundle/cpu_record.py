"""What a bundle stores of its CPU code. A stored format: add fields only with defaults.

The libraries' interface, in `driver.h`, is part of the format.
"""

from pydantic import BaseModel

from slicewright.schedules.workloads import View

VERSION = 1


class ArenaTensor(BaseModel):
    offset: int  # bytes
    view: View


class CpuRecord(BaseModel):
    version: int = VERSION
    instruction_set: str
    libraries: dict[str, str]  # by processor; they differ only in their slice functions
    weights: str
    tensors: dict[str, ArenaTensor]  # those that units read and make
    unit_names: list[str]
    scratch_bytes: int  # for each thread
    supported: list[bool]
    weight_bytes: list[int]
    memory_bytes: int


def slice_symbol(start: int, end: int) -> str:
    return f"slicewright_slice_{start}_{end}"
