"""One vector times a large matrix. Reading the matrix takes the time, so rows that meet a zero are skipped.

After a Relu that is about half of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, divide, fma, index, share, splat
from slicewright.schedules.cpu.output import Output
from slicewright.targets.micro_kernels import element_bytes

_ROWS = 4  # read side by side
_BYTES_A_TASK = 8 << 20
_LEAST_BYTES = 1 << 20
_LEAST_COLUMNS = 256  # shorter rows are too short to skip: the hardware fetches them anyway


def suits(conv: Convolution, matrix: np.ndarray) -> bool:
    """Zero times infinity is NaN, so a matrix that is not finite is read whole."""
    single = conv.output.shape == (1, conv.group_filters, 1, 1)
    large = matrix.nbytes >= _LEAST_BYTES and conv.group_filters >= _LEAST_COLUMNS
    floats = conv.source.dtype == conv.filter_type == "float32"
    return single and large and floats and bool(np.isfinite(matrix.sum()))


@dataclass(frozen=True)
class VectorMatrix:
    """Each task of the first stage sums some rows. The second adds those sums up."""

    conv: Convolution
    threads: int

    @property
    def _parts(self) -> int:
        size = element_bytes(self.conv.filter_type) * self.conv.group_channels * self.conv.padded_filters
        return min(max(size // _BYTES_A_TASK, 2) * self.threads, self.conv.group_channels)

    @property
    def temporary(self) -> int:
        return element_bytes("float32") * self._parts * self.conv.padded_filters

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        missing = self.conv.padded_filters - self.conv.group_filters
        return np.pad(constant, [(0, 0), (0, missing)]) if operand == 1 and missing else constant

    def stages(self) -> list[Stage]:
        operands = self.conv.operand_types
        listed = 8 * (self.conv.group_channels // self._parts + 1 + 2 * _ROWS)
        return [
            Stage(lambda: define(operands, self._multiply), self._parts, listed),
            Stage(lambda: define(operands, self._add_up), 1),
        ]

    def _multiply(
        self, nest: Nest, operands: Sequence[tirx.Buffer], sums: tirx.Buffer, listed: tirx.Buffer, task: Value
    ) -> None:
        lanes, columns = self.conv.lanes, self.conv.padded_filters
        first, last = map(nest.let, share(self.conv.group_channels, self._parts, task))
        count = nest.register(index(0))
        # `listed` gets each factor that is not zero, and its row. Zeros fill up the last group and one more.
        with nest.loop(last - first) as i:
            factor = nest.let(nest.load(operands[0], first + i))
            nest.store(listed, 2 * count.get(), factor)
            nest.store(listed, 2 * count.get() + 1, index(i).astype("float32"))
            count.set(count.get() + tirx.Select(tirx.EQ(factor, splat(0.0, 1)), index(0), index(1)))
        nest.store(listed, 2 * count.get(), splat(0.0, 4 * _ROWS))
        with nest.loop(columns // lanes) as j:
            nest.store(sums, task * columns + j * lanes, splat(0.0, lanes))
        with nest.loop(divide(count.get() + (_ROWS - 1), _ROWS)[0]) as group:
            entries = [2 * (group * _ROWS + row) for row in range(_ROWS)]
            factors = [nest.let(splat(nest.load(listed, at), lanes)) for at in entries]
            rows, ahead = (
                [nest.let((first + nest.load(listed, at + skip).astype("int64")) * columns) for at in entries]
                for skip in (1, 1 + 2 * _ROWS)
            )
            with nest.loop(columns // lanes) as j:
                total = nest.load(sums, task * columns + j * lanes, lanes)
                for factor, row, following in zip(factors, rows, ahead, strict=True):
                    nest.prefetch(operands[1], following + j * lanes, 2)
                    total = fma(factor, nest.load(operands[1], row + j * lanes, lanes), total)
                nest.store(sums, task * columns + j * lanes, total)

    def _add_up(
        self, nest: Nest, operands: Sequence[tirx.Buffer], sums: tirx.Buffer, _: tirx.Buffer, __: Value
    ) -> None:
        conv, lanes = self.conv, self.conv.lanes
        output = Output(nest, conv.epilogue, operands[2:], lanes)

        def add_up(vector: Index, width: int) -> None:
            total = nest.register(splat(0.0, lanes))
            with nest.loop(self._parts) as part:
                total.set(total.get() + nest.load(sums, part * conv.padded_filters + vector * lanes, lanes))
            output.store(total.get(), [0] * len(conv.results), vector * lanes, width)

        nest.blocks(conv.group_filters, lanes, 0, conv.padded_filters // lanes, add_up)
