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
from slicewright.schedules.gpu.block import Block, Index, Value, both, fma, number, quad
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.targets.micro_kernels import element_bytes

_FINISH_THREADS = 128

# By a micro-kernel's name: the new sums, given a thread's share of its left and right operands and the sums.
EMITTERS: dict[str, Callable[[Value, Value, Value], Value]] = {"fma": fma}


class Product(Protocol):
    """Where a product's operands come from and where its sums go.

    Rows and columns that are asked for exist. Depths are asked for up to `reach`, and must read as zero past
    the end. Depths on the left, and columns, are multiples of four.
    """

    @property
    def size(self) -> Size: ...

    def left(
        self, block: Block, batch: Index, rows: list[Index], reach: int
    ) -> Callable[[Index], list[Value]]:
        """Prepare to read `rows`. The function gives each one's quad along the depth."""

    def right(self, block: Block, batch: Index, column: Index, reach: int) -> Callable[[Index], Value]:
        """Prepare to read four columns. The function gives their quad at one depth."""

    def store(self, block: Block, batch: Index, cells: Sequence[Cell]) -> None:
        """Take cells of four sums, of which the later ones may be past the last column."""


def partial_bytes(size: Size, tiling: Tiling) -> int:
    """The temporary for the sums of a split product."""
    quad_bytes = 4 * element_bytes(tiling.micro_kernel.sums)
    return quad_bytes * tiling.splits * _quads(size) if tiling.splits > 1 else 0


def product_stages(name: str, product: Product, tiling: Tiling, partials: int) -> list[Stage]:
    """`partials` numbers a buffer of `partial_bytes`."""
    write = partial(_multiply, product, tiling, partials)
    first = Stage(name, math.prod(tiling.grid(product.size)), tiling.q, write)
    return [first, *sum_stages(name, product, tiling.splits, tiling.q, partials)]


def sum_stages(name: str, product: Product, splits: int, q: int, partials: int) -> list[Stage]:
    """Stores the sum of the splits, if there are several. They are added in order, so runs repeat exactly."""
    threads, write = min(_FINISH_THREADS, q), partial(_add_splits, product, splits, partials)
    return [Stage(f"{name}_sum", ceil_div(_quads(product.size), threads), threads, write)] * (splits > 1)


def _quads(size: Size) -> int:
    return size.batch * size.rows * ceil_div(size.columns, 4)


