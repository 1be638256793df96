"""Places a CPU program's buffers in one arena."""

from slicewright.pipeline.ir.memory import Arena, assign_by_owner, assign_offsets, lifetimes
from slicewright.pipeline.ir.program import Program
from slicewright.targets.cpu import CpuSpec

ALIGNMENT = 64


def plan_arena(program: Program, spec: CpuSpec) -> Arena:
    """Buffers that fit the cache come first, placed so that each thread keeps writing the same addresses."""
    blocks = lifetimes(program)
    cached = spec.l3 // 4 if spec.threads > 1 else -1
    small = {buffer: block for buffer, block in blocks.items() if block.size <= cached}
    large = {buffer: block for buffer, block in blocks.items() if block.size > cached}
    return assign_by_owner(small, ALIGNMENT, spec.threads).then(assign_offsets(large, ALIGNMENT))
