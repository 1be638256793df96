"""Steps through time. The input's share of every gate has been computed before, as one large product."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.indices import refuse
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    Value,
    define,
    divide,
    index,
    minimum,
    share,
    splat,
    unravel,
)
from slicewright.schedules.cpu.product import Accumulators, Stream
from slicewright.schedules.cpu.recurrent.cells import Cell, Product, products
from slicewright.schedules.cpu.recurrent.layout import RecurrentLayout
from slicewright.schedules.sizes import greatest, least, possibly, typical
from slicewright.schedules.workloads import View
from slicewright.targets.micro_kernels import FMA

_AHEAD = 1024  # weights. One row reads them as fast as the hardware fetches, and gains nothing by asking


@dataclass(frozen=True)
class RecurrentKernel:
    """Operands: the recurrent weights, the layout's `constants`, and then those of `views`.

    These are the `projection` (step, sequence, column) and, where the layer has them, `lengths`, `first_h`,
    `first_c`, `y`, `h` and `c`. The last axis of each float tensor has a stride of 1.
    """

    layout: RecurrentLayout
    views: tuple[tuple[str, View], ...]

    @property
    def temporary(self) -> int:
        return self.layout.temporary

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return (self.layout.in_panels, self.layout.constants)[operand](constant)

    def stages(self) -> list[Stage]:
        layout, dtypes = self.layout, ["float32", "float32", *(view.dtype for _, view in self.views)]

        def stage(write: Callable[[_Writer, Value], None], tasks: int, rounds: int = 1) -> Stage:
            def body(
                nest: Nest, operands: Sequence[tirx.Buffer], states: tirx.Buffer, _: tirx.Buffer, task: Value
            ) -> None:
                write(_Writer(self, nest, operands, states), task)

            return Stage(partial(define, dtypes, body), tasks, rounds=rounds)

        tasks = layout.ways * layout.batch_parts * layout.hidden_parts
        stages = [
            stage(_Writer.begin, least(layout.batch, 1)),
            stage(_Writer.advance, tasks, greatest(-(-layout.steps // layout.steps_a_task), 1)),
        ]
        return stages + [stage(_Writer.end, least(layout.batch, 1))] * (layout.workload.results != ("y",))


class _Writer:
    def __init__(
        self, kernel: RecurrentKernel, nest: Nest, operands: Sequence[tirx.Buffer], states: tirx.Buffer
    ) -> None:
        self.layout, self.nest, self.states, self.lanes = (
            kernel.layout,
            nest,
            states,
            kernel.layout.spec.isa.lanes,
        )
        self.weights, self.constants, *others = operands
        self.views = dict(kernel.views)
        self.buffers = dict(zip(self.views, others, strict=True))

    def _offset(self, name: str, *position: Index) -> Index:
        return sum(at * stride for at, stride in zip(position, self.views[name].strides, strict=False))

    def _load(self, name: str, *position: Index, lanes: int = 1) -> Value:
        return self.nest.load(self.buffers[name], self._offset(name, *position), lanes)

    def _store(self, name: str, value: Value, *position: Index) -> None:
        """Without the lanes past the last hidden value."""
        nest, at, hidden = self.nest, self._offset(name, *position), self.layout.hidden
        whole, value = hidden - hidden % self.lanes, nest.let(value)
        with nest.when(whole == self.layout.padded or position[-1] < whole):
            nest.store(self.buffers[name], at, value)
        if whole < hidden:
            with nest.when(position[-1] == whole):
                nest.store(self.buffers[name], at, value, hidden - whole)

    def _length(self, row: Index) -> Index:
        given = "lengths" in self.views
        return self.nest.let(
            self._load("lengths", row).astype("int64") if given else index(self.layout.steps)
        )

    def begin(self, _: Value) -> None:
        layout, nest = self.layout, self.nest
        with nest.loop(layout.batch) as row:
            length = self._length(row)
            refuse(nest, tirx.any(length < 0, length > layout.steps))
            with nest.loop(layout.ways) as way, nest.loop(layout.padded // self.lanes) as vector:
                for name in "hc":
                    at, value = vector * self.lanes, splat(0.0, self.lanes)
                    if f"first_{name}" in self.views:
                        value = self._load(f"first_{name}", way, row, at, lanes=self.lanes)
                    nest.store(self.states, layout.state(name, way, row) + at, value)

    def end(self, _: Value) -> None:
        """An empty sequence ends in zeros, as in ONNX Runtime."""
        layout, nest, lanes = self.layout, self.nest, self.lanes
        with nest.loop(layout.batch) as row, nest.loop(layout.ways) as way:
            length = self._length(row)
            with nest.loop(-(-layout.hidden // lanes)) as vector:
                for name in (name for name in "hc" if name in self.views):
                    at = layout.state(name, way, row, layout.steps % 2) + vector * lanes
                    value = tirx.Select(length > 0, nest.load(self.states, at, lanes), splat(0.0, lanes))
                    self._store(name, value, way, row, vector * lanes)

    def advance(self, task: Value) -> None:
        layout, nest = self.layout, self.nest
        shape = (1, layout.ways, layout.batch_parts, layout.hidden_parts)
        turn, way, batch_part, hidden_part = map(nest.let, unravel(task, shape))
        blocks = share(-(-layout.batch // layout.rows), layout.batch_parts, batch_part)
        first, last = map(nest.let, share(layout.panels, layout.hidden_parts, hidden_part))
        start = nest.let(turn * layout.steps_a_task)
        # Only many sequences pay for a tile of each height.
        tails = range(1, layout.rows) if typical(layout.batch) > 1 else (2,)
        with nest.loop(minimum(layout.steps - start, layout.steps_a_task)) as i:
            step = nest.let(start + i)
            for product in products(layout.workload):
                with nest.loop(last - first) as j:
                    # Every other step goes backwards, and so starts with the weights that are still cached.
                    odd = tirx.EQ(divide(step, 2)[1], index(1))
                    panel = nest.let(tirx.Select(odd, index(last - 1 - j), index(first + j)))
                    tile = partial(self._tile, product, step, way, panel)
                    nest.runs(layout.batch, layout.rows, *blocks, tile, tails)

    def _tile(self, product: Product, step: Index, way: Index, panel: Index, first: Index, rows: int) -> None:
        layout, nest, lanes = self.layout, self.nest, self.lanes
        if not possibly(rows <= layout.batch):
            return
        pitch, vectors = layout.gates * layout.width, len(product.gates) * layout.vectors
        source = nest.let(layout.state(product.state, way, first, divide(step, 2)[1]))
        weights = (way * layout.panels + panel) * (layout.hidden * pitch) + product.gates[0] * layout.width
        weights = nest.let(weights)
        tile = Accumulators(nest, FMA, rows, vectors, lanes)
        tile.add_products(
            layout.hidden,
            lambda row, k: nest.load(self.states, source + row * layout.padded + k),
            lambda k, column: nest.load(self.weights, weights + k * pitch + column * lanes, lanes),
            unroll=4 if rows == 1 else 1,
            streams=[Stream(self.weights, weights + _AHEAD, pitch, level=1)] if rows > 1 else [],
        )
        # The cell's code is long, so a loop takes the tile's vectors from the stack.
        sums = tirx.decl_buffer((rows * vectors,), f"float32x{lanes}", "sums", scope="local", layout=None)
        nest.emit(tirx.AllocBuffer(sums))
        for row, column in np.ndindex(rows, vectors):
            nest.emit(tirx.BufferStore(sums, tile[row, column], [row * vectors + column]))
        with nest.loop(rows) as row, nest.loop(layout.vectors) as vector:
            gates = [nest.load(sums, row * vectors + at + vector) for at in range(0, vectors, layout.vectors)]
            self._finish(product, gates, step, way, nest.let(first + row), panel, vector * lanes)

    def _finish(
        self,
        product: Product,
        sums: Sequence[Value],
        step: Index,
        way: Index,
        row: Index,
        panel: Index,
        lane: Index,
    ) -> None:
        """A sequence that has ended keeps its state, and writes zeros."""
        layout, nest, lanes, workload = self.layout, self.nest, self.lanes, self.layout.workload
        length, odd, at = self._length(row), divide(step, 2)[1], nest.let(panel * layout.width + lane)
        running = step < length if "lengths" in self.views else tirx.const(True)
        backwards = tirx.EQ(index(way), index(workload.backwards.count(False)))
        time = nest.let(tirx.Select(tirx.And(backwards, running), length - 1 - step, step))
        column = nest.let((way * layout.panels + panel) * (layout.gates * layout.width) + lane)

        def old(name: str) -> Value:
            return nest.load(self.states, layout.state(name, way, row, odd) + at, lanes)

        def given(gate: int) -> Value:
            return self._load("projection", time, row, column + gate * layout.width, lanes=lanes)

        def constant(number: int) -> Value:
            return nest.load(self.constants, (way * 3 + number) * layout.padded + at, lanes)

        alike = len(set(workload.activations)) == 1
        for number in range(1 if alike else layout.ways):
            with nest.when(alike or way == number):
                new = product.finish(Cell(nest, workload, number, given, old, constant), sums)
                new = {name: nest.register(value).get() for name, value in new.items()}
                for name, value in new.items():
                    kept = tirx.Select(running, value, old(name))
                    nest.store(self.states, layout.state(name, way, row, 1 - odd) + at, kept)
                if "h" in new and "y" in self.views:
                    self._store("y", tirx.Select(running, new["h"], splat(0.0, lanes)), time, way, row, at)
