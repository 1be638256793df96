"""One head's operands, and the masks and biases that change its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tvm import tirx

from slicewright.schedules.composites import Attention, Triangle
from slicewright.schedules.cpu.axes import Axes
from slicewright.schedules.cpu.generic.evaluate import from_storage
from slicewright.schedules.cpu.generic.memory import bind, storage_type
from slicewright.schedules.cpu.loops import Index, Nest, Value, index, splat
from slicewright.schedules.elementwise import apply
from slicewright.schedules.operators.functions import InlineFunctions, lanes_of, spread
from slicewright.schedules.workloads import View


@dataclass(frozen=True)
class Matrix:
    buffer: tirx.Buffer
    start: Index
    view: View

    @staticmethod
    def of(nest: Nest, buffer: tirx.Buffer, view: View, head: Index) -> "Matrix":
        (start,) = Axes.merged(view.shape[:-2], [view.strides[:-2]]).offsets(nest, head)
        return Matrix(buffer, start, view)

    def at(self, row: Index, column: Index) -> Index:
        return self.start + row * self.view.strides[-2] + column * self.view.strides[-1]

    def below(self, nest: Nest, row: Index, column: Index = 0) -> "Matrix":
        """The part that starts there."""
        return Matrix(self.buffer, nest.let(self.at(row, column)), self.view)

    def scalar(self, row: Index, column: Index) -> Value:
        return tirx.BufferLoad(self.buffer, [index(self.at(row, column))])


def modify_scores(
    nest: Nest, workload: Attention, tensors: Sequence[Matrix], scores: Value, query: Index, key: Index
) -> list[Value]:
    """All of the workload's values for a vector of queries from `query` on, or for a vector of keys."""
    lanes, name, matrices = lanes_of(scores), InlineFunctions(partial(bind, nest)).let, iter(tensors)
    values, along_keys = [scores], lanes_of(index(key)) > 1
    for operand in workload.operands:
        if isinstance(operand, Triangle):
            if along_keys:
                seen = key <= splat(index(query + operand.offset), lanes)
            else:
                distance = splat(index(key - query - operand.offset).astype("int32"), lanes)
                seen = distance <= tirx.Ramp(tirx.const(0, "int32"), tirx.const(1, "int32"), lanes)
            dtype = storage_type(operand.dtype)
            sides = (
                splat(x if "float" in dtype else int(x), lanes, dtype) for x in (operand.seen, operand.hidden)
            )
            value, dtype = tirx.Select(seen, *sides), operand.dtype
        else:
            matrix = next(matrices)
            if along_keys:
                start, step = (splat(index(x), lanes) for x in (matrix.at(query, 0), matrix.view.strides[-1]))
                value = tirx.BufferLoad(matrix.buffer, [start + key * step])
            else:
                count = lanes if matrix.view.strides[-2] != 0 else 1
                value = spread(nest.load(matrix.buffer, matrix.at(query, key), count), lanes)
            dtype = matrix.view.dtype
        values.append(from_storage(name(value), dtype))
    for operation in workload.operations:
        values.append(name(apply(operation, [values[i] for i in operation.inputs], partial(bind, nest))))
    return values
