"""A `Generic` as plain TE computations, for any target."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce

from tvm import te, tirx

from slicewright.schedules.elementwise import larger, smaller
from slicewright.schedules.operators import tensors
from slicewright.schedules.operators.expand import expand_generic
from slicewright.schedules.operators.functions import LibraryFunctions, Value, convert
from slicewright.schedules.operators.tensors import Tensor, neutral
from slicewright.schedules.workloads import Generic, Shape

COMBINERS: dict[str, Callable[[Value, Value], Value]] = {
    "sum": tirx.Add,
    "product": tirx.Mul,
    "max": larger,
    "min": smaller,
    "peak": tirx.max,
}

Lookup = Callable[[Tensor], te.Tensor]


def define(generic: Generic, inputs: list[te.Tensor]) -> list[te.Tensor]:
    """One new tensor for each output. An index that is out of range is clamped: see `define_faults`."""
    lookup = _lowering(inputs)
    results: list[te.Tensor] = []
    for output in expand_generic(generic):
        result = lookup(output)
        if any(result.same_as(other) for other in (*inputs, *results)) or len(generic.outputs) > 1:
            result = _copy(result)
        results.append(result)
    return results


def define_faults(generic: Generic, inputs: list[te.Tensor]) -> list[te.Tensor]:
    """For each tensor of the user's indices, an int32 tensor that is 1 where one is out of range."""
    lookup = _lowering(inputs)
    seen: dict[Tensor, None] = {}
    pending = expand_generic(generic)
    while pending:
        tensor = pending.pop()
        if tensor not in seen:
            seen[tensor] = None
            pending += tensors.sources_of(tensor)
    return [_faults(lookup(t.source), t.extent) for t in seen if isinstance(t, tensors.Checked)]


def _faults(indices: te.Tensor, extent: int) -> te.Tensor:
    def element(*index: Value) -> Value:
        return convert(tirx.Or(indices(*index) < -extent, indices(*index) >= extent), "int32")

    return te.compute(indices.shape, element, "faults")


def _copy(source: te.Tensor) -> te.Tensor:
    return te.compute(source.shape, lambda *index: source[index], "copy")


def _lowering(inputs: Sequence[te.Tensor]) -> Lookup:
    @cache
    def lookup(tensor: Tensor) -> te.Tensor:
        if isinstance(tensor, tensors.Input):
            return inputs[tensor.number]
        if isinstance(tensor, tensors.Stored):
            return lookup(tensor.source)
        name = type(tensor).__name__.lower()
        return te.compute(tensor.shape, lambda *index: _element(tensor, index, lookup), name)

    return lookup


def _element(tensor: Tensor, index: Sequence[Value], lookup: Lookup) -> Value:
    def read(source: Tensor, at: Sequence[Value]) -> Value:
        if isinstance(source, tensors.Fill):
            return tirx.const(source.value, source.dtype)
        return lookup(source)(*(0 if n == 1 else i for i, n in zip(at, source.shape, strict=True)))

    match tensor:
        case tensors.Fill():
            return read(tensor, index)
        case tensors.Position():
            return convert(index[tensor.axis], tensor.dtype)
        case tensors.Map():
            return tensor.function(LibraryFunctions(), *(read(source, index) for source in tensor.sources))
        case tensors.Reshaped():
            return read(tensor.source, _reshape_index(index, tensor.shape, tensor.source.shape))
        case tensors.Strided():
            return read(tensor.source, [index[axis] * step + start for axis, start, step in tensor.reads])
        case tensors.Joined():
            axis, start, value = tensor.axis, tensor.shape[tensor.axis], None
            for source in reversed(tensor.sources):
                end, start = start, start - source.shape[axis]
                own = read(source, [*index[:axis], index[axis] - start, *index[axis + 1 :]])
                value = own if value is None else tirx.if_then_else(index[axis] < end, own, value)
            return value
        case tensors.Taken():
            at = [index[r] if isinstance(r, int) else convert(read(r, index), "int32") for r in tensor.reads]
            return read(tensor.source, at)
        case tensors.Checked():
            given = read(tensor.source, index)
            counted = tirx.Select(given < 0, given + tensor.extent, given)
            return convert(tirx.max(tirx.min(counted, tensor.extent - 1), 0), tensor.dtype)
        case tensors.Reduced():
            axes = {axis: te.reduce_axis((0, tensor.source.shape[axis]), f"k{axis}") for axis in tensor.axes}
            identity = neutral(tensor.combiner, tensor.dtype)
            combine = COMBINERS[tensor.combiner]
            reducer = te.comm_reducer(lambda a, b: combine(a, b), lambda dtype: tirx.const(identity, dtype))
            element = read(tensor.source, [axes.get(axis, i) for axis, i in enumerate(index)])
            return reducer(element, axis=list(axes.values()))
    raise TypeError(tensor)


def _reshape_index(index: Sequence[Value], shape: Shape, source: Shape) -> list[Value]:
    """Divides only within the groups of axes that the reshape mixes, which keeps indices simple."""
    pending = [(i, extent) for i, extent in zip(index, shape, strict=True) if extent > 1]
    result: list[Value] = []
    while len(result) < len(source):
        group = [source[len(result)]]
        taken: list[tuple[Value, int]] = []
        while (size := math.prod(extent for _, extent in taken)) != math.prod(group):
            if size < math.prod(group):
                taken.append(pending.pop(0))
            else:
                group.append(source[len(result) + len(group)])
        flat = reduce(lambda total, axis: total * axis[1] + axis[0], taken, tirx.const(0, "int32"))
        for position, extent in enumerate(group):
            quotient = flat // math.prod(group[position + 1 :])
            result.append(quotient % extent if position else quotient)
    return result
