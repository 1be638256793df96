"""Lays a GPU's program out as one table of launches over one arena and one block of weights."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from itertools import accumulate

from slicewright.pipeline.bundle.gpu_record import (
    ALIGNMENT,
    STATUS_BYTES,
    Launch,
    LaunchTable,
    OpenLaunch,
    OpenTable,
    PlacedTensor,
    Region,
)
from slicewright.pipeline.bundle.sizes_record import OpenPlacement
from slicewright.pipeline.ir.formulas import Formulas
from slicewright.pipeline.ir.memory import Arena, Block, lifetimes
from slicewright.pipeline.ir.program import Buffer, BufferView, Operand, Program, Step, Weight
from slicewright.schedules.gpu.block import STATUS
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.gpu.kernel import Kernel, ceil_div
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import View

_STATUS_WORD = BufferView.temporary(STATUS_BYTES)


def launch_steps(
    layer: str, kernel: Kernel, sources: Sequence[Source], operands: Sequence[Operand]
) -> list[Step[Source]]:
    """A step for each of the kernel's stages, with only the buffers that it uses."""
    temporaries = (BufferView.new(View((ceil_div(nbytes, 4),), (1,))) for nbytes in kernel.temporaries)
    buffers = dict(enumerate([*operands, *temporaries]))
    buffers[STATUS] = _STATUS_WORD
    return [Step(layer, source, tuple(buffers[number] for number in source.buffers)) for source in sources]


def launch_table(
    program: Program[Source],
    weights: Mapping[Hashable, range],
    assign: Callable[[Mapping[Buffer, Block], int], Arena],
    halved: Set[str] = frozenset(),
    typical_sizes: Sequence[int] = (),
) -> LaunchTable:
    """`assign` places the buffers, after the status word. `halved` tensors are float16 only here."""
    blocks = lifetimes(program, keep_inputs=True)  # so that profiling can repeat a unit
    blocks.pop(_STATUS_WORD.buffer, None)
    arena = Arena({_STATUS_WORD.buffer: 0}, ALIGNMENT).then(assign(blocks, ALIGNMENT))

    def region(operand: Operand) -> Region:
        if isinstance(operand, Weight):
            return "weights", weights[operand.key].start, len(weights[operand.key])
        return "arena", arena.offset(operand), operand.buffer.nbytes

    steps, tensors = list(program.steps()), program.crossing_tensors()
    regions = [tuple(map(region, step.operands)) for step in steps]
    return LaunchTable(
        launches=[
            Launch(
                layer=step.layer,
                symbol=step.kernel.symbol,
                blocks=typical(step.kernel.blocks),
                threads=step.kernel.threads,
                arguments=list(typical(arguments)),
                shared=step.kernel.shared,
            )
            for step, arguments in zip(steps, regions, strict=True)
        ],
        starts=list(accumulate((len(unit.steps) for unit in program.units), initial=0)),
        tensors={
            name: PlacedTensor(offset=typical(arena.offset(x)), view=typical(x.view), halved=name in halved)
            for name, x in tensors.items()
        },
        arena_bytes=typical(arena.size),
        open=_open_table(program, arena, regions, typical_sizes) if typical_sizes else None,
    )


def _open_table(
    program: Program[Source], arena: Arena, regions: Sequence[Sequence[Region]], sizes: Sequence[int]
) -> OpenTable:
    formulas, steps = Formulas(len(sizes)), list(program.steps())
    slot, slots = formulas.slot, formulas.slots
    operands = (x for step in steps for x in step.operands if isinstance(x, BufferView))
    return OpenTable(
        typical=list(sizes),
        launches=[
            OpenLaunch(
                blocks=slot(step.kernel.blocks),
                arguments=[(slot(offset), slot(nbytes)) for _, offset, nbytes in arguments],
                sizes=slots(step.kernel.sizes),
            )
            for step, arguments in zip(steps, regions, strict=True)
        ],
        tensors={
            name: OpenPlacement(
                offset=slot(arena.offset(x)), shape=slots(x.view.shape), strides=slots(x.view.strides)
            )
            for name, x in program.crossing_tensors().items()
        },
        arena_bytes=slot(arena.size),
        elements=slots(dict.fromkeys(math.prod(x.view.shape) for x in operands)),
        formulas=formulas.rows,
    )
