"""How a matrix product is cut among blocks and threads, with the registers and the time that each cut takes.

The counts follow the code that `product` writes. No TVM is imported here.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from slicewright.schedules.gpu.spec import WARP, GpuSpec
from slicewright.schedules.sizes import greatest, is_open, least, typical
from slicewright.schedules.workloads import OperandTypes
from slicewright.targets.micro_kernels import FMA, MicroKernel, element_bytes

BARRIER = 60  # cycles to write shared memory, meet, and read it again
_MOST_BLOCKS = 16  # resident in a multiprocessor
_FLOAT32 = OperandTypes()


@dataclass(frozen=True)
class Size:
    """`batch` products of a `rows` x `depth` matrix with a `depth` x `columns` one."""

    batch: int
    rows: int
    columns: int
    depth: int
    gathered: bool = False  # the left matrix is read out of an image, with a test for the border
    scalar: bool = False  # the left matrix cannot be read in quads
    types: tuple[str, str] = ("float32", "float32")  # in which the left and the right matrix lie
    octets: tuple[bool, bool] = (False, False)  # whether each is float16 that lies in aligned runs of eight


@dataclass(frozen=True)
class Tiling:
    """`down` x `across` threads, each with `rows` x `columns` sums, advance through the depth by `step`.

    The depth is shared between `splits` blocks, whose sums a second launch adds up. On tensor cores a warp
    is 8 x 4 of the threads.
    """

    down: int
    across: int
    rows: int
    columns: int
    step: int
    splits: int = 1
    micro_kernel: MicroKernel = FMA

    @property
    def q(self) -> int:
        return self.down * self.across

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def on_tensor_cores(self) -> bool:
        return self.micro_kernel.cores > 1

    @property
    def run(self) -> int:
        """The elements in 16 bytes of shared memory."""
        return 16 // self.micro_kernel.operand_bytes[0]

    @property
    def pitch(self) -> int:
        """Elements between rows of the left tile. The extra run puts neighbouring rows in different banks."""
        return self.step + self.run

    @property
    def right_pitch(self) -> int:
        return self.width + self.run * self.on_tensor_cores

    @property
    def shared_bytes(self) -> int:
        left, right, _ = self.micro_kernel.operand_bytes
        return 2 * (left * self.height * self.pitch + right * self.step * self.right_pitch)

    def fetched_runs(self, size: Size) -> tuple[int, int]:
        """The elements of one fetch from the left and from the right matrix."""
        return self.run if size.octets[0] else 4, self.run if size.octets[1] else 4

    def fetches(self, size: Size) -> tuple[int, int]:
        """Of one thread in a step, from the left and from the right matrix."""
        left, right = (self.q * run for run in self.fetched_runs(size))
        return -(-self.height * self.step // left), -(-self.width * self.step // right)

    def steps(self, size: Size) -> int:
        return -(-size.depth // (self.step * self.splits))

    def grid(self, size: Size) -> tuple[int, int, int, int]:
        """Blocks along the splits, the batch, the rows and the columns."""
        return self.splits, size.batch, -(-size.rows // self.height), -(-size.columns // self.width)

    def registers(self, size: Size) -> int:
        """Sums, the operands in use and some of the next, the fetched quads, and addresses."""
        micro, (left, right) = self.micro_kernel, self.fetches(size)
        fetching = (4 + (4 if size.gathered else 2) + 2 * size.scalar) * left + 5 * right
        if self.on_tensor_cores:
            down, across = 8 * self.rows // micro.rows, 4 * self.columns // micro.columns
            sums = down * across * micro.sum_registers
            fragments = down * micro.left_registers + across * micro.right_registers
            # ptxas has most of a residual in flight before the first store, which can outweigh the loop.
            return sums + max(fragments + fetching, sums * (3 + micro.operand_bytes[0]) // 8) + 28
        values = self.rows * self.columns * micro.sum_registers + micro.spare_registers
        values += 4 * self.rows * micro.left_registers + 2 * self.columns * micro.right_registers
        return values + fetching + 28

    def step_costs(self, size: Size, spec: GpuSpec) -> tuple[float, float]:
        """The cycles for which a warp's step occupies its multiprocessor, and those that it takes alone."""
        micro, (left, right) = self.micro_kernel, self.fetches(size)
        multiplies = self.step * self.rows * self.columns / micro.rate
        fetching = (10 if size.gathered else 4) * (4 if size.scalar else 1) * left + 4 * right + 16
        instructions: float
        if self.on_tensor_cores:
            turns, arithmetic = self.step // micro.depth, multiplies * WARP / spec.lanes / spec.tensor_speed
            reads = turns * (self.rows // 2 + self.columns // 4)
            rounding = 8 * sum(n for n, raw in zip((left, right), size.octets, strict=True) if not raw)
            instructions = turns * self.rows * self.columns // 4 + reads + fetching + rounding
            shared_cycles = 4 * (reads + left + right)
            alone = 1.5 * instructions + 4 * arithmetic  # a warp has one of the four tensor cores
        else:
            arithmetic, reads = multiplies * WARP / spec.lanes, self.step * (self.rows + self.columns) // 4
            instructions = multiplies + reads + fetching
            # Shared memory takes two cycles for a warp's quads when lanes pair up, and four to write them.
            shared_cycles, alone = 2 * reads + 4 * (left + right), 1.5 * instructions
        return _overlapped(max(arithmetic, instructions / 4), shared_cycles), alone

    def seconds(self, size: Size, spec: GpuSpec) -> float:
        blocks, steps = math.prod(self.grid(size)), self.steps(size)
        left_bytes, right_bytes, sum_bytes = map(element_bytes, (*size.types, self.micro_kernel.sums))
        warp_cycles, alone = self.step_costs(size, spec)
        ending = 40 + 6 * self.rows * self.columns
        read = steps * self.step * (left_bytes * self.height + right_bytes * self.width)
        work = Work(
            blocks,
            self.q,
            self.registers(size),
            self.shared_bytes,
            busy=steps * warp_cycles + ending / 4,
            alone=2 * spec.latency + steps * (max(alone, spec.latency) + BARRIER) + ending,
            cache_bytes=blocks * (read + sum_bytes * self.height * self.width),
        )
        sums = size.batch * size.rows * size.columns
        left = size.batch * size.rows * size.depth // (4 if size.gathered else 1)
        weights = size.batch * size.depth * size.columns
        seconds = work.seconds(
            spec, right_bytes * weights, left_bytes * left + sum_bytes * sums * self.splits
        )
        if self.splits > 1:
            seconds += streaming_seconds(spec, sums // 4, 128, 32, 8 * self.splits, 16 * (self.splits + 1))
        return seconds


@dataclass(frozen=True)
class Work:
    """One launch."""

    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    busy: float  # cycles for which one warp occupies its multiprocessor
    alone: float  # cycles that a block takes with a multiprocessor to itself
    cache_bytes: int  # moved to and from L2

    def seconds(self, spec: GpuSpec, weight_bytes: int, tensor_bytes: int) -> float:
        """Weights come from device memory; tensors only as far as they outgrow half of the cache."""
        resident = min(
            _MOST_BLOCKS,
            spec.resident_threads // self.threads,
            spec.register_file // (self.threads * self.registers),
            spec.resident_shared // (self.shared_bytes + 1024),
        )
        queued = math.ceil(self.blocks / spec.multiprocessors)
        limits = (
            queued * math.ceil(self.threads / WARP) * self.busy / spec.clock,
            math.ceil(queued / max(resident, 1)) * self.alone / spec.clock,
            queued * self.cache_bytes / max(self.blocks, 1) / spec.cache_rate / spec.clock,
            (weight_bytes + max(0, tensor_bytes - spec.cache // 2)) / spec.bandwidth,
        )
        return spec.launch + _overlapped(*limits)


def _overlapped(*times: float) -> float:
    """Work on different units overlaps, but not perfectly: a little more than the longest."""
    return sum(time**3 for time in times) ** (1 / 3)


def streaming_seconds(
    spec: GpuSpec, items: int, q: int, registers: int, instructions: int, nbytes: int
) -> float:
    """A launch in which each of `items` threads reads, computes and writes once, and moves `nbytes`."""
    blocks = max(math.ceil(items / q), 1)
    alone = 2 * spec.latency + 2 * instructions
    work = Work(blocks, q, registers, 0, instructions * WARP / spec.lanes, alone, items * nbytes)
    return work.seconds(spec, 0, items * nbytes)


def tilings(size: Size, spec: GpuSpec, q: int, types: OperandTypes) -> Iterator[Tiling]:
    """The unsplit tilings with `q` threads that fit shared memory, whatever their registers."""
    for micro in spec.micro_kernels(types):
        for tiling in (_for_warps if micro.cores > 1 else _for_threads)(micro, q):
            # A thread keeps one position along the step on the left, and one column on the right.
            regular = q % (tiling.step // 4) == 0 and q % (tiling.width // 4) == 0
            # Narrower rows would use only a part of each 128-byte line that they fetch.
            coalesced = tiling.width >= min(32, size.columns)
            if regular and coalesced and tiling.shared_bytes <= spec.block_shared:
                yield tiling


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
    return min(fitting_tilings(size, spec, types), key=lambda one: one.seconds(size, spec), default=None)


def fitting_tilings(size: Size, spec: GpuSpec, types: OperandTypes = _FLOAT32) -> Iterator[Tiling]:
    """The depth is only split where the blocks would not fill the device."""
    for q in spec.block_sizes():
        for tiling in tilings(size, spec, q, types):
            if tiling.registers(size) > spec.capacity(q):
                continue
            yield tiling
            blocks = math.prod(tiling.grid(size))
            for splits in (2, 3, 4, 6, 8, 12, 16, 24, 32, 64):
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
