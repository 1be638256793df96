"""Lays lowered layers out as one table of launches over one arena and one block of weights."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from slicewright.pipeline.bundle.gpu_record import (
    ALIGNMENT,
    STATUS_BYTES,
    Launch,
    LaunchTable,
    PlacedTensor,
    Region,
)
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer, Unit
from slicewright.pipeline.passes.lower_gpu import Lowered
from slicewright.pipeline.passes.plan_memory import Block, assign_offsets
from slicewright.schedules.gpu.block import STATUS
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.workloads import View


def launch_of(layer: str, source: Source, region: Callable[[int], Region]) -> Launch:
    """`region` places each of the kernel's buffers."""
    return Launch(
        layer=layer,
        symbol=source.symbol,
        blocks=source.blocks,
        threads=source.threads,
        arguments=list(map(region, source.buffers)),
    )


class LaunchPlanner:
    """`lowered` has the layers of the supported units. Write `weights()` out before taking `table()`."""

    def __init__(
        self, graph: Graph, units: Sequence[Unit], views: Mapping[str, View], lowered: Mapping[Layer, Lowered]
    ) -> None:
        self._graph, self._units, self._views, self._lowered = graph, units, views, lowered
        self._weights: dict[tuple[Layer, int], Region] = {}
        self._owners: dict[str, str] = {}  # of the tensors that are another's memory
        for layer, result in lowered.items():
            if result.kernel is None:
                self._owners[layer.outputs[0]] = self._owner(layer.inputs[0])

    def weights(self) -> Iterator[bytes | memoryview]:
        """The block of weights in pieces, so that only one packed constant is in memory at a time."""
        stored: dict[bytes, Region] = {}
        offset = 0
        for layer, result in self._lowered.items():
            read = {buffer for source in result.sources for buffer in source.buffers}
            for position, name in enumerate(layer.inputs):
                if result.kernel is None or position not in read or name not in self._graph.constants:
                    continue
                packed = np.ascontiguousarray(result.kernel.pack(position, self._graph.constants[name]))
                content = packed.reshape(-1).view(np.uint8).data
                digest = hashlib.sha256(content).digest()
                if digest not in stored:
                    stored[digest] = "weights", offset, packed.nbytes
                    padding = bytes(-packed.nbytes % ALIGNMENT)
                    yield from (content, padding)
                    offset += packed.nbytes + len(padding)
                self._weights[layer, position] = stored[digest]
        if offset == 0:
            yield bytes(ALIGNMENT)  # neither files nor devices can map nothing

    def weight_bytes(self) -> list[int]:
        regions: dict[Layer, set[Region]] = {}
        for (layer, _), region in self._weights.items():
            regions.setdefault(layer, set()).add(region)
        return [
            sum(size for layer in unit.layers for *_, size in regions.get(layer, ())) for unit in self._units
        ]

    def table(self) -> LaunchTable:
        blocks = self._blocks()
        offsets, total = assign_offsets(list(blocks.values()), ALIGNMENT)
        regions: dict[Hashable, Region] = {
            key: ("arena", ALIGNMENT + offset, block.size)
            for (key, block), offset in zip(blocks.items(), offsets, strict=True)
        }
        launches: list[Launch] = []
        starts, tensors = [0], {}
        for unit in self._units:
            if unit.layers[0] in self._lowered:
                for layer in unit.layers:
                    launches += self._launches(layer, regions)
                for name in (*unit.inputs, *unit.outputs):
                    tensors[name] = PlacedTensor(offset=regions[self._owner(name)][1], view=self._views[name])
            starts.append(len(launches))
        return LaunchTable(launches=launches, starts=starts, tensors=tensors, arena_bytes=ALIGNMENT + total)

    def _owner(self, name: str) -> str:
        return self._owners.get(name, name)

    def _blocks(self) -> dict[Hashable, Block]:
        """Steps are layers. All units count, since a tensor waits here for readers on other processors."""
        first = dict.fromkeys(map(self._owner, self._graph.inputs), 0)
        last: dict[str, int] = {}
        blocks: dict[Hashable, Block] = {}
        step = 0
        for unit in self._units:
            for layer in unit.layers:
                for name in map(self._owner, (*layer.inputs, *layer.outputs)):
                    first.setdefault(name, step)
                    last[name] = step
                kernel = self._lowered[layer].kernel if layer in self._lowered else None
                for number, size in enumerate(kernel.temporaries if kernel else ()):
                    blocks[layer, number] = Block(size, step, step)
                step += 1
            # A unit never overwrites its inputs, so profiling can repeat it.
            last.update(dict.fromkeys(map(self._owner, (*unit.inputs, *unit.outputs)), step - 1))
        last.update(dict.fromkeys(map(self._owner, self._graph.outputs), step))
        for layer in self._lowered:
            for name in map(self._owner, (*layer.inputs, *layer.outputs)):
                if name not in self._graph.constants:
                    blocks[name] = Block(self._graph.types[name].nbytes, first[name], last[name])
        return blocks

    def _launches(self, layer: Layer, regions: Mapping[Hashable, Region]) -> list[Launch]:
        operands = (*layer.inputs, *layer.outputs)

        def region(buffer: int) -> Region:
            if buffer == STATUS:
                return "arena", 0, STATUS_BYTES
            if buffer >= len(operands):
                return regions[layer, buffer - len(operands)]
            return self._weights.get((layer, buffer)) or regions[self._owner(operands[buffer])]

        return [launch_of(layer.name, source, region) for source in self._lowered[layer].sources]
