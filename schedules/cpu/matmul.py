"""The batched product of two run-time tensors: pack the right one into panels, then multiply in registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, index, minimum, share, splat
from slicewright.schedules.cpu.output import Output, result_types
from slicewright.schedules.cpu.product import Accumulators
from slicewright.schedules.sizes import Size, greatest, least, possibly
from slicewright.schedules.workloads import Epilogue, Shape, TensorType, View
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import MicroKernel

_PRODUCTS_A_TASK = 1 << 22
_OPEN_VECTORS = 2  # in a panel of an open number of columns, whose last one is multiplied whole


@dataclass(frozen=True)
class BatchedMatMul:
    """The factors may have any strides, so transposes cost nothing. `results` end in a unit stride."""

    left: View
    right: View
    results: tuple[View, ...]  # the epilogue's "full" operands, then the output
    epilogue: Epilogue
    spec: CpuSpec

    @cached_property
    def _micro_kernel(self) -> MicroKernel:
        return self.spec.isa.micro_kernel(self.left.dtype, self.right.dtype)

    @property
    def q(self) -> int:
        if isinstance(self.right.shape[-1], Size):
            return _OPEN_VECTORS * self.spec.isa.lanes
        return min(self.spec.isa.registers // 8 * self.spec.isa.lanes, self._columns)

    @property
    def _rows(self) -> int:
        vectors = self.q // self.spec.isa.lanes
        return min(8, costs.most_rows(self._micro_kernel, vectors, self.spec))

    @property
    def _columns(self) -> int:
        return self._padded(self.right.shape[-1])

    def _padded(self, columns: int) -> int:
        """Rounded up to whole vectors or, if their number is open, to whole panels."""
        unit = self.spec.isa.lanes * (_OPEN_VECTORS if isinstance(self.right.shape[-1], Size) else 1)
        return -(-columns // unit) * unit

    @cached_property
    def _shape(self) -> tuple[int, int]:
        """The micro-kernel's steps, and the columns."""
        return -(-self.right.shape[-2] // self._micro_kernel.depth), self.right.shape[-1]

    @cached_property
    def _packed(self) -> View:
        shape = (*self.right.shape[:-2], self._shape[0], self._columns)
        return View.dense(TensorType(shape, self._micro_kernel.sums))

    @property
    def temporary(self) -> int:
        return self._packed.nbytes

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def _batches(self, shape: Shape, views: Sequence[View]) -> Axes:
        def broadcast(view: View) -> Shape:
            strides = [
                stride * (extent != 1) for extent, stride in zip(view.shape, view.strides, strict=True)
            ]
            return (0,) * (len(shape) - len(strides)) + tuple(strides[:-2])

        return Axes.merged(shape[:-2], [broadcast(view) for view in views])

    @property
    def _row_parts(self) -> int:
        height, batches = self.left.shape[-2], self._batches(self.results[-1].shape, self.results).size
        parts = greatest(
            height * self._columns * self.left.shape[-1] // _PRODUCTS_A_TASK,
            -(-2 * self.spec.threads // batches),
        )
        return least(parts, -(-height // self._rows))

    @property
    def _operand_types(self) -> list[str]:
        return [self.left.dtype, self.right.dtype, *result_types(self.epilogue, self.results)]

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer]) -> Output:
        return Output(nest, self.epilogue, operands[2:], self.spec.isa.lanes)

    def _operand(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        factor: int,
        load: Callable[[Index], Value],
        step: Index,
    ) -> Value:
        """What a step takes of the left factor, 0, or the right. `load` reads at a position of the sum."""
        return load(step)

    def stages(self) -> list[Stage]:
        operands = self._operand_types
        panels = self._batches(self.right.shape, [self.right]).size * -(-self._columns // self.q)
        products = self._batches(self.results[-1].shape, self.results).size * self._row_parts
        return [
            Stage(lambda: define(operands, self._pack, self._packed.dtype), panels),
            Stage(lambda: define(operands, self._multiply, self._packed.dtype), products),
        ]

    def _pack(
        self, nest: Nest, operands: Sequence[tirx.Buffer], packed: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        (depth, columns), (row_stride, column_stride) = self._shape, self.right.strides[-2:]
        lanes = self.spec.isa.lanes
        batch, part = divide(task, -(-columns // self.q))
        source, target = self._batches(self.right.shape, [self.right, self._packed]).offsets(nest, batch)

        def load_columns(panel: Index, width: int, start: int, k: Index) -> Value:
            row = nest.let(source + k * row_stride + panel * (self.q * column_stride))
            if column_stride == 1:
                return nest.load(operands[1], row + start, lanes)
            last = index(width - 1) if isinstance(width, Size) else width - 1
            cells = [
                nest.load(operands[1], row + minimum(j, last) * column_stride)
                for j in range(start, start + lanes)
                if possibly(j < width)
            ]
            return tirx.Shuffle(
                cells + [splat(0, 1, self.right.dtype)] * (lanes - len(cells)), list(range(lanes))
            )

        def pack_panel(panel: Index, width: int) -> None:
            pitch = self.q if isinstance(width, Size) else self._padded(width)
            with nest.loop(depth) as step:
                at = nest.let(target + panel * (self.q * depth) + step * pitch)
                for start in range(0, pitch, lanes):
                    load = partial(load_columns, panel, width, start)
                    nest.store(packed, at + start, self._operand(nest, operands, 1, load, step))

        nest.blocks(columns, self.q, part, part + 1, pack_panel)

    def _multiply(
        self, nest: Nest, operands: Sequence[tirx.Buffer], packed: tirx.Buffer, _: tirx.Buffer, task: Value
    ) -> None:
        height, depth, (row_stride, step) = self.left.shape[-2], self._shape[0], self.left.strides[-2:]
        lanes, output = self.spec.isa.lanes, self._output(nest, operands)
        batch, part = divide(task, self._row_parts)
        batches = self._batches(self.results[-1].shape, [self.left, self._packed, *self.results])
        left, right, *results = batches.offsets(nest, batch)

        def multiply(first: Index, rows: int, panel: Index, width: int) -> None:
            vectors, first = _OPEN_VECTORS if isinstance(width, Size) else -(-width // lanes), nest.let(first)
            scalars, columns = nest.let(left + first * row_stride), nest.let(right + panel * (self.q * depth))

            def load(row: int, k: Index) -> Value:
                return nest.load(operands[0], scalars + k * step + row * row_stride)

            tile = Accumulators(nest, self._micro_kernel, rows, vectors, lanes)
            tile.add_products(
                depth,
                lambda row, k: self._operand(nest, operands, 0, partial(load, row), k),
                lambda k, column: nest.load(packed, columns + (k * vectors + column) * lanes, lanes),
                unroll=2,
            )
            for row, column in np.ndindex(rows, vectors):
                offsets = [
                    at + (first + row) * view.strides[-2]
                    for at, view in zip(results, self.results, strict=True)
                ]
                output.store(
                    tile[row, column], offsets, panel * self.q + column * lanes, width - column * lanes
                )

        blocks = share(-(-height // self._rows), self._row_parts, part)

        def sweep(panel: Index, width: int) -> None:
            nest.runs(height, self._rows, *blocks, lambda first, rows: multiply(first, rows, panel, width))

        nest.blocks(self.right.shape[-1], self.q, 0, -(-self._columns // self.q), sweep)
