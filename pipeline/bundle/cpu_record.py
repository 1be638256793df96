"""What a bundle stores of its CPU code. A stored format: add fields only with defaults.

The libraries' interface, in `driver.h`, is part of the format.
"""

import numpy as np
from pydantic import BaseModel

from slicewright.pipeline.bundle.sizes_record import OpenArena
from slicewright.schedules.workloads import View

VERSION = 2  # in version 1, each library had a driver of its own
ARENA, WEIGHTS, FIRST_MOVABLE = range(3)  # as in driver.h


class ArenaTensor(BaseModel):
    offset: int  # bytes
    view: View
    base: int = 0  # `Operand.base` in driver.h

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
    # The inputs and outputs that fill a buffer each, for which the caller's own memory can stand in.
    movable: list[str] = []
    open_arena: OpenArena | None = None  # with it, the sizes and offsets above are a typical request's


def slice_symbol(start: int, end: int) -> str:
    return f"slicewright_slice_{start}_{end}"