def _multiply(product: Product, tiling: Tiling, partials: int, block: Block) -> None:
    size, steps = product.size, tiling.steps(product.size)
    split, batch, down, across = block.unravel(block.index, tiling.grid(size))
    top, first_column = block.let(down * tiling.height), block.let(across * tiling.width)
    staging = _Staging(block, product, tiling, batch, top, first_column)
    # Of four neighbouring lanes, two share each row and two each column, which halves the reads' cycles.
    y_pair, x_pair, y_odd, x_odd = block.unravel(block.thread, (tiling.down // 2, tiling.across // 2, 2, 2))
    y, x = block.let(2 * y_pair + y_odd), block.let(2 * x_pair + x_odd)
    zero, multiply_add = tirx.const(0, tiling.micro_kernel.sums), EMITTERS[tiling.micro_kernel.name]
    sums = [[block.register(zero) for _ in range(tiling.columns)] for _ in range(tiling.rows)]

    with block.loop(steps + 1) as step:
        with block.when(step < steps):
            staging.fetch((split * steps + step) * tiling.step)
        with block.when(step > 0):
            half = block.let((step + 1) & 1)
            left_start = block.let((half * tiling.height + y) * tiling.pitch)
            right_start = block.let(half * tiling.step * tiling.width + 4 * x)
            with block.loop(tiling.step // 4, unroll=True) as k:
                offsets = [left_start + 4 * k + i * tiling.down * tiling.pitch for i in range(tiling.rows)]
                left = [block.lanes(block.read_quad(staging.left, offset)) for offset in offsets]
                for lane in range(4):
                    start = right_start + (4 * k + lane) * tiling.width
                    right = []
                    for j in range(0, tiling.columns, 4):
                        right += block.lanes(block.read_quad(staging.right, start + j * tiling.across))
                    for row_sums, row_values in zip(sums, left, strict=True):
                        for total, value in zip(row_sums, right, strict=True):
                            total.set(multiply_add(row_values[lane], value, total.get()))
        with block.when(step < steps):
            staging.stash(block.let(step & 1))
        block.barrier()

    rows = [block.let(top + i * tiling.down + y) for i in range(tiling.rows)]
    for j in range(0, tiling.columns, 4):
        column = block.let(first_column + j * tiling.across + 4 * x)
        cells = []
        for row, row_sums in zip(rows, sums, strict=True):
            valid = both(
                size.rows % tiling.height == 0 or row < size.rows,
                size.columns % tiling.width == 0 or column < size.columns,
            )
            cells.append(Cell(row, column, [total.get() for total in row_sums[j : j + 4]], valid))
        if tiling.splits == 1:
            product.store(block, batch, cells)
        else:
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
        self.left = block.shared(2 * tiling.height * tiling.pitch)
        self.right = block.shared(2 * tiling.step * tiling.width)
        reach = tiling.splits * tiling.steps(size) * tiling.step
        self.rows, self.depth = self._share(tiling.height, tiling.step)
        self.depths, self.column = self._share(tiling.step, tiling.width)
        rows = [top + row for row in self.rows]
        if size.rows % tiling.height:
            rows = [tirx.min(row, size.rows - 1) for row in rows]
        column = first_column + self.column
        if size.columns % tiling.width:
            column = tirx.min(column, (size.columns - 1) // 4 * 4)
        self.read_left = product.left(block, batch, [block.let(row) for row in rows], reach)
        self.read_right = product.right(block, batch, block.let(column), reach)
        self.fetched = [block.register(quad([number(0)] * 4)) for _ in (*self.rows, *self.depths)]

    def _share(self, lines: int, length: int) -> tuple[list[Index], Index]:
        """This thread's lines of a tile, and its place along them. Spare threads repeat the last line."""
        at_once = self.tiling.q * 4 // length
        first, position = self.block.unravel(self.block.thread, (at_once, length // 4))
        mine = [first + start for start in range(0, lines, at_once)]
        if lines % at_once:
            mine[-1] = tirx.min(mine[-1], lines - 1)
        return [self.block.let(line) for line in mine], self.block.let(4 * position)

    def fetch(self, depth: Index) -> None:
        values = self.read_left(self.block.let(depth + self.depth))
        values += [self.read_right(self.block.let(depth + line)) for line in self.depths]
        for register, value in zip(self.fetched, values, strict=True):
            register.set(value)

    def stash(self, half: Index) -> None:
        tiling = self.tiling
        places = [(self.left, (half * tiling.height + row) * tiling.pitch + self.depth) for row in self.rows]
        places += [(self.right, (half * tiling.step + k) * tiling.width + self.column) for k in self.depths]
        for (buffer, offset), register in zip(places, self.fetched, strict=True):
            self.block.write_quad(buffer, offset, register.get())


def _add_splits(product: Product, splits: int, partials: int, block: Block) -> None:
    size, count = product.size, _quads(product.size)
    with block.item(count) as item:
        totals = [block.register(number(0)) for _ in range(4)]
        with block.loop(splits, unroll=splits <= 16) as split:
            values = block.lanes(block.read_quad(block.buffer(partials), 4 * (split * count + item)))
            for total, value in zip(totals, values, strict=True):
                total.set(total.get() + value)
        batch, row, column = block.unravel(item, (size.batch, size.rows, ceil_div(size.columns, 4)))
        product.store(block, batch, [Cell(row, block.let(4 * column), [total.get() for total in totals])])
