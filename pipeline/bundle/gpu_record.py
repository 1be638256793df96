"""What a bundle stores of its CUDA or OpenCL code. A stored format: add fields only with defaults."""

from typing import Literal

from pydantic import BaseModel

from slicewright.pipeline.bundle.sizes_record import Formula, OpenPlacement, Slot
from slicewright.schedules.workloads import View

VERSION = 1
ALIGNMENT = 1024  # bytes; OpenCL drivers ask up to this of a sub-buffer's start
STATUS_BYTES = 4  # the arena starts with the word that a kernel sets when an index is out of range

Region = tuple[Literal["arena", "weights"], int, int]  # offset and size in bytes


class Launch(BaseModel):
    layer: str
    symbol: str
    blocks: int
    threads: int
    arguments: list[Region]
    shared: int = 0  # bytes of shared memory that a CUDA launch asks for


class PlacedTensor(BaseModel):
    offset: int
    view: View
    halved: bool = False  # it is float32 for everyone else, and float16 in `view`


class OpenLaunch(BaseModel):
    blocks: Slot  # with none, the launch is left out
    arguments: list[tuple[Slot, Slot]]  # offset and size in bytes
    sizes: list[Slot]  # 32-bit arguments, after those


class OpenTable(BaseModel):
    """What differs from request to request. Its slots are its own, and start with the variant's symbols."""

    typical: list[int]  # the symbols' values, for a memory that serves no request
    launches: list[OpenLaunch]
    tensors: dict[str, OpenPlacement]
    arena_bytes: Slot
    elements: list[Slot]  # of each buffer, which 32-bit indices must reach
    formulas: list[Formula]


class LaunchTable(BaseModel):
    """Unit `i` is `launches[starts[i] : starts[i + 1]]`, so any range of units is a slice."""

    launches: list[Launch]
    starts: list[int]
    tensors: dict[str, PlacedTensor]  # those that units read and make
    arena_bytes: int
    open: OpenTable | None = None  # with it, the figures above are a typical request's


class GpuRecord(BaseModel):
    version: int = VERSION
    library: str
    archive: tuple[int, int]  # where the library's file holds its zip archive: offset and size
    weights: str
    architectures: list[str] = []  # for which the archive has machine code and PTX, beside the source
    supported: list[bool]
    weight_bytes: list[int]
    memory_bytes: int
