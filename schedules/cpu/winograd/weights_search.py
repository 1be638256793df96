"""f and g of the backward-weights pass on a CPU. They count what `backward_weights` writes."""

import math
from collections.abc import Iterator
from itertools import product

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.loops import LINE
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.cpu.problem import Candidate
from slicewright.schedules.cpu.winograd.backward_weights import WeightsGradient
from slicewright.schedules.cpu.winograd.tiled_image import TiledImage
from slicewright.schedules.cpu.winograd.weights_layout import WeightsConfig
from slicewright.schedules.winograd.definition import Winograd
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.winograd.transforms import (
    ERROR_LIMIT,
    LARGEST_TILE,
    estimated_error,
)
from slicewright.schedules.workloads import TensorType, View
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import FMA

DEPTHS = (32, 64)
_MOST_CHANNELS = 128  # of either kind in a task
ROWS = (1, 2, 3, 4, 6, 8, 16)  # the heights that cut a line of channels into the fewest register tiles


def kernel(layer: KernelLayer, lanes: int, config: WeightsConfig) -> WeightsGradient:
    source, gradient = (View.dense(TensorType(shape), CHANNELS_LAST) for shape in (layer.input, layer.output))
    return WeightsGradient(source, gradient, layer.size, layer.pad, lanes, config)


