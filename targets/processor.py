"""A processor: something that runs work by itself."""

from dataclasses import dataclass
from typing import Literal

from slicewright.targets.cpu import CpuSpec

Kind = Literal["cpu", "gpu", "opencl", "ort"]


@dataclass(frozen=True)
class Processor:
    name: str  # the canonical target name: "cpu", "cpu@0", "gpu", "ort:CUDAExecutionProvider"
    kind: Kind
    present: bool = True  # whether this machine can run and measure it
    cores: tuple[int, ...] = ()  # the CPU cores that it occupies ("cpu", and "ort" on the CPU)
    cpu: CpuSpec | None = None
    device: int = 0  # the index of a "gpu" or "opencl" device
    arch: str | None = None  # of a "gpu": "sm_90"
    provider: str | None = None  # of "ort"
