"""Reads operands and stores results four floats at a time, in one access wherever the layout allows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.elementwise import apply
from slicewright.schedules.gpu.block import Block, Condition, Index, Run, Value, both, number, quad
from slicewright.schedules.sizes import is_open, magnitude, possibly, surely
from slicewright.schedules.workloads import Epilogue, View


def in_quads(view: View, axis: int, run: int = 4) -> bool:
    """Whether every four elements along `axis` are one aligned quad, or every `run` of them are aligned."""
    axis %= len(view.shape)
    others = [stride for i, stride in enumerate(view.strides) if i != axis and view.shape[i] != 1]
    return view.strides[axis] == 1 and all(length % run == 0 for length in (view.shape[axis], *others))


def in_octets(view: View, axis: int) -> bool:
    """Whether it holds float16 that can be moved 16 bytes at a time along `axis`."""
    return view.dtype == "float16" and in_quads(view, axis, 8)


def in_every_run(place: int, extent: int, run: int) -> bool:
    """Whether even the last of the runs that `extent` is cut into has that place."""
    return place == 0 or extent % run == 0 or (not is_open(extent % run) and place < extent % run)


def within(position: Index, extent: int, lowest: int, highest: int) -> Condition:
    """Whether `0 <= position < extent`, for a position that is known to lie from `lowest` to `highest`."""
    return both(surely(lowest >= 0) or position >= 0, surely(highest < extent) or position < extent)


def memory_order(view: View) -> list[int]:
    """The axes, outermost first."""
    steps = [[-part for part in magnitude(stride)] for stride in view.strides]
    return sorted(range(len(view.shape)), key=lambda axis: (view.shape[axis] != 1, steps[axis]))


def laid_out(array: np.ndarray, view: View) -> np.ndarray:
    """A constant's elements in the order and the type of a view without gaps."""
    return np.ascontiguousarray(array.reshape(view.shape).transpose(memory_order(view)), view.dtype)


@dataclass(frozen=True)
class Line:
    """Elements `stride` apart, of which `extent` exist. Positions up to `reach` are asked for."""

    buffer: tirx.Buffer
    stride: int
    extent: int
    reach: int
    aligned: bool

    def read(self, block: Block, start: Index, position: Index, valid: Condition = True) -> Run | Value:
        """The quad at `position`, a multiple of four, of the line at `start`. What does not exist is zero.

        An aligned one is only found, and the caller moves it.
        """
        if self.aligned:
            inside = within(position, self.extent, 0, self.reach - 1)
            return Run(self.buffer, start + position, both(valid, inside))
        values = []
        for lane in range(4):
            inside = within(position + lane, self.extent, 0, self.reach - 4 + lane)
            values.append(
                block.read(self.buffer, start + (position + lane) * self.stride, both(valid, inside))
            )
        return quad(values)


@dataclass(frozen=True, eq=False)
class Cell:
    """Values for neighbouring columns of one row. If it is not `valid`, the place may not exist."""

    row: Index
    column: Index
    values: Sequence[Value]
    valid: Condition = True


@dataclass(frozen=True)
class Result:
    """A kernel's output, with the epilogue that is applied on the way there.

    Its columns are the channels, and a row is the number of a position among all the other axes.
    """

    view: View
    axis: int  # of the channels
    epilogue: Epilogue
    operands: tuple[View, ...]  # one for each of the epilogue's
    first: int  # the buffer of the first of those; the output's comes after the last

    @property
    def buffer(self) -> int:
        return self.first + len(self.operands)

    @property
    def channels(self) -> int:
        return self.view.shape[self.axis]

    @property
    def in_quads(self) -> bool:
        kinds = zip(self.operands, self.epilogue.operands, strict=True)
        views = [self.view, *(view for view, kind in kinds if kind == "full")]
        return all(in_quads(view, self.axis) for view in views)

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        position = operand - self.first
        if self.epilogue.operands[position] == "full":
            return laid_out(constant, self.operands[position])
        return constant.ravel()

    def store(self, block: Block, cells: Sequence[Cell]) -> None:
        """Each cell has one value or, if the result is `in_quads`, four from a multiple of four.

        All the epilogue's loads come before the first store, so that their latencies overlap.
        """
        per_channel: dict[tuple[int, int], list[Value]] = {}
        fetched = [self._operands(block, cell, per_channel) for cell in cells]
        for cell, operands in zip(cells, fetched, strict=True):
            with block.when(cell.valid):
                lanes = zip(map(block.let, cell.values), *operands, strict=True)
                results = [self._finish(block, list(values)) for values in lanes]
                buffer = block.buffer(self.buffer, self.view.dtype)
                block.write_lanes(buffer, self._offset(block, self.view, cell), results)

    def finished(self, block: Block, cells: Sequence[Cell]) -> list[list[Value]]:
        """What `store` would write."""
        per_channel: dict[tuple[int, int], list[Value]] = {}
        lanes = (zip(x.values, *self._operands(block, x, per_channel), strict=True) for x in cells)
        return [[self._finish(block, list(values)) for values in cell] for cell in lanes]

    def store_quads(self, block: Block, cells: Sequence[Cell], group: Index = 0, groups: int = 1) -> None:
        """Store cells of four channels of a group, leaving out those past the group's end."""
        width = self.channels // groups
        lanes = 4 if self.in_quads and width % 4 == 0 else 1
        channels: dict[tuple[int, int], Index] = {}
        parts = []
        for cell in cells:
            for lane in range(0, 4, lanes):
                if not possibly(lane < width):
                    break
                key = id(cell.column), lane
                if key not in channels:
                    channels[key] = block.let(group * width + cell.column + lane)
                valid = both(cell.valid, in_every_run(lane, width, 4) or cell.column + lane < width)
                parts.append(Cell(cell.row, channels[key], cell.values[lane : lane + lanes], valid))
        self.store(block, parts)

    def _operands(
        self, block: Block, cell: Cell, per_channel: dict[tuple[int, int], list[Value]]
    ) -> list[list[Value]]:
        lanes, operands = len(cell.values), []
        for position, (kind, view) in enumerate(zip(self.epilogue.operands, self.operands, strict=True)):
            if kind == "full":
                offset = self._offset(block, view, cell)
                buffer = block.buffer(self.first + position, view.dtype)
                operands.append(block.read_lanes(buffer, offset, lanes, cell.valid))
            elif kind == "channel":
                key = position, id(cell.column)
                if key not in per_channel:
                    buffer = block.buffer(self.first + position)
                    per_channel[key] = block.read_lanes(
                        buffer, cell.column, lanes, cell.column < self.channels
                    )
                operands.append(per_channel[key])
            else:
                operands.append([number(float(kind))] * lanes)
        return operands

    def _finish(self, block: Block, values: list[Value]) -> Value:
        for operation in self.epilogue.operations:
            values.append(block.hidden(apply(operation, [values[number] for number in operation.inputs])))
        return values[-1] if self.epilogue.operations else values[0]

    def _offset(self, block: Block, view: View, cell: Cell) -> Index:
        others = [i for i in range(len(view.shape)) if i != self.axis % len(view.shape)]
        start = block.offset(cell.row, [view.shape[i] for i in others], [view.strides[i] for i in others])
        return start + cell.column * view.strides[self.axis]
