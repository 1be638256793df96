"""The tiled matrix product behind convolutions, dense layers and Winograd's middle stage.

A block keeps a few steps of both operands in shared memory. While it multiplies one, the loads for the next
are in flight, so there is one barrier a step and memory latency hides behind arithmetic.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol

from slicewright.schedules.gpu.access import Cell
from slicewright.schedules.gpu.block import Block, Index, Value, as_index, both, number, quad
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.staging import Operands, Staged, stage_operands
from slicewright.schedules.gpu.sums import Sums
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.sizes import LARGEST, indicator, is_open, possibly
from slicewright.targets.micro_kernels import element_bytes

_FINISH_THREADS = 128

Quads = list[tuple[Index, Index, list[Value]]]  # a row, a column and four sums


class Product(Operands, Protocol):
    """With where its sums go."""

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
    size = product.size
    split, batch, down, across = block.unravel(block.index, tiling.grid(size))
    top, first_column = block.let(down * tiling.height), block.let(across * tiling.width)
    left, right = stage_operands(block, product, tiling, batch, top, first_column)
    sums = Sums.of(block, tiling)
    _run_steps(block, tiling, size, block.let(split * tiling.steps(size)), left, right, sums)
    for quads in (_in_lines if tiling.in_lines else _in_place)(block, tiling, sums, top, first_column):
        cells = []
        for row, column, values in quads:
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


def _run_steps(
    block: Block, tiling: Tiling, size: Size, first: Index, left: Staged, right: Staged, sums: Sums
) -> None:
    steps, ahead, slots = tiling.steps(size), max(tiling.ahead, 1), tiling.slots(size)

    def slot_of(step: Index) -> Index:
        return block.unravel(step, (LARGEST, slots))[1]

    def fetch(step: Index) -> None:
        with block.when(as_index(step) < steps):
            for operand in (left, right):
                operand.fetch(block.let((first + step) * tiling.step), slot_of(step))

    def finish_fetching(step: Index) -> None:
        with block.when(as_index(step) < steps):
            left.stash(slot_of(step))
            right.stash(slot_of(step))
        if tiling.ahead:
            block.call("group_copies")

    with block.loop(ahead) as step:
        fetch(step)
        finish_fetching(step)
    # Unrolled, a short loop of so few instructions takes up to twice the registers.
    with block.loop(steps, rolled=tiling.on_tensor_cores) as step:
        if tiling.ahead:
            block.call("await_copies", ahead - 1)
        block.barrier()
        fetch(step + ahead)
        sums.add_product(left.shared, right.shared, (slot_of(step),) * 2)
        finish_fetching(step + ahead)


def _in_place(block: Block, tiling: Tiling, sums: Sums, top: Index, first: Index) -> Iterator[Quads]:
    rows = sums.rows(top)
    for column, quads in sums.quads(first):
        yield [(row, column, values) for row, values in zip(rows, quads, strict=True)]


def _in_lines(block: Block, tiling: Tiling, sums: Sums, top: Index, first: Index) -> Iterator[Quads]:
    """Tensor cores leave a thread scattered sums. Through shared memory, a warp gets whole lines."""
    block.free_shared()
    tile, pitch = block.shared(tiling.height * tiling.sums_pitch), tiling.sums_pitch
    sums.write(tile, pitch)
    block.barrier()
    at_once = 4 * tiling.q // tiling.width
    line, place = block.unravel(block.thread, (at_once, tiling.width // 4))
    column = block.let(first + 4 * place)
    with block.loop(tiling.height // (at_once * tiling.stored_together)) as turn:
        lines = [line + (turn * tiling.stored_together + i) * at_once for i in range(tiling.stored_together)]
        yield [(block.let(top + x), column, block.read_lanes(tile, x * pitch + 4 * place, 4)) for x in lines]


def store_packed(block: Block, buffer: int, size: Size, matrix: Index, cells: Sequence[Cell]) -> None:
    """Store into matrices that follow one another, with rows padded to whole quads."""
    for cell in cells:
        with block.when(cell.valid):
            start = (matrix * size.rows + cell.row) * (4 * ceil_div(size.columns, 4))
            block.write_quad(block.buffer(buffer), start + cell.column, quad(cell.values))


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
