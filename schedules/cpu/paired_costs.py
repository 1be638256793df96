"""The terms of f and g for a paired product, which the direct kernel and Winograd's share."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.loops import LINE
from slicewright.schedules.cpu.paired_product import PAIRS
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import FMA, MicroKernel

_FEWEST = 64  # channels, and filters. With fewer, scaling costs more than pairs can save
_FINISH = 6  # slots that correct a sum and scale it back


def applies(conv: Convolution, depth: int) -> bool:
    floats = conv.source.dtype == conv.filter_type == "float32"
    return floats and (conv.groups, conv.lanes) == (1, LINE) and min(depth, conv.group_filters) >= _FEWEST


def may_pay(spec: CpuSpec) -> bool:
    return _micro_kernel(spec.rates.addition).time < 1


@cache
def _micro_kernel(addition: float) -> MicroKernel:
    """A pair takes two adds, and saves a multiply-add."""
    return replace(FMA, time=1 + (2 * addition - 1) * PAIRS / LINE)


def registers(rows: int, vectors: int) -> int:
    """Accumulators, two vectors of each column, two broadcasts and the two factors."""
    return (rows + 2) * vectors + 4


def register_tiles(count: int, spec: CpuSpec) -> Iterator[tuple[int, int]]:
    """The (rows, vectors) worth trying for `count` rows. Narrower and wider tiles wait for their loads."""
    for vectors in (2, 3):
        most = (spec.isa.registers - registers(0, vectors)) // vectors
        yield from ((rows, vectors) for rows in costs.row_counts(count, most))


def product_slots(count: int, rows: int, vectors: int, columns: int, lines: int, spec: CpuSpec) -> float:
    micro = _micro_kernel(spec.rates.addition)
    return (
        costs.product_slots(micro, count, rows, vectors, columns, lines * LINE, spec)
        + count * columns * _FINISH
    )


def scaling_slots(count: int, lines: int, spec: CpuSpec) -> float:
    """Summing across a row's lanes costs about as much as one more line."""
    return count * (lines + 1) * spec.rates.scaling
