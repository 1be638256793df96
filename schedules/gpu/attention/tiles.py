"""Brings parts of a head's matrices into shared memory."""

from dataclasses import dataclass, replace

from tvm import tirx

from slicewright.schedules.gpu.access import Line, in_octets, in_quads
from slicewright.schedules.gpu.block import Block, Index, Run, both, number, quad
from slicewright.schedules.gpu.kernel import ceil_div
from slicewright.schedules.gpu.sums import rounded, write_operand
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.sizes import LARGEST
from slicewright.schedules.workloads import View


@dataclass(frozen=True)
class Source:
    """A matrix for each head, from element `start` of a buffer on."""

    buffer: int
    start: int
    view: View

    def transposed(self) -> "Source":
        shape, strides = ((*outer, b, a) for *outer, a, b in (self.view.shape, self.view.strides))
        return replace(self, view=View(shape, strides, self.view.dtype))

    @property
    def in_octets(self) -> bool:
        return in_octets(self.view, -1) and self.start % 8 == 0

    def matrix(self, block: Block, head: Index) -> Index:
        return block.let(block.offset(head, self.view.shape[:-2], self.view.strides[:-2]) + self.start)


class Tile:
    """A tile of `shape` goes through registers, in quads along the axis that is contiguous in the source.

    What lies outside the matrix is zero.
    """

    def __init__(
        self, block: Block, tiling: Tiling, source: Source, head: Index, shape: tuple[int, int], pitch: int
    ) -> None:
        self._block, self._tiling, self._pitch = block, tiling, pitch
        self.shared = block.shared(shape[0] * pitch, tiling.micro_kernel.left)
        self._turned = source.view.strides[-2] == 1 and source.view.strides[-1] != 1
        self._view = view = (source.transposed() if self._turned else source).view
        aligned = in_quads(view, -1) and source.start % 4 == 0
        self._line = Line(
            block.buffer(source.buffer, view.dtype), view.strides[-1], view.shape[-1], LARGEST, aligned
        )
        self._start, count, self._places = source.matrix(block, head), shape[0] * shape[1] // 4, []
        for turn in range(ceil_div(count, block.threads)):
            item = block.thread + turn * block.threads  # spare threads repeat the last quad
            item = item if (turn + 1) * block.threads <= count else tirx.min(item, count - 1)
            # Neighbouring threads write neighbouring columns, which lie in different banks.
            row, column = block.unravel(
                item, (shape[0] // 4, shape[1]) if self._turned else (shape[0], shape[1] // 4)
            )
            self._places.append((4 * row, column) if self._turned else (row, 4 * column))
        self._fetched = [block.register(quad([number(0)] * 4)) for _ in self._places]

    def fetch(self, top: Index, left: Index) -> None:
        for (row, column), register in zip(self._places, self._fetched, strict=True):
            line, position = map(
                self._block.let, (left + column, top + row) if self._turned else (top + row, left + column)
            )
            start, exists = self._start + line * self._view.strides[-2], both(line < self._view.shape[-2])
            found = self._line.read(self._block, start, position, exists)
            register.set(self._block.read_quad(*found) if isinstance(found, Run) else found)

    def stash(self) -> None:
        block, tiling = self._block, self._tiling
        for (row, column), register in zip(self._places, self._fetched, strict=True):
            offset = block.let(row * self._pitch + column)
            if self._turned:
                for lane, value in enumerate(block.lanes(register.get())):
                    block.write(self.shared, offset + lane * self._pitch, rounded(tiling, value))
            else:
                write_operand(block, tiling, self.shared, offset, register.get())


class CopiedTile:
    """Some rows of a float16 matrix that lies in octets. What lies outside the matrix is zero."""

    def __init__(
        self, block: Block, source: Source, head: Index, shape: tuple[int, int], pitch: int, slots: int
    ) -> None:
        self._block, self._source, self._shape, self._pitch = block, source, shape, pitch
        self.shared, self._start = (
            block.shared(slots * shape[0] * pitch, "float16"),
            source.matrix(block, head),
        )

    def copy(self, top: Index, slot: Index) -> None:
        block, (lines, length), view = self._block, self._shape, self._source.view
        buffer, count = block.buffer(self._source.buffer, "float16"), lines * length // 8
        with block.loop(ceil_div(count, block.threads), unroll=True) as turn:
            item = block.let(block.thread + turn * block.threads)
            with block.when(count % block.threads == 0 or item < count):
                line, run = block.unravel(item, (lines, length // 8))
                exists = both(
                    top + line < view.shape[-2], length == view.shape[-1] or 8 * run < view.shape[-1]
                )
                source = Run(buffer, self._start + (top + line) * view.strides[-2] + 8 * run, exists)
                block.copy(self.shared, (slot * lines + line) * self._pitch + 8 * run, source)
