"""Places a CPU program's buffers in one arena."""

from slicewright.pipeline.ir.memory import Arena, Block, assign_by_owner, assign_offsets, lifetimes
from slicewright.pipeline.ir.open_sizes import OpenSizes
from slicewright.pipeline.ir.program import Buffer, Program
from slicewright.schedules.workloads import TensorType, View
from slicewright.targets.cpu import CpuSpec

ALIGNMENT = 64


def plan_arena(program: Program, spec: CpuSpec, sizes: OpenSizes | None = None) -> Arena:
    """Buffers that fit the cache come first, placed so that each thread keeps writing the same addresses."""
    blocks = lifetimes(program)
    if sizes and sizes.sources:
        return _open_arena(blocks, spec, sizes)
    cached = spec.l3 // 4 if spec.threads > 1 else -1
    small = {buffer: block for buffer, block in blocks.items() if block.size <= cached}
    large = {buffer: block for buffer, block in blocks.items() if block.size > cached}
    return assign_by_owner(small, ALIGNMENT, spec.threads).then(assign_offsets(large, ALIGNMENT))


def _open_arena(blocks: dict[Buffer, Block], spec: CpuSpec, sizes: OpenSizes) -> Arena:
    """Buffers whose size depends on data come last, so the others stay in place once it is known."""
    waits, arena = {buffer: sizes.wait(block.size) for buffer, block in blocks.items()}, Arena({}, 0)
    for wait in sorted(set(waits.values())):
        alike = {buffer: block for buffer, block in blocks.items() if waits[buffer] == wait}
        arena = arena.then(assign_by_owner(alike, ALIGNMENT, spec.threads))
    return arena


def movable_buffers(program: Program) -> dict[Buffer, str]:
    """Those that an input or output fills, laid out as the caller's arrays are. With that tensor's name."""
    tensors, movable = program.crossing_tensors(), dict[Buffer, str]()
    inputs = {tensors[name].buffer for name in program.inputs if name in tensors}
    for name in (*program.inputs, *program.outputs):
        if (tensor := tensors.get(name)) and (name in program.inputs or tensor.buffer not in inputs):
            plain = View.dense(TensorType(tensor.view.shape, tensor.view.dtype))
            axes = zip(plain.shape, plain.strides, tensor.view.strides, strict=True)
            if all(n == 1 or a == b for n, a, b in axes) and (tensor.offset, tensor.buffer.nbytes) == (
                0,
                plain.nbytes,
            ):
                movable.setdefault(tensor.buffer, name)
    return movable
