"""What a bundle stores of its CPU code. A stored format: add fields only with defaults.

The libraries' interface, in `driver.h`, is part of the format.
"""

import numpy as np
from pydantic import BaseModel

from slicewright.schedules.workloads import View

VERSION = 2  # in version 1, each library had a driver of its own


class ArenaTensor(BaseModel):
    offset: int  # bytes
    view: View

    def within(self, arena: np.ndarray) -> np.ndarray:
        dtype = np.dtype(self.view.dtype)
        strides = [stride * dtype.itemsize for stride in self.view.strides]
        return np.ndarray(self.view.shape, dtype, arena, self.offset, strides)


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
