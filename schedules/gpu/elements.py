"""Computes single elements of the lazy tensors in which the generic operators are defined."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tvm import tirx

from slicewright.schedules.gpu.block import STATUS, Block, Condition, Index, Value, as_index
from slicewright.schedules.gpu.kernel import UnsupportedError
from slicewright.schedules.operators import tensors
from slicewright.schedules.operators.functions import LibraryFunctions, convert
from slicewright.schedules.operators.tensors import Tensor
from slicewright.schedules.sizes import Size
from slicewright.schedules.sizes.algebra import bounds
from slicewright.schedules.workloads import Shape, View

BufferView = tuple[int, View]  # a buffer's number, and how a tensor lies in it


class _Functions(LibraryFunctions):
    def __init__(self, block: Block) -> None:
        self._block = block

    def let(self, x: Value) -> Value:
        return self._block.hidden(x)

    def to_half(self, x: Value) -> Value:
        return tirx.call_pure_extern("float32", "round_to_half", x)


def _storage(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _in_registers(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


def _constant(value: float, dtype: str) -> Value:
    return convert(as_index(value), dtype) if isinstance(value, Size) else tirx.const(value, dtype)


def _offset(view: View, index: Sequence[Index]) -> Index:
    return sum(at * stride for at, stride in zip(index, view.strides, strict=True))


def read_element(block: Block, buffer: int, dtype: str, offset: Index, valid: Condition = True) -> Value:
    value = block.read(block.buffer(buffer, _storage(dtype)), offset, valid)
    return tirx.NE(value, tirx.const(0, "uint8")) if dtype == "bool" else value


class Elements:
    """Inputs and what is `kept` are read from memory. The rest is computed in line, each element once."""

    def __init__(self, block: Block, inputs: Sequence[View], kept: Mapping[Tensor, BufferView]) -> None:
        self._block, self._inputs, self._kept = block, inputs, kept
        self._functions = _Functions(block)
        self._known: dict[tuple[object, ...], tuple[Value, list[Index]]] = {}

    def at(self, tensor: Tensor, index: Sequence[Index]) -> Value:
        """An axis of extent one ignores its index, which is broadcasting."""
        key, index = self._key(tensor, index)
        if key not in self._known:
            self._known[key] = self._functions.let(self._compute(tensor, index)), index
        return self._known[key][0]

    def remember(self, tensor: Tensor, index: Sequence[Index], value: Value) -> None:
        key, index = self._key(tensor, index)
        self._known[key] = self._functions.let(value), index

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For a loop or a branch, whose values are gone after it."""
        outer = dict(self._known)
        yield
        self._known = outer

    def store(self, place: BufferView, index: Sequence[Index], value: Value) -> None:
        dtype = _storage(place[1].dtype)
        buffer = self._block.buffer(place[0], dtype)
        self._block.write(buffer, _offset(place[1], index), convert(value, _in_registers(dtype)))

    def reshaped(self, index: Sequence[Index], shape: Shape, target: Shape) -> list[Index]:
        """The same element's index in `target`. Only axes that the reshape mixes cost a division."""
        pending = [(at, extent) for at, extent in zip(index, shape, strict=True) if extent != 1]
        result: list[Index] = []
        while len(result) < len(target):
            group, flat, size = [target[len(result)]], None, 1
            while size != math.prod(group) and (pending or len(result) + len(group) < len(target)):
                last = len(result) + len(group) == len(target)
                # Open sizes are ordered by their largest values. A wrong guess only merges more axes.
                if pending and (last or bounds(size)[1] <= bounds(math.prod(group))[1]):
                    at, extent = pending.pop(0)
                    flat, size = at if flat is None else flat * extent + at, size * extent
                else:
                    group.append(target[len(result) + len(group)])
            result += self._block.unravel(0 if flat is None else flat, group)
        return result

    def _key(self, tensor: Tensor, index: Sequence[Index]) -> tuple[tuple[object, ...], list[Index]]:
        """Variables are told apart by identity, so the index is kept alive beside its value."""
        named = [0 if n == 1 else self._block.let(at) for at, n in zip(index, tensor.shape, strict=True)]
        return (tensor, *(at if isinstance(at, int | Size) else (id(at),) for at in named)), named

    def _load(self, place: BufferView, index: Sequence[Index]) -> Value:
        return read_element(self._block, place[0], place[1].dtype, _offset(place[1], index))

    def _compute(self, tensor: Tensor, index: list[Index]) -> Value:
        if tensor in self._kept:
            return self._load(self._kept[tensor], index)
        match tensor:
            case tensors.Input():
                return self._load((tensor.number, self._inputs[tensor.number]), index)
            case tensors.Fill():
                return _constant(tensor.value, _in_registers(tensor.dtype))
            case tensors.Position():
                return convert(as_index(index[tensor.axis]), tensor.dtype)
            case tensors.Stored():
                return self.at(tensor.source, index)
            case tensors.Map():
                return tensor.function(self._functions, *(self.at(x, index) for x in tensor.sources))
            case tensors.Reshaped():
                return self.at(tensor.source, self.reshaped(index, tensor.shape, tensor.source.shape))
            case tensors.Strided():
                at = [
                    index[axis] * step + start if step != 0 else start for axis, start, step in tensor.reads
                ]
                return self.at(tensor.source, at)
            case tensors.Taken():
                at = [
                    index[r] if isinstance(r, int) else convert(self.at(r, index), "int32")
                    for r in tensor.reads
                ]
                return self.at(tensor.source, at)
            case tensors.Joined():
                return self._joined(tensor, index)
            case tensors.Checked():
                return self._checked(tensor, index)
        raise UnsupportedError(f"no GPU code for {type(tensor).__name__}")

    def _joined(self, tensor: tensors.Joined, index: list[Index]) -> Value:
        axis, start = tensor.axis, 0
        position, result = (
            as_index(index[axis]),
            self._block.register(_constant(0, _in_registers(tensor.dtype))),
        )
        for source in tensor.sources:
            end = start + source.shape[axis]
            with self._block.when(tirx.all(position >= start, position < end)), self.scope():
                result.set(self.at(source, [*index[:axis], position - start, *index[axis + 1 :]]))
            start = end
        return result.get()

    def _checked(self, tensor: tensors.Checked, index: list[Index]) -> Value:
        """An index out of range sets the status, and reads element 0 so that the kernel can finish."""
        block, given = self._block, self.at(tensor.source, index)
        outside = self._functions.let(tirx.any(given < -tensor.extent, given >= tensor.extent))
        with block.when(outside):
            block.write(block.buffer(STATUS, "int32"), 0, tirx.const(1, "int32"))
        counted = tirx.Select(given < 0, given + tensor.extent, given)
        return tirx.Select(outside, tirx.const(0, tensor.dtype), convert(counted, tensor.dtype))
