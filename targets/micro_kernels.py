"""Micro-kernels: the innermost products that processors have. f, g and the emitters all read this table.

An entry is written for a *core* of the (t, q) search, which is a 32-bit SIMD lane or a GPU thread, so one
entry serves every vector width. `schedules/cpu/product.py` and `schedules/gpu/sums.py` emit it by name.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

LANE_BYTES = 4  # of a SIMD lane, and of a GPU thread's register


@cache
def element_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize


@dataclass(frozen=True)
class MicroKernel:
    """One step of `sums[rows, columns] += left[rows, depth] @ right[depth, columns]`. Types are NumPy's."""

    name: str
    left: str  # the type of the image, or of its transform
    right: str  # of the filters
    sums: str
    rows: int = 1
    columns: int = 1
    depth: int = 1
    cores: int = 1  # that hold the three matrices between them
    time: float = 1.0  # that a step takes from each of them, where a float32 multiply-add takes 1
    spare_registers: int = 0  # for constants and intermediate values
    needs: tuple[str, ...] = ()  # features of the target
    saturates: bool = False  # whether the sum of two products must fit in 16 bits
    rounds_to: str | None = None  # the precision that float32 operands lose bits to

    @cached_property
    def operand_bytes(self) -> tuple[int, int, int]:
        """Of one element of the left, the right and the sums."""
        return element_bytes(self.left), element_bytes(self.right), element_bytes(self.sums)

    @cached_property
    def left_registers(self) -> int:
        return self._registers(self.rows * self.depth, self.left)

    @cached_property
    def right_registers(self) -> int:
        return self._registers(self.depth * self.columns, self.right)

    @cached_property
    def sum_registers(self) -> int:
        return self._registers(self.rows * self.columns, self.sums)

    @cached_property
    def rate(self) -> float:
        """A core's multiply-adds in the time of one float32 multiply-add."""
        return self.rows * self.columns * self.depth / (self.cores * self.time)

    def _registers(self, elements: int, dtype: str) -> int:
        """That each core needs for its share of a matrix."""
        return math.ceil(elements * element_bytes(dtype) / (LANE_BYTES * self.cores))


FMA = MicroKernel("fma", "float32", "float32", "float32")

# A warp's `mma.sync` on tensor cores. A GPU's spec says how much faster it is than these times.
_MMA = MicroKernel("mma_float16", "float16", "float16", "float32", 16, 8, 16, 32, 8, rounds_to="float16")
_TENSOR_CORES = (
    replace(_MMA, needs=("sm_80",)),
    replace(_MMA, name="mma_float16_twice", needs=("sm_75",)),  # whose instruction has half the depth
    replace(
        _MMA, name="mma_tf32", left="float32", right="float32", depth=8, needs=("sm_80",), rounds_to="tf32"
    ),
)

_BYTES, _PAIRS = ("uint8", "int8", "int32"), ("int16", "int16", "int32")

# An integer one's time is declared: it counts its instructions.
MICRO_KERNELS = (
    FMA,
    *_TENSOR_CORES,
    MicroKernel("vpdpbusd", *_BYTES, depth=4, needs=("avx512_vnni",)),
    MicroKernel("vpdpwssd", *_PAIRS, depth=2, needs=("avx512_vnni",)),
    MicroKernel("vpdpbusd", *_BYTES, depth=4, needs=("avx_vnni",)),
    MicroKernel("vpdpwssd", *_PAIRS, depth=2, needs=("avx_vnni",)),
    MicroKernel("pmaddubsw", *_BYTES, depth=4, time=3, spare_registers=3, needs=("ssse3",), saturates=True),
    MicroKernel("pmaddwd", *_PAIRS, depth=2, time=2, spare_registers=1, needs=("ssse3",)),
    MicroKernel("sdot", "int8", "int8", "int32", depth=4, needs=("asimddp",)),
    MicroKernel("smlal", *_PAIRS, depth=2, time=2, spare_registers=4, needs=("asimd",)),
)


def offered(features: Collection[str], left: str, right: str) -> list[MicroKernel]:
    """Those for these operand types that a target with `features` has, fastest first."""
    found = (one for one in MICRO_KERNELS if (one.left, one.right) == (left, right))
    return sorted((one for one in found if set(one.needs) <= set(features)), key=lambda one: -one.rate)
