"""Lays a GPU's program out as one table of launches over one arena and one block of weights."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from itertools import accumulate

from slicewright.pipeline.bundle.gpu_record import (
    ALIGNMENT,
    STATUS_BYTES,
    Launch,
    LaunchTable,
    PlacedTensor,
    Region,
)
from slicewright.pipeline.ir.memory import Arena, Block, lifetimes
from slicewright.pipeline.ir.program import Buffer, BufferView, Operand, Program, Step, Weight
from slicewright.schedules.gpu.block import STATUS
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.gpu.kernel import Kernel

_STATUS_WORD = BufferView.temporary(STATUS_BYTES)


def launch_steps(
    layer: str, kernel: Kernel, sources: Sequence[Source], operands: Sequence[Operand]
) -> list[Step[Source]]:
    """A step for each of the kernel's stages, with only the buffers that it uses."""
    buffers = dict(enumerate([*operands, *map(BufferView.temporary, kernel.temporaries)]))
    buffers[STATUS] = _STATUS_WORD
    return [Step(layer, source, tuple(buffers[number] for number in source.buffers)) for source in sources]


def launch_table(
    program: Program[Source],
    weights: Mapping[Hashable, range],
    assign: Callable[[Mapping[Buffer, Block], int], Arena],
    halved: Set[str] = frozenset(),
) -> LaunchTable:
    """`assign` places the buffers, after the status word. `halved` tensors are float16 only here."""
    blocks = lifetimes(program, keep_inputs=True)  # so that profiling can repeat a unit
    blocks.pop(_STATUS_WORD.buffer, None)
    arena = Arena({_STATUS_WORD.buffer: 0}, ALIGNMENT).then(assign(blocks, ALIGNMENT))

    def region(operand: Operand) -> Region:
        if isinstance(operand, Weight):
            return "weights", weights[operand.key].start, len(weights[operand.key])
        return "arena", arena.offset(operand), operand.buffer.nbytes

    return LaunchTable(
        launches=[
            Launch(
                layer=step.layer,
                symbol=step.kernel.symbol,
                blocks=step.kernel.blocks,
                threads=step.kernel.threads,
                arguments=list(map(region, step.operands)),
            )
            for step in program.steps()
        ],
        starts=list(accumulate((len(unit.steps) for unit in program.units), initial=0)),
        tensors={
            name: PlacedTensor(offset=arena.offset(tensor), view=tensor.view, halved=name in halved)
            for name, tensor in program.crossing_tensors().items()
        },
        arena_bytes=arena.size,
    )
