"""A convolution to find a kernel for, and a kernel that might serve."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.sizes import at_sizes, symbols_in
from slicewright.schedules.winograd.transforms import LARGEST_TILE
from slicewright.schedules.workloads import Shape
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import MicroKernel, offered

Config = TypeVar("Config")
_FEWEST_PIXELS = 24


@dataclass(frozen=True)
class Problem:
    """Tuning records name it by `problem_key`."""

    conv: Convolution
    spec: CpuSpec
    largest_tile: int = LARGEST_TILE  # 0 rules Winograd out
    pooled: Shape | None = None  # the strides of the output's 2x2 maximum, if only that is needed
    cached: bool = False  # whether the filters stay in the last cache from one run to the next
    open: bool = False  # whether it is the fixed model of a problem with open sizes

    @cached_property
    def model(self) -> "Problem":
        """The fixed problem to search and tune: a typical request's, or a larger one's if that is tiny.

        A register tile for many pixels also serves few, but not the other way round.
        """
        symbols = sorted(symbols_in(self.conv), key=lambda symbol: symbol.number)
        sizes = {symbol.number: symbol.typical for symbol in symbols_in(self)}
        batch, _, height, width = self.conv.output.shape
        for symbol in symbols:
            largest = min(symbol.high, _FEWEST_PIXELS * max(symbol.typical, 1))
            while at_sizes(batch * height * width, sizes) < _FEWEST_PIXELS and sizes[symbol.number] < largest:
                sizes[symbol.number] = min(2 * sizes[symbol.number] or 1, largest)
        return replace(at_sizes(self, sizes), open=True) if symbols else self

    @property
    def micro_kernel(self) -> MicroKernel:
        """For the direct kernel, which converts an 8-bit image to what the fastest one takes."""
        conv, isa = self.conv, self.spec.isa
        if conv.ranges is None:
            return isa.micro_kernel(conv.source.dtype, conv.filter_type)
        of_bytes = (
            one for left in ("uint8", "int8") for one in offered(isa.features, left, conv.filter_type)
        )
        usable = (one for one in of_bytes if not (one.saturates and conv.ranges.often_saturates))
        return max([isa.micro_kernel("int16", "int16"), *usable], key=lambda one: one.rate)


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
