"""The tiled matrix product behind convolutions, dense layers and Winograd's middle stage.

A block keeps two steps of both operands in shared memory. While it multiplies one, the loads for the next are
in flight, so there is one barrier a step and memory latency hides behind arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from tvm import tirx

from slicewright.schedules.gpu.access import Cell
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, both, number, quad
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.sums import Sums, write_operand
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.sizes import indicator, is_open, possibly
from slicewright.targets.micro_kernels import element_bytes

_FINISH_THREADS = 128

LeftReader = Callable[[Index], list[Value]]
RightReader = Callable[[Index], Value]


class Product(Protocol):
    """Where a product's operands come from and where its sums go.

    Rows and columns that are asked for exist. Depths are asked for up to `reach`, and must read as zero past
    the end. Depths on the left, and columns, are multiples of four. A matrix that lies in `size.octets` may
    be asked for `raw` quads, which hold eight float16 from a multiple of eight.
    """

    @property
    def size(self) -> Size: ...

    def left(self, block: Block, batch: Index, rows: list[Index], reach: int, raw: bool) -> LeftReader:
        """Prepare to read `rows`. The function gives each one's quad along the depth."""

    def right(self, block: Block, batch: Index, column: Index, reach: int, raw: bool) -> RightReader:
        """Prepare to read four columns. The function gives their quad at one depth."""

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        """Take cells of four sums, of which the later ones may be past the last column."""


def partial_bytes(size: Size, tiling: Tiling) -> int:
    """The temporary for the sums of a split product."""
    quad_bytes = 4 * element_bytes(tiling.micro_kernel.sums)
    return quad_bytes * tiling.splits * _quads(size) * indicator(tiling.splits > 1)


def product_stages(name: str, product: Product, tiling: Tiling, partials: int) -> list[Stage]:
    """`partials` numbers a buffer of `partial_bytes`."""
    write = partial(_multiply, product, tiling, partials)
    first = Stage(name, math.prod(tiling.grid(product.size)), tiling.q, write)
    return [first, *sum_stages(name, product, tiling.splits, tiling.q, partials)]


def sum_stages(name: str, product: Product, splits: int, q: int, partials: int) -> list[Stage]:
    """Stores the sum of the splits, if there are several. They are added in order, so runs repeat exactly."""
    threads, write = min(_FINISH_THREADS, q), partial(_add_splits, product, splits, partials)
    blocks = ceil_div(_quads(product.size), threads) * indicator(splits > 1)
    return [Stage(f"{name}_sum", blocks, threads, write)] * (splits != 1)


def _quads(size: Size) -> int:
    return size.batch * size.rows * ceil_div(size.columns, 4)


def _multiply(product: Product, tiling: Tiling, partials: int, block: Block) -> None:
    size, steps = product.size, tiling.steps(product.size)
    split, batch, down, across = block.unravel(block.index, tiling.grid(size))
    top, first_column = block.let(down * tiling.height), block.let(across * tiling.width)
    staging = _Staging(block, product, tiling, batch, top, first_column)
    sums = Sums.of(block, tiling)

    with block.loop(steps + 1) as step:
        with block.when(step < steps):
            staging.fetch((split * steps + step) * tiling.step)
        with block.when(step > 0):
            sums.add_product(staging.left, staging.right, block.let((step + 1) & 1))
        with block.when(step < steps):
            staging.stash(block.let(step & 1))
        block.barrier()

    rows = sums.rows(top)
    for column, quads in sums.quads(first_column):
        cells = []
        for row, values in zip(rows, quads, strict=True):
            valid = both(
                size.rows % tiling.height == 0 or row < size.rows,
                size.columns % tiling.width == 0 or column < size.columns,
            )
            cells.append(Cell(row, column, values, valid))
        if possibly(tiling.splits <= 1):
            with block.when(both(tiling.splits <= 1)):
                product.store(block, batch, cells)
        if possibly(tiling.splits > 1):
            with block.when(both(tiling.splits > 1)):
                store_packed(block, partials, size, split * size.batch + batch, cells)


