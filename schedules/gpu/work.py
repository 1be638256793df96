"""The time of one launch, from what its blocks compute and move. Every f for a GPU ends here."""

import math
from dataclasses import dataclass

from slicewright.schedules.gpu.spec import WARP, GpuSpec

_MOST_BLOCKS = 16  # resident in a multiprocessor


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
            spec.register_file // (self.threads * (self.registers + -self.registers % 8)),
            spec.resident_shared // (self.shared_bytes + 1024),
        )
        queued = math.ceil(self.blocks / spec.multiprocessors)
        limits = (
            queued * math.ceil(self.threads / WARP) * self.busy / spec.clock,
            math.ceil(queued / max(resident, 1)) * self.alone / spec.clock,
            queued * self.cache_bytes / max(self.blocks, 1) / spec.link_rate / spec.clock,
            self.cache_bytes / spec.multiprocessors / spec.cache_rate / spec.clock,
            (weight_bytes + max(0, tensor_bytes - spec.cache // 2)) / spec.bandwidth,
        )
        return spec.launch + overlapped(*limits)


def overlapped(*times: float) -> float:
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