def transposing_slots(taps: int, spec: CpuSpec) -> float:
    """To transpose a filter for each lane, lying one after the other, into a vector for each tap, or back."""
    lanes = spec.isa.lanes
    return -(-taps // lanes) * lanes * (spec.rates.operation * math.log2(lanes) + spec.rates.store)


def cache_rate(nbytes: float, spec: CpuSpec) -> float:
    """What a vector costs beyond the second cache, when all threads together sweep over so much."""
    far = costs.missed(nbytes / spec.threads, spec.l2 * spec.rates.l2_share)
    return far * spec.rates.l3 + costs.missed(nbytes, spec.l3 / 2) * (costs.memory_rate(spec) - spec.rates.l3)


def error(layer: KernelLayer, tile: tuple[int, int]) -> float:
    """A register sums at most a chunk of tiles, and then the chunks are summed."""
    vertical, horizontal = Winograd(layer.output, layer.size, layer.pad, tile, gradient=True).transforms
    tiles = (
        layer.output[0]
        * math.prod(layer.output[2:])
        // (vertical.filter.shape[1] * horizontal.filter.shape[1])
    )
    return estimated_error(vertical, horizontal, min(tiles, max(DEPTHS)) + tiles // max(DEPTHS))


class WeightsModel:
    """f and g for one tile and one mapping."""

    def __init__(self, layer: KernelLayer, spec: CpuSpec, t: int, local: bool) -> None:
        self.spec, self.t, self.local, self.lanes = spec, t, local, spec.isa.lanes
        self.rates, self.tile = spec.rates, layer.tile(t)
        shape = kernel(layer, self.lanes, WeightsConfig(self.tile[1], self.tile[0], self.lanes, 1, local))
        self.left, self.right = shape.sides
        self.tiles, self.points = shape.tiles, math.prod(self.tile)
        self.columns = self._vectors(self.right)
        self.error = error(layer, self.tile)
        matrices = [
            matrix for one in shape.definition.transforms for matrix in (one.input, one.filter, one.output)
        ]
        self.live = max(shared_sums(matrix).live for matrix in matrices)
        self.transforming = [self._transform_slots(side) for side in shape.sides]
        self.taps, (down, across) = (
            math.prod(layer.size),
            (shared_sums(m.output) for m in shape.definition.transforms),
        )
        self.finishing = self.rates.patch * self.points + transposing_slots(self.taps, spec)
        self.finishing += self.rates.operation * (
            self.tile[1] * down.operations + layer.size[0] * across.operations
        )

    def _vectors(self, side: TiledImage) -> int:
        return -(-side.channels // self.lanes)

    def _transform_slots(self, side: TiledImage) -> float:
        """Of a whole image, whose pixels come from memory."""
        (vertical, horizontal), (images, _, height, width) = side.matrices, side.view.shape
        sums = vertical.shape[1] * shared_sums(horizontal).operations
        sums += len(horizontal) * shared_sums(vertical).operations
        computing = self.tiles * (
            self.rates.operation * sums + (self.rates.patch + self.rates.store) * self.points
        )
        fetching = images * height * width * costs.memory_rate(self.spec)
        return self._vectors(side) * costs.overlapped(computing, fetching, self.spec)

    def register_tiles(self) -> Iterator[tuple[int, int]]:
        """Every (q, rows), whether it fits or not."""
        heights = sorted({min(rows, self.left.channels) for rows in ROWS})
        return product(range(self.lanes, (min(self.columns, 4) + 1) * self.lanes, self.lanes), heights)

    def splits(self, q: int, rows: int) -> Iterator[WeightsConfig]:
        """Channels are halved until a task's sums are small. Tiles that many tasks share are staged."""
        (height, t), threads, panels = self.tile, self.spec.threads, -(-self.right.channels // q)
        tile_parts = sorted({min(count, self.tiles) for count in (1, threads, 4 * threads)})
        for down, across in product(_halvings(self.left.lines), _halvings(panels)):
            if max(self.left.lines / down, self.right.lines / across) * LINE <= _MOST_CHANNELS:
                stagings = [False] * (down * across <= 4) + [True] * (down * across > 2)
                for depth, parts, staged in product(DEPTHS, tile_parts, stagings):
                    yield WeightsConfig(t, height, q, rows, self.local, depth, parts, down, across, staged)

    def g(self, q: int, rows: int) -> int:
        return max(costs.product_registers(FMA, rows, q // self.lanes), self.live)

    def f(self, config: WeightsConfig) -> float:
        spec, left, vectors = self.spec, self.left, config.q // self.lanes
        vector, l2, panels = spec.isa.vector_bytes, spec.l2 * self.rates.l2_share, -(-self.columns // vectors)
        chunks = -(-self.tiles // (config.depth * config.tile_parts)) * config.tile_parts
        depth, (whole, rest) = -(-self.tiles // chunks), divmod(left.channels, LINE)
        computing = whole * costs.product_slots(FMA, LINE, config.rows, vectors, self.columns, depth, spec)
        computing += costs.product_slots(FMA, rest, config.rows, vectors, self.columns, depth, spec)
        computing *= self.points * chunks

        # All in vectors. Each task reads its channels of the tiles once, and its sums twice for each chunk.
        sizes = [self.tiles * self.points * self._vectors(side) for side in (left, self.right)]
        repeats = config.panel_parts, config.row_parts
        read = sizes[0] * repeats[0] + sizes[1] * repeats[1]
        sums, blocks = self.points * left.channels * self.columns, math.prod(repeats)
        computing += self.rates.l2 * (sizes[0] * panels + sizes[1] * repeats[1] + 2 * sums * chunks)
        spilled = costs.missed((sums + read / chunks) / blocks * vector, l2)
        fetching = self.rates.l3 * spilled * sums * (2 * chunks - config.tile_parts)
        finishing = self.finishing + self.rates.l3 * (spilled * self.points * self.rates.exposed + self.taps)
        slots, before = config.tile_parts * left.channels * self.columns * finishing, 0.0
        if config.staged:
            rate = cache_rate(sum(sizes) * vector, spec)
            fetching += rate * read
            before += (sum(self.transforming) + rate * sum(sizes)) / spec.threads + self.rates.task
        else:
            fetching += self.rates.l3 * spilled * read
            slots += sum(map(math.prod, zip(self.transforming, repeats, strict=True)))
            slots += self.rates.l3 * spilled * read * self.rates.exposed
        if config.tile_parts > 1:
            results = self.taps * left.channels * self.columns
            before += (config.tile_parts + 1) * results * self.rates.l3 / spec.threads + self.rates.task
        splits = (chunks, config.tile_parts), (left.lines, config.row_parts), (panels, config.panel_parts)
        return before + costs.in_parallel(slots + costs.overlapped(computing, fetching, spec), spec, *splits)


def _halvings(items: int) -> list[int]:
    return sorted({-(-items // 2**shift) for shift in range(items.bit_length() + 1)})


def models(layer: KernelLayer, spec: CpuSpec) -> list[WeightsModel]:
    sizes = {layer.tile(t): t for t in range(LARGEST_TILE, max(layer.size), -1)}
    return [WeightsModel(layer, spec, t, local) for t in sorted(sizes.values()) for local in (False, True)]


def candidates(layer: KernelLayer, spec: CpuSpec) -> list[Candidate[WeightsConfig]]:
    """Each tile, mapping and register tile, with the split into tasks that suits it best."""
    found = []
    for model in models(layer, spec):
        for q, rows in model.register_tiles():
            config = min(model.splits(q, rows), key=model.f)
            f, g = model.f(config), model.g(q, rows)
            found.append(Candidate(config, f, g, spec.isa.registers, model.error <= ERROR_LIMIT))
    return found
