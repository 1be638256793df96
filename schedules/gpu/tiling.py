"""How a matrix product is cut among blocks and threads, with the registers and the time that each cut takes.

The counts follow the code that `product` writes. No TVM is imported here.
"""

import math
from dataclasses import dataclass

from slicewright.schedules.gpu.spec import WARP, GpuSpec
from slicewright.schedules.gpu.work import Work, overlapped, streaming_seconds
from slicewright.schedules.sizes import is_open
from slicewright.targets.micro_kernels import FMA, LANE_BYTES, MicroKernel, element_bytes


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
    constant: bool = False  # whether the right matrix is a weight, packed for this product


@dataclass(frozen=True)
class Tiling:
    """`down` x `across` threads, each with `rows` x `columns` sums, advance through the depth by `step`.

    The depth is shared between `splits` blocks, whose sums a second launch adds up. On tensor cores a warp
    is 8 x 4 of the threads. Copies to shared memory run `ahead` by some steps. With 0 there are no copies:
    the threads move both operands through their registers.
    """

    down: int
    across: int
    rows: int
    columns: int
    step: int
    splits: int = 1
    micro_kernel: MicroKernel = FMA
    ahead: int = 0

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
    def sums_pitch(self) -> int:
        return self.width + 32 // self.run * 2

    @property
    def in_lines(self) -> bool:
        """Whether the sums leave through shared memory, of which a GPU with copies has enough."""
        return self.on_tensor_cores and self.ahead > 0

    @property
    def stored_together(self) -> int:
        """The quads of a thread whose epilogue's loads overlap."""
        return min(self.rows * self.columns // 4, 8) if self.in_lines else self.rows

    @property
    def step_bytes(self) -> int:
        left, right, _ = self.micro_kernel.operand_bytes
        return left * self.height * self.pitch + right * self.step * self.right_pitch

    def slots(self, size: Size) -> int:
        """The steps that shared memory holds."""
        slots, steps = max(self.ahead, 1) + 1, self.steps(size)
        return slots if is_open(steps) else min(slots, steps)

    def shared_bytes(self, size: Size) -> int:
        sums = LANE_BYTES * self.height * self.sums_pitch * self.in_lines
        return max(self.slots(size) * self.step_bytes, sums)

    def copied(self, size: Size) -> tuple[bool, bool]:
        """Whether the left and the right matrix lie as the micro-kernel takes them, and so are copied."""
        micro = self.micro_kernel
        aligned = size.octets if micro.left == "float16" else (not size.scalar, True)
        left = self.ahead > 0 and aligned[0] and size.types[0] == micro.left
        return left, self.ahead > 0 and aligned[1] and size.types[1] == micro.right and size.constant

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
        addresses = (4 if size.gathered else 2) + 2 * size.scalar
        copied_left, copied_right = self.copied(size)
        fetching = (addresses // 2 if copied_left else addresses + 4) * left
        fetching += (1 if copied_right else 5) * right
        if self.on_tensor_cores:
            sums, fragments = self.rows * self.columns, 2 * (self.rows + self.columns)
            if self.in_lines:
                return sums + min(5 * fragments // 4, 36) + fetching + 24
            # ptxas has most of a residual in flight before the first store, which can outweigh the loop.
            return sums + max(fragments + fetching, sums * (3 + micro.operand_bytes[0]) // 8) + 31
        values = self.rows * self.columns * micro.sum_registers + micro.spare_registers
        values += 4 * self.rows * micro.left_registers + 2 * self.columns * micro.right_registers
        return values + fetching + 28

    def step_costs(self, size: Size, spec: GpuSpec) -> tuple[float, float]:
        """The cycles for which a warp's step occupies its multiprocessor, and those that it takes alone."""
        micro, (left, right) = self.micro_kernel, self.fetches(size)
        multiplies = self.step * self.rows * self.columns / micro.rate
        instructions = spec.fetching * (left * (1 + 1.5 * size.gathered) * (1 + 3 * size.scalar) + right + 4)
        arithmetic = multiplies * WARP / spec.lanes
        if self.on_tensor_cores:
            arithmetic /= spec.tensor_speed
            converted = left * (not size.octets[0]) + right * (not size.octets[1] and not self.ahead)
            turns = self.step // micro.depth
            reads = turns * (self.rows // 2 + self.columns // 4)
            instructions += turns * self.rows * self.columns // 4 + reads + 8 * converted
            shared_cycles = 4 * reads
        else:
            reads = self.step * (self.rows + self.columns) // 4
            instructions += multiplies + reads
            shared_cycles = 2 * reads  # a warp's quads take two cycles when lanes pair up
        sharing = (shared_cycles + 4 * (left + right)) / spec.shared_speed
        alone = spec.stall * instructions + 4 * arithmetic * self.on_tensor_cores  # a warp has one of four
        return overlapped(max(arithmetic, instructions / 4), sharing), alone

    def seconds(self, size: Size, spec: GpuSpec) -> float:
        """f."""
        blocks, steps, warps = math.prod(self.grid(size)), self.steps(size), -(-self.q // WARP)
        left_bytes, right_bytes, sum_bytes = map(element_bytes, (*size.types, self.micro_kernel.sums))
        made_bytes = sum_bytes if self.splits > 1 else right_bytes
        busy, alone = self.step_costs(size, spec)
        read, written = (
            self.step * (left_bytes * self.height + right_bytes * self.width),
            self.height * self.width,
        )
        step = overlapped(alone, warps * busy, read / spec.link_rate, spec.latency / max(self.ahead, 1))
        step += spec.barrier
        ending = 40 + spec.storing * self.rows * self.columns
        batches = self.rows * self.columns / 4 / self.stored_together
        last = overlapped(ending * max(spec.stall, warps / 4), made_bytes * written / spec.link_rate)
        work = Work(
            blocks,
            self.q,
            self.registers(size),
            self.shared_bytes(size),
            busy=steps * busy + ending / 4,
            alone=spec.starting + steps * step + last + batches * spec.latency / 2,
            cache_bytes=blocks * (steps * read + made_bytes * written),
        )
        sums = size.batch * size.rows * size.columns
        left = size.batch * size.rows * size.depth // (4 if size.gathered else 1)
        weights = size.batch * size.depth * size.columns
        seconds = work.seconds(
            spec, right_bytes * weights, left_bytes * left + made_bytes * sums * self.splits
        )
        if self.splits > 1:
            seconds += streaming_seconds(spec, sums // 4, 128, 32, 8 * self.splits, 16 * (self.splits + 1))
        return seconds
