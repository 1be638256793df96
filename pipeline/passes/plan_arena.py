"""Finds how long each of a CPU program's buffers lives, and places them in one arena."""

from collections.abc import Iterable, Sequence

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Unit
from slicewright.pipeline.passes.lower_layer import LoweredCpu
from slicewright.pipeline.passes.place_tensors import Buffer, Place
from slicewright.pipeline.passes.plan_memory import Block, assign_by_owner, assign_offsets
from slicewright.schedules.cpu.kernel import OVERREAD
from slicewright.targets.cpu import CpuSpec

ALIGNMENT = 64


def plan_arena(
    graph: Graph, units: Sequence[Unit], lowered: LoweredCpu, spec: CpuSpec
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size."""
    lives: dict[Buffer, tuple[int, int]] = {}
    time = 0

    def use(places: Iterable[object]) -> None:
        for place in places:
            if isinstance(place, Place):
                lives[place.buffer] = lives.get(place.buffer, (time, time))[0], time

    use(map(lowered.places.get, graph.inputs))
    for unit in units:
        # Another processor may make or read a tensor, so one that crosses a cut lives from unit to unit.
        use(map(lowered.places.get, unit.inputs))
        for layer in unit.layers:
            for call in lowered.calls[layer]:
                use((*call.operands, call.temporary))
                time += 1
        use(map(lowered.places.get, unit.outputs))
        time += 1
    use(map(lowered.places.get, graph.outputs))
    cached = spec.l3 // 4 if spec.threads > 1 else -1
    blocks = {buffer: Block(buffer.nbytes, *life) for buffer, life in lives.items()}
    small = [buffer for buffer in blocks if buffer.nbytes <= cached]
    large = [buffer for buffer in blocks if buffer.nbytes > cached]
    offsets, start = assign_by_owner([blocks[buffer] for buffer in small], ALIGNMENT, spec.threads)
    others, size = assign_offsets([blocks[buffer] for buffer in large], ALIGNMENT)
    offsets += [start + offset for offset in others]
    return dict(zip(small + large, offsets, strict=True)), start + size + OVERREAD
