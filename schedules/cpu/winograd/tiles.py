"""Writes the 2-D transform of one tile of vectors as two 1-D passes through a small buffer."""

from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.loops import Index, Nest, Value, fma, splat
from slicewright.schedules.operators.functions import convert, dtype_of
from slicewright.schedules.winograd.sums import shared_sums


def multiply(nest: Nest, matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`, with shared sums."""
    lanes, dtype = values[0].ty.dtype.lanes, dtype_of(values[0])

    def add_up_whole(terms: list[tuple[float, Value]]) -> Value:
        """Sums of 32 bits may wrap around, which TVM only allows where a wider sum is cut short."""
        wide = "int64" if dtype == "int32" else dtype
        total = splat(0, lanes, wide)
        for coefficient, value in terms:
            term = convert(value, wide) * splat(int(abs(coefficient)), lanes, wide)
            total = total + term if coefficient > 0 else total - term
        return nest.let(convert(total, dtype))

    def add_up(terms: list[tuple[float, Value]]) -> Value:
        (coefficient, total), *rest = terms
        if coefficient != 1:
            total = total * splat(coefficient, lanes)
        for coefficient, value in rest:
            if abs(coefficient) == 1:
                total = total + value if coefficient > 0 else total - value
            else:
                total = fma(value, splat(coefficient, lanes), total)
        return nest.let(total)

    named = [nest.let(value) for value in values]
    return shared_sums(matrix).evaluate(named, add_up if dtype == "float32" else add_up_whole)


class Patch:
    """A `rows` x `columns` array of vectors on the stack."""

    def __init__(self, nest: Nest, rows: int, columns: int, lanes: int, dtype: str = "float32") -> None:
        self._nest, self._columns = nest, columns
        self._buffer = tirx.decl_buffer(
            (rows * columns,), f"{dtype}x{lanes}", "patch", scope="local", layout=None
        )
        nest.emit(tirx.AllocBuffer(self._buffer))

    def __getitem__(self, position: tuple[Index, Index]) -> Value:
        return self._nest.load(self._buffer, position[0] * self._columns + position[1])

    def __setitem__(self, position: tuple[Index, Index], value: Value) -> None:
        self._nest.emit(tirx.BufferStore(self._buffer, value, [position[0] * self._columns + position[1]]))


def transform_columns(
    nest: Nest,
    matrix: np.ndarray,
    columns: Index,
    read: Callable[[int, Index], Value],
    write: Callable[[int, Index, Value], None],
) -> None:
    """Multiply each column `read(0.., column)` by `matrix`, and `write(row, column, value)` the results."""
    with nest.loop(columns) as column:
        for row, value in enumerate(
            multiply(nest, matrix, [read(i, column) for i in range(matrix.shape[1])])
        ):
            write(row, column, value)
