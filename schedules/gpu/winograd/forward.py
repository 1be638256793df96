"""The forward pass, and backward-data, which is the same with the filters flipped and transposed."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from slicewright.schedules.gpu.access import Cell, Result, in_every_run, laid_out
from slicewright.schedules.gpu.block import Block, Index, Value, both
from slicewright.schedules.gpu.kernel import Stage, padded_columns, rounded_weights
from slicewright.schedules.gpu.pooling import larger
from slicewright.schedules.gpu.product import product_stages
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd.normalise import Moments, Normalise
from slicewright.schedules.gpu.winograd.products import PackedProduct, local_forward
from slicewright.schedules.gpu.winograd.tiles import Local, Tiles
from slicewright.schedules.gpu.winograd.transforms import Images, each, from_points, transformed, write_points
from slicewright.schedules.sizes import possibly
from slicewright.schedules.workloads import Epilogue, View
from slicewright.targets.micro_kernels import element_bytes


@dataclass(frozen=True)
class WinogradKernel:
    """Buffer 0 is the input and 1 the filters: packed ones, or else those that `filters` describes.

    Those are transformed by the first launch, which can be left out for as long as they do not change.
    """

    input: View
    result: Result
    tiles: Tiles
    config: Tiling | Local
    filters: View | None = None
    flipped: bool = False  # the taps of `filters` are read backwards
    normalise: Normalise | None = None  # before the result's epilogue
    pooled: View | None = None  # where the result's 2x2 maxima are stored, in its stead

    @property
    def temporaries(self) -> tuple[int, ...]:
        sizes = zip(self.tiles.elements, self.config.micro_kernel.operand_bytes, strict=True)
        inputs, filters, sums = (count * size for count, size in sizes)
        moments = (
            [count * element_bytes("float32") for count in self._moments.floats] if self.normalise else []
        )
        return inputs * isinstance(self.config, Tiling), filters * (self.filters is not None), sums, *moments

    @property
    def can_pool(self) -> bool:
        """Whether a tile holds whole windows."""
        return all(step % 2 == 0 for step in self.tiles.definition.steps)

    @property
    def _buffers(self) -> tuple[int, int, int]:
        """Of the transformed input, filters and output."""
        first = self.result.buffer + (3 if self.normalise and self.normalise.reported else 1)
        return first, 1 if self.filters is None else first + 1, first + 2

    @property
    def _images(self) -> Images:
        return Images(self.input, 0, self.tiles, centred=self.normalise.per if self.normalise else None)

    @property
    def _moments(self) -> Moments:
        assert self.normalise is not None
        return Moments(self.normalise, self._images, self.result, self._buffers[2] + 1, self.config.q)

    def stages(self) -> list[Stage]:
        tiles, config, (inputs, filters, sums) = self.tiles, self.config, self._buffers
        stages = []
        if self.filters is not None:
            pairs = (tiles.channels * tiles.filters,)
            stages.append(each("winograd_filter", pairs, config.q, self._transform_filter))
        if isinstance(config, Local):
            stages.append(local_forward(self._images, config, filters, sums))
        else:
            stages.append(self._images.stage("winograd_input", config.q, inputs, tiles.channels))
            stages += product_stages(
                "winograd_product", PackedProduct(tiles.size, self._buffers), config, sums
            )
        stages.append(each("winograd_output", (tiles.count, tiles.filters), config.q, self._transform_output))
        return stages + (self._moments.stages() if self.normalise else [])

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand != 1:
            return self.result.pack(operand, constant) if operand else laid_out(constant, self.input)
        definition = replace(self.tiles.definition, micro_kernel=self.config.micro_kernel)
        filters = definition.constant_filters(constant.transpose(2, 3, 1, 0))
        return (
            filters.transpose(2, 0, 1)
            if isinstance(self.config, Local)
            else rounded_weights(padded_columns(filters, self.tiles.dtype), self.config.micro_kernel)
        )

    def _transform_filter(self, block: Block, pair: Index) -> None:
        """Writes what `pack` would make."""
        assert self.filters is not None
        tiles, (*_, rows, columns), strides = self.tiles, self.filters.shape, self.filters.strides
        if isinstance(self.config, Local):
            output, channel = block.unravel(pair, (tiles.filters, tiles.channels))
            start, plane = output * (tiles.points * tiles.channels) + channel, tiles.channels
        else:
            channel, output = block.unravel(pair, (tiles.channels, tiles.filters))
            start, plane = channel * tiles.pitch + output, tiles.channels * tiles.pitch
        source = block.let(output * strides[0] + channel * strides[1])

        def read(i: int, j: int) -> Value:
            r, s = (rows - 1 - i, columns - 1 - j) if self.flipped else (i, j)
            return block.read(block.buffer(1), source + (r * strides[2] + s * strides[3]))

        write_points(block, self._buffers[1], start, plane, transformed(block, tiles, "filter", read))

    def _transform_output(self, block: Block, tile: Index, channel: Index) -> None:
        tiles, (height, width) = self.tiles, self.result.view.shape[2:]
        tall, wide = tiles.definition.steps
        start, plane = tile * tiles.pitch + channel, tiles.count * tiles.pitch
        values = from_points(block, tiles, self._buffers[2], start, plane)
        image, *first = tiles.definition.locate(tile, block.unravel)
        top, left = map(block.let, first)
        corner = block.let((image * height + top) * width + left)
        cells = {}
        for i, j in np.ndindex(tall, wide):
            if not (possibly(i < height) and possibly(j < width)):
                continue
            valid = both(
                in_every_run(i, height, tall) or top + i < height,
                in_every_run(j, width, wide) or left + j < width,
            )
            cells[i, j] = Cell(corner + (i * width + j), channel, [values[i * wide + j]], valid)
        if self.normalise:
            self._moments.store(block, tile, channel, list(cells.values()))
        elif self.pooled:
            self._store_maxima(block, self.pooled, (image, top, left), cells)
        else:
            self.result.store(block, list(cells.values()))

    def _store_maxima(
        self, block: Block, pooled: View, corner: tuple[Index, ...], cells: dict[tuple[int, int], Cell]
    ) -> None:
        """A window exists if its last pixel does."""
        (image, top, left), (height, width) = corner, pooled.shape[2:]
        finished = dict(zip(cells, self.result.finished(block, list(cells.values())), strict=True))
        first, maxima = block.let((image * height + (top >> 1)) * width + (left >> 1)), []
        for (i, j), last in cells.items():
            if i % 2 and j % 2:
                window = (finished[i - up, j - back][0] for up, back in np.ndindex(2, 2))
                peak = reduce(lambda a, b: block.hidden(larger(a, b)), window)
                maxima.append(Cell(first + (i // 2 * width + j // 2), last.column, [peak], last.valid))
        Result(pooled, 1, Epilogue(), (), self.result.buffer).store(block, maxima)
