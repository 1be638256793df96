"""Loads and stores of vectors whose elements are not next to one another."""

from collections.abc import Sequence

import tvm
from tvm import tirx

from slicewright.schedules.cpu.loops import Index, Nest, index
from slicewright.schedules.operators.functions import Value, lanes_of
from slicewright.schedules.sizes import Size

_SHUFFLED_STEP = 4  # up to here, whole vectors are loaded and the wanted lanes picked out


def storage_type(dtype: str) -> str:
    return {"bool": "uint8", "float16": "uint16"}.get(dtype, dtype)


def bind(nest: Nest, value: Value) -> Value:
    """As `nest.let`, but out of sight of TVM's range analysis, which is slow and fails on some vectors."""
    return value if isinstance(value, tirx.Var) else nest.register(value).get()


class Memory:
    """A stage's buffers."""

    def __init__(
        self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer, scratch: tirx.Buffer
    ) -> None:
        self._nest, self._operands, self._temporary = nest, operands, temporary
        self.scratch = scratch

    def buffer(self, operand: int | None, dtype: str) -> tirx.Buffer:
        if operand is not None:
            return self._operands[operand]
        if dtype == "float32":
            return self._temporary
        stored = storage_type(dtype)
        alias = tirx.decl_buffer(self._temporary.shape, stored, "alias", layout=None, data_alignment=1)
        pointer = tvm.ir.PointerType(tvm.ir.PrimType(stored), "global")
        self._nest.emit(tirx.DeclBuffer(alias, data=tirx.reinterpret(pointer, self._temporary.data)))
        return alias


def pick(vectors: Sequence[Value], lanes: Sequence[int]) -> Value:
    return tirx.Shuffle(list(vectors), list(lanes))


def is_near(step: int, lanes: int) -> bool:
    """Whether `load_stepping` reads such a vector in a few instructions."""
    return not isinstance(step, Size) and abs(step) <= min(_SHUFFLED_STEP, max(lanes // 2, 1))


def load_stepping(nest: Nest, buffer: tirx.Buffer, offset: Index, step: int, lanes: int) -> Value:
    """A scalar if `step` is 0. Reads at most three elements past the last one wanted."""
    if step in (0, 1) or lanes == 1:
        return nest.load(buffer, offset, lanes if step != 0 else 1)
    if not is_near(step, lanes):
        return tirx.BufferLoad(buffer, [tirx.Ramp(index(offset), index(step), lanes)])
    lowest = min(step * (lanes - 1), 0)
    vectors = [nest.load(buffer, offset + lowest + i * lanes, lanes) for i in range(abs(step))]
    return pick(vectors, [lane * step - lowest for lane in range(lanes)])


def load_transposed(
    nest: Nest, buffer: tirx.Buffer, offset: Index, step: int, rows: int, columns: int
) -> list[Value]:
    """The columns of a tile whose rows lie `step` apart. Both counts are powers of two."""
    loaded = [nest.let(nest.load(buffer, offset + row * step, columns)) for row in range(rows)]
    vectors = []
    for first in range(0, rows * columns, rows):
        row, column = divmod(first, columns)
        sources = loaded[row : row + max(rows // columns, 1)]
        vectors.append(nest.let(pick(sources, range(column, column + rows))))
    # Each round puts the even elements before the odd, which rotates the bits of an element's number by one.
    for _ in range(columns.bit_length() - 1):
        pairs = [vectors[i : i + 2] for i in range(0, columns, 2)]
        vectors = [nest.let(pick(pair, range(odd, 2 * rows, 2))) for odd in (0, 1) for pair in pairs]
    return vectors


def store_stepping(nest: Nest, buffer: tirx.Buffer, offset: Index, step: int, value: Value) -> None:
    lanes = lanes_of(value)
    if step == 1 or lanes == 1:
        nest.store(buffer, offset, value)
    else:
        nest.emit(tirx.BufferStore(buffer, value, [tirx.Ramp(index(offset), index(step), lanes)]))


def store_interleaved(nest: Nest, buffer: tirx.Buffer, offset: Index, values: Sequence[Value]) -> None:
    """Lane 0 of every value, then lane 1 of every value, and so on."""
    lanes = lanes_of(values[0])
    order = [number * lanes + lane for lane in range(lanes) for number in range(len(values))]
    for first in range(0, len(order), lanes):
        nest.store(buffer, offset + first, pick(values, order[first : first + lanes]))