def store_packed(block: Block, buffer: int, size: Size, matrix: Index, cells: Sequence[Cell]) -> None:
    """Store into matrices that follow one another, with rows padded to whole quads."""
    for cell in cells:
        with block.when(cell.valid):
            start = (matrix * size.rows + cell.row) * (4 * ceil_div(size.columns, 4))
            block.write_quad(block.buffer(buffer), start + cell.column, quad(cell.values))


class _Staging:
    """Brings a step of both operands through registers into one half of shared memory.

    A tile that hangs over the last row or column reads that one again, which needs no test in the loop.
    """

    def __init__(
        self, block: Block, product: Product, tiling: Tiling, batch: Index, top: Index, first_column: Index
    ) -> None:
        size = product.size
        self.block, self.tiling = block, tiling
        self.left = block.shared(2 * tiling.height * tiling.pitch, tiling.micro_kernel.left)
        self.right = block.shared(2 * tiling.step * tiling.right_pitch, tiling.micro_kernel.right)
        reach, runs = tiling.splits * tiling.steps(size) * tiling.step, tiling.fetched_runs(size)
        self.raw = [run != 4 for run in runs]
        self.rows, self.depth = self._share(tiling.height, tiling.step, runs[0])
        self.depths, self.column = self._share(tiling.step, tiling.width, runs[1])
        rows = [top + row for row in self.rows]
        if size.rows % tiling.height != 0:
            rows = [tirx.min(row, as_index(size.rows - 1)) for row in rows]
        column = first_column + self.column
        if size.columns % tiling.width != 0:
            column = tirx.min(column, as_index((size.columns - 1) // runs[1] * runs[1]))
        self.read_left = product.left(block, batch, [block.let(row) for row in rows], reach, self.raw[0])
        self.read_right = product.right(block, batch, block.let(column), reach, self.raw[1])
        self.fetched = [block.register(quad([number(0)] * 4)) for _ in (*self.rows, *self.depths)]

    def _share(self, lines: int, length: int, run: int) -> tuple[list[Index], Index]:
        """This thread's lines of a tile, and its place along them. Spare threads repeat the last line."""
        at_once = self.tiling.q * run // length
        first, position = self.block.unravel(self.block.thread, (at_once, length // run))
        mine = [first + start for start in range(0, lines, at_once)]
        if lines % at_once:
            mine[-1] = tirx.min(mine[-1], lines - 1)
        return [self.block.let(line) for line in mine], self.block.let(run * position)

    def fetch(self, depth: Index) -> None:
        values = self.read_left(self.block.let(depth + self.depth))
        values += [self.read_right(self.block.let(depth + line)) for line in self.depths]
        for register, value in zip(self.fetched, values, strict=True):
            register.set(value)

    def stash(self, half: Index) -> None:
        tiling = self.tiling
        places = [(0, (half * tiling.height + row) * tiling.pitch + self.depth) for row in self.rows]
        places += [(1, (half * tiling.step + k) * tiling.right_pitch + self.column) for k in self.depths]
        for (side, offset), register in zip(places, self.fetched, strict=True):
            tile = self.right if side else self.left
            if self.raw[side]:
                self.block.write_quad(tile, offset, register.get(), raw=True)
            else:
                write_operand(self.block, tiling, tile, offset, register.get())


def _add_splits(product: Product, splits: int, partials: int, block: Block) -> None:
    size, count = product.size, _quads(product.size)
    with block.item(count) as item:
        totals = [block.register(number(0)) for _ in range(4)]
        with block.loop(splits, unroll=not is_open(splits) and splits <= 16) as split:
            values = block.lanes(block.read_quad(block.buffer(partials), 4 * (split * count + item)))
            for total, value in zip(totals, values, strict=True):
                total.set(total.get() + value)
        batch, row, column = block.unravel(item, (size.batch, size.rows, ceil_div(size.columns, 4)))
        product.store(block, batch, [Cell(row, block.let(4 * column), [total.get() for total in totals])])
