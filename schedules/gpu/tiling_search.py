"""The tilings that a product may have, and the search for the one of least f."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from slicewright.schedules.gpu.spec import WARP, GpuSpec
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.sizes import LARGEST, greatest, is_open, least, typical
from slicewright.schedules.workloads import OperandTypes
from slicewright.targets.micro_kernels import MicroKernel

SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
_FLOAT32 = OperandTypes()
_AHEAD = (2, 1, 3, 5, 0)  # the usual one first
_REFINED = 16  # the best tilings, with which every other number of steps ahead is tried too


def tilings(size: Size, spec: GpuSpec, q: int, types: OperandTypes = _FLOAT32) -> Iterator[Tiling]:
    """The unsplit tilings with `q` threads that fit shared memory, whatever their registers."""
    for micro in spec.micro_kernels(types):
        for tiling in (_for_warps if micro.cores > 1 else _for_threads)(micro, q):
            # A thread keeps one position along the step on the left, and one column on the right.
            regular = q % (tiling.step // 4) == 0 and q % (tiling.width // 4) == 0
            # Narrower rows would use only a part of each 128-byte line that they fetch.
            if regular and tiling.width >= min(32, size.columns):
                yield from itertools.islice(running_ahead(tiling, size, spec), 1)


def running_ahead(tiling: Tiling, size: Size, spec: GpuSpec) -> Iterator[Tiling]:
    """With each number of steps ahead that fits. What goes through registers is never more than one ahead."""
    copied = sum(replace(tiling, ahead=1).copied(size)) if spec.copies else 0
    most, deepest = min(tiling.steps(size), LARGEST if copied == 2 else copied), replace(size, depth=LARGEST)
    room = spec.tensor_shared if tiling.on_tensor_cores else spec.block_shared
    for one in (replace(tiling, ahead=ahead) for ahead in _AHEAD if ahead <= most):
        if one.shared_bytes(deepest) <= room:  # as another request may have more steps
            yield one


def _for_threads(micro: MicroKernel, q: int) -> Iterator[Tiling]:
    shapes = ((1, 4), (2, 4), (4, 4), (8, 4), (4, 8), (8, 8))
    for across, (rows, columns), step in itertools.product((2, 4, 8, 16, 32), shapes, (8, 16, 32)):
        if q % (2 * across) == 0:
            yield Tiling(q // across, across, rows, columns, step, micro_kernel=micro)


def _for_warps(micro: MicroKernel, q: int) -> Iterator[Tiling]:
    """A warp reads the right tile 16 float16 columns at a time, or 32 of TF32."""
    widths = [columns for columns in (4, 8, 16) if columns * micro.depth >= 64]
    for warps, rows, columns, turns in itertools.product((1, 2, 4), (2, 4, 8), widths, (1, 2, 4, 8)):
        if q % (WARP * warps) == 0:
            yield Tiling(q // (4 * warps), 4 * warps, rows, columns, turns * micro.depth, micro_kernel=micro)


def best_tiling(size: Size, spec: GpuSpec, types: OperandTypes = _FLOAT32) -> Tiling | None:
    """The fastest whose registers fit, at the typical size."""
    size = typical(size)
    best = heapq.nsmallest(
        _REFINED, fitting_tilings(size, spec, types), key=lambda one: one.seconds(size, spec)
    )
    others = (
        x for one in best for x in running_ahead(one, size, spec) if x.registers(size) <= spec.capacity(x.q)
    )
    return min(others, key=lambda one: one.seconds(size, spec), default=None)


def fitting_tilings(size: Size, spec: GpuSpec, types: OperandTypes = _FLOAT32) -> Iterator[Tiling]:
    """The depth is only split where the blocks would not fill the device."""
    for q in spec.block_sizes():
        for tiling in tilings(size, spec, q, types):
            if tiling.registers(size) > spec.capacity(q):
                continue
            yield tiling
            blocks = math.prod(tiling.grid(size))
            for splits in SPLITS:
                if blocks * splits <= 8 * spec.multiprocessors and size.depth >= 2 * splits * tiling.step:
                    yield replace(tiling, splits=splits)


def following_requests(tiling: Tiling, size: Size) -> Tiling:
    """With fewer splits for a request that has more blocks than the typical one, and so needs fewer."""
    blocks = math.prod(tiling.grid(size)[1:])
    if tiling.splits == 1 or not is_open(blocks):
        return tiling
    return replace(
        tiling, splits=least(greatest(tiling.splits * typical(blocks) // blocks, 1), tiling.splits)
    )
