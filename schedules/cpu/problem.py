"""A convolution to find a kernel for, and a kernel that might serve."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.winograd.transforms import LARGEST_TILE
from slicewright.schedules.workloads import Shape
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import MicroKernel

Config = TypeVar("Config")


@dataclass(frozen=True)
class Problem:
    """Tuning records name it by `problem_key`."""

    conv: Convolution
    spec: CpuSpec
    largest_tile: int = LARGEST_TILE  # 0 rules Winograd out
    pooled: Shape | None = None  # the strides of the output's 2x2 maximum, if only that is needed
    cached: bool = False  # whether the filters stay in the last cache from one run to the next

    @property
    def micro_kernel(self) -> MicroKernel:
        return self.spec.isa.micro_kernel(self.conv.source.dtype, self.conv.filter_type)


@dataclass(frozen=True)
class Candidate(Generic[Config]):
    config: Config
    f: float  # the estimated time, in slots: see `targets.rates`
    g: int  # the most values that a lane holds at once
    capacity: int  # the registers that a lane has
    eligible: bool = True  # false if it is too inexact, or its tile is larger than allowed

    @property
    def usable(self) -> bool:
        return self.eligible and self.g <= self.capacity
