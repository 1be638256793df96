"""What the schedules need to know of a GPU: its limits, and rough rates for the cost models."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.schedules.workloads import OperandTypes
from slicewright.targets.micro_kernels import MicroKernel, offered

Language = Literal["cuda", "opencl"]

WARP = 32
MOST_ELEMENTS = 1 << 30  # of one buffer, which leaves 32-bit indices room for padding


@dataclass(frozen=True)
class GpuSpec:
    """Limits decide which kernels are legal. The rates only rank the legal ones."""

    multiprocessors: int
    lanes: int  # float32 multiply-adds that one multiprocessor starts in a cycle
    clock: float  # Hz
    bandwidth: float  # bytes a second from device memory
    cache: int  # bytes of L2
    resident_threads: int  # of a multiprocessor
    resident_shared: int  # bytes of shared memory in a multiprocessor
    register_file: int = 65536  # 32-bit registers of a multiprocessor
    thread_registers: int = 255
    block_threads: int = 1024
    block_shared: int = 48 << 10  # what every CUDA device allows, so that the source can go to any
    tensor_shared: int = 48 << 10  # the same for a kernel on tensor cores, which older devices lack anyway
    launch: float = 2e-6  # seconds between the end of one kernel and the start of the next
    latency: float = 600  # cycles from a load's issue to its use
    cache_rate: float = 24  # bytes a cycle that L2 feeds each multiprocessor, when all ask
    link_rate: float = 40  # the same, when only one does
    shared_speed: float = 1.0  # of shared memory, where 128 bytes a cycle is 1
    barrier: float = 60  # cycles to write shared memory, meet, and read it again
    stall: float = 1.5  # cycles from one instruction of a warp to its next
    starting: float = 900  # cycles until a product's block has its first operands
    fetching: float = 4  # instructions to fetch 16 bytes of an operand
    storing: float = 6  # instructions to finish and store a sum
    doubles: bool = True  # whether it computes in float64
    features: tuple[str, ...] = ()  # that micro-kernels may need
    tensor_speed: float = 1.0  # of its tensor cores, where the micro-kernels' table has 1
    precision: str = "float32"  # the lowest that kernels may round to
    layer_error: float = ERROR_LIMIT  # the most that Winograd may add to one layer, as a share of its peak

    def micro_kernels(self, types: OperandTypes) -> list[MicroKernel]:
        """The exact ones, after the fastest that rounds to the precision."""
        own = offered(self.features, types.left, types.right)
        halves = offered(self.features, "float16", "float16") if types == OperandTypes() else []
        rounding = [one for one in own + halves if one.rounds_to == self.precision]
        return rounding[:1] + [one for one in own if one.rounds_to is None]

    @property
    def copies(self) -> bool:
        """Whether it can copy to shared memory while its threads go on."""
        return "sm_80" in self.features

    @property
    def weight_type(self) -> str:
        return "float16" if self.precision == "float16" else "float32"

    def capacity(self, q: int) -> int:
        """Registers that each of a block's `q` threads can have. They are handed out in eights."""
        return min(self.thread_registers, self.register_file // q // 8 * 8)

    def with_registers(self, registers: int) -> "GpuSpec":
        return replace(self, thread_registers=registers)

    def block_sizes(self) -> list[int]:
        return [q for q in (32, 64, 128, 256, 512, 1024) if q <= self.block_threads] or [self.block_threads]


# A typical device of each: T4, A100, A10, Jetson AGX Orin, L4, H100, B200, Jetson Thor, RTX 5080.
_ARCHITECTURES = {
    75: GpuSpec(40, 64, 1.59e9, 320e9, 4 << 20, 1024, 64 << 10),
    80: GpuSpec(108, 64, 1.41e9, 1555e9, 40 << 20, 2048, 164 << 10, tensor_speed=2),
    86: GpuSpec(72, 128, 1.7e9, 600e9, 6 << 20, 1536, 100 << 10, tensor_speed=0.5),
    87: GpuSpec(16, 128, 1.3e9, 204e9, 4 << 20, 1536, 164 << 10, launch=4e-6),
    89: GpuSpec(58, 128, 2.0e9, 300e9, 48 << 20, 1536, 100 << 10, tensor_speed=0.5),
    90: GpuSpec(132, 128, 1.75e9, 3350e9, 50 << 20, 2048, 228 << 10, tensor_speed=1.25),
    100: GpuSpec(148, 128, 1.9e9, 7700e9, 126 << 20, 2048, 228 << 10),
    110: GpuSpec(20, 128, 1.5e9, 273e9, 32 << 20, 1536, 228 << 10, launch=4e-6),
    120: GpuSpec(84, 128, 2.6e9, 960e9, 64 << 20, 1536, 100 << 10, tensor_speed=0.25),
}

# From `benchmarks/gpu/fit.py`. A fitted rate also absorbs what f leaves out.
_FITTED: dict[int, dict[str, Any]] = {
    90: {
        "launch": 8.93e-7,
        "latency": 343,
        "cache_rate": 18.6,
        "link_rate": 46.8,
        "shared_speed": 1.42,
        "clock": 1.63e9,
        "barrier": 53.6,
        "stall": 1.33,
        "starting": 802,
        "fetching": 5.01,
        "storing": 6.67,
    }
}


def cuda_spec(capability: int, multiprocessors: int | None = None, fitted: bool = True) -> GpuSpec:
    """The spec for a compute capability such as 90. One that is not listed takes the next older one's."""
    listed = max((known for known in _ARCHITECTURES if known <= capability), default=min(_ARCHITECTURES))
    spec = replace(_ARCHITECTURES[listed], **_FITTED.get(listed, {}) if fitted else {})
    features = tuple(f"sm_{first}" for first in (75, 80) if capability >= first)
    return replace(
        spec,
        multiprocessors=multiprocessors or spec.multiprocessors,
        features=features,
        # Code for an older GPU may be loaded on any later one, of which the smallest allow 99 KiB.
        tensor_shared=(48 if capability < 80 else 99) << 10,
    )


def opencl_spec(
    compute_units: int = 8, block_threads: int = 256, block_shared: int = 32 << 10, doubles: bool = False
) -> GpuSpec:
    """OpenCL cannot be asked for registers or bandwidth, so those are a mobile GPU's."""
    return GpuSpec(
        multiprocessors=compute_units,
        lanes=64,
        clock=0.9e9,
        bandwidth=30e9,
        cache=1 << 20,
        resident_threads=1024,
        resident_shared=64 << 10,
        register_file=32768,
        thread_registers=128,
        # A driver may allow a kernel with many registers only a part of the device's largest work-group.
        block_threads=min(max(block_threads // 2, WARP), block_threads, 256),
        block_shared=min(block_shared, 32 << 10),
        launch=15e-6,
        doubles=doubles,
    )
