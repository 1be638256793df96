"""Brings a product's operands into shared memory, which has a slot for each step that is in flight."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tvm import tirx

from slicewright.schedules.gpu.block import Block, Index, Run, Value, as_index, number, quad
from slicewright.schedules.gpu.sums import write_operand
from slicewright.schedules.gpu.tiling import Size, Tiling

LeftReader = Callable[[Index], list[Run | Value]]
RightReader = Callable[[Index], Run | Value]


class Operands(Protocol):
    """Where a product's operands come from.

    Rows and columns that are asked for exist. Depths are asked for up to `reach`, and must read as zero past
    the end. Depths on the left, and columns, are multiples of four. Of a matrix that lies in `size.octets`,
    eight elements may be taken from a multiple of eight.
    """

    @property
    def size(self) -> Size: ...

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int) -> LeftReader:
        """Prepare to read `rows`. The function gives each one's quad along the depth."""

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> RightReader:
        """Prepare to read four columns. The function gives their quad at one depth."""


class Staged:
    """One operand. It is copied without the threads' help, or else fetched into registers and stashed."""

    def __init__(
        self,
        block: Block,
        tiling: Tiling,
        size: Size,
        side: int,
        places: Sequence[tuple[Index, Index]],
        read: Callable[[Index], Sequence[Run | Value]],
    ) -> None:
        """`side` is 0 on the left. `read` takes the step's first depth, and gives a quad for each place."""
        self._block, self._tiling, self._read = block, tiling, read
        self._copied, self._raw = tiling.copied(size)[side], tiling.fetched_runs(size)[side] != 4
        lines, pitch = (tiling.step, tiling.right_pitch) if side else (tiling.height, tiling.pitch)
        micro, self._slot = tiling.micro_kernel, lines * pitch
        self.shared = block.shared(tiling.slots(size) * self._slot, micro.right if side else micro.left)
        self._offsets = [block.let(line * pitch + place) for line, place in places]
        self._fetched = [block.register(quad([number(0)] * 4)) for _ in places if not self._copied]

    def fetch(self, depth: Index, slot: Index) -> None:
        block = self._block
        for index, found in enumerate(self._read(depth)):
            if self._copied:
                block.copy(self.shared, slot * self._slot + self._offsets[index], found)
            else:
                self._fetched[index].set(
                    block.read_quad(*found, self._raw) if isinstance(found, Run) else found
                )

    def stash(self, slot: Index) -> None:
        for offset, register in zip(self._offsets, self._fetched, strict=False):
            if self._raw:
                self._block.write_quad(self.shared, slot * self._slot + offset, register.get(), raw=True)
            else:
                write_operand(
                    self._block, self._tiling, self.shared, slot * self._slot + offset, register.get()
                )


def stage_operands(
    block: Block, operands: Operands, tiling: Tiling, batch: Index, top: Index, first_column: Index
) -> tuple[Staged, Staged]:
    """A tile that hangs over the last row or column reads that one again, which needs no test in the loop."""
    size = operands.size
    reach, runs = tiling.splits * tiling.steps(size) * tiling.step, tiling.fetched_runs(size)
    lines, depth = _share_tile(block, tiling.height, tiling.step, runs[0])
    depths, place = _share_tile(block, tiling.step, tiling.width, runs[1])
    rows, column = [top + line for line in lines], first_column + place
    if size.rows % tiling.height != 0:
        rows = [tirx.min(row, as_index(size.rows - 1)) for row in rows]
    if size.columns % tiling.width != 0:
        column = tirx.min(column, as_index((size.columns - 1) // runs[1] * runs[1]))
    left = operands.left(block, batch, [block.let(row) for row in rows], reach)
    right = operands.right(block, batch, block.let(column), reach)
    return (
        Staged(block, tiling, size, 0, [(x, depth) for x in lines], lambda k: left(block.let(k + depth))),
        Staged(
            block,
            tiling,
            size,
            1,
            [(x, place) for x in depths],
            lambda k: [right(block.let(k + x)) for x in depths],
        ),
    )


def _share_tile(block: Block, lines: int, length: int, run: int) -> tuple[list[Index], Index]:
    """This thread's lines of a tile, and its place along them. Spare threads repeat the last line."""
    at_once = block.threads * run // length
    first, position = block.unravel(block.thread, (at_once, length // run))
    mine = [first + start for start in range(0, lines, at_once)]
    if lines % at_once:
        mine[-1] = tirx.min(mine[-1], lines - 1)
    return [block.let(line) for line in mine], block.let(run * position)
