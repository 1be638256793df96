"""Writes the code for a term at one position of its loops."""

from collections.abc import Callable, Mapping
from functools import partial, reduce

from tvm import tirx

from slicewright.schedules.cpu.generic import trace
from slicewright.schedules.cpu.generic.affine import Affine
from slicewright.schedules.cpu.generic.memory import (
    Memory,
    bind,
    load_stepping,
    pick,
    storage_type,
    store_stepping,
)
from slicewright.schedules.cpu.generic.order import Axis, Position
from slicewright.schedules.cpu.generic.trace import Term
from slicewright.schedules.cpu.indices import refuse
from slicewright.schedules.cpu.loops import Index, Nest, index
from slicewright.schedules.operators.functions import InlineFunctions, Value, convert, lanes_of, like, spread


def locate(address: Affine, position: Position) -> Index:
    return sum(
        (at * axis.step(address) for axis, at in position.items() if axis.step(address) != 0), address.offset
    )


def from_storage(value: Value, dtype: str) -> Value:
    return tirx.NE(value, like(value, 0)) if dtype == "bool" else value


def to_storage(value: Value, dtype: str) -> Value:
    return convert(value, storage_type(dtype))


def across_lanes(nest: Nest, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while (half := lanes_of(value) // 2) > 0:
        value = bind(nest, value)
        value = combine(pick([value], range(half)), pick([value], range(half, 2 * half)))
    return nest.let(value)


class Evaluator:
    """Gives a vector for one block of the axis `vector`, or a scalar if the term is the same all over it."""

    def __init__(
        self,
        nest: Nest,
        memory: Memory,
        position: Position,
        vector: Axis,
        known: Mapping[Term, Value],
    ) -> None:
        self._nest, self._memory, self._position = nest, memory, position
        self._vector, self._lanes = vector, vector.block
        self.functions = InlineFunctions(partial(bind, nest))
        self.known = dict(known)

    def __call__(self, term: Term) -> Value:
        if term not in self.known:
            arguments = [self(argument) for argument in term.arguments]
            lanes = max(map(lanes_of, arguments), default=1)
            self.known[term] = self.functions.let(self._compute(term, [spread(a, lanes) for a in arguments]))
        return self.known[term]

    def _compute(self, term: Term, arguments: list[Value]) -> Value:
        match term:
            case trace.Constant():
                return tirx.const(term.value, term.dtype)
            case trace.Counter():
                return self._count(term.address, term.dtype)
            case trace.Apply():
                return term.function(self.functions, *arguments)
            case trace.Check():
                return self._check(arguments[0], term.extent, term.dtype)
            case trace.Load():
                return from_storage(self._load(term, arguments), term.dtype)
            case trace.Save():
                return self._save(term, spread(arguments[0], self._lanes))
        raise TypeError(term)

    def _save(self, save: trace.Save, value: Value) -> Value:
        buffer, offset = self._memory.buffer(save.operand, save.dtype), locate(save.address, self._position)
        store_stepping(self._nest, buffer, offset, self._vector.step(save.address), value)
        return value

    def _count(self, address: Affine, dtype: str) -> Value:
        first, step = convert(index(locate(address, self._position)), dtype), self._vector.step(address)
        return tirx.Ramp(first, like(first, step), self._lanes) if step != 0 and self._lanes > 1 else first

    def _check(self, given: Value, extent: int, dtype: str) -> Value:
        end = like(given, extent)
        counted = self.functions.let(tirx.Select(given < 0, given + end, given))
        outside = convert(tirx.Or(counted < 0, counted >= end), "uint8")
        refuse(self._nest, across_lanes(self._nest, outside, tirx.bitwise_or) > 0)
        return convert(counted, dtype)

    def _load(self, load: trace.Load, indices: list[Value]) -> Value:
        buffer = self._memory.buffer(load.operand, load.dtype)
        moves = [convert(i, "int64") * stride for i, stride in zip(indices, load.strides, strict=True)]
        if moves and lanes_of(moves[0]) > 1:
            first = spread(self._count(load.address, "int64"), self._lanes)
            return tirx.BufferLoad(buffer, [self.functions.let(reduce(tirx.Add, moves, first))])
        offset = self._nest.let(sum(moves, locate(load.address, self._position)))
        return load_stepping(self._nest, buffer, offset, self._vector.step(load.address), self._lanes)
