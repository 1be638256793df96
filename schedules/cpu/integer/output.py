"""Turns exact sums into real numbers, applies the epilogue, and quantises the result."""

from collections.abc import Callable, Sequence
from functools import partial

from tvm import tirx

from slicewright.schedules.cpu.generic.memory import bind
from slicewright.schedules.cpu.loops import Index, Value, fma, splat
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.elementwise import apply
from slicewright.schedules.operators.functions import InlineFunctions, bits_as, convert, like
from slicewright.schedules.workloads import Operation

ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits, and of two the even one


def _clamp(_: Operation, x: Value, low: Value, high: Value) -> Value:
    """A NaN becomes `low`, as in QuantizeLinear."""
    raised = tirx.Select(x > low, x, low)
    return tirx.Select(raised < high, raised, high)


def _narrow(operation: Operation, x: Value, rounder: Value) -> Value:
    """Rounds, and adds a zero point. `rounder` holds its even part, which leaves ties as they are."""
    steps = convert(bits_as(x + rounder, "int32"), operation.outputs[0].dtype)
    return steps + like(steps, 1) if operation["odd"] else steps


# What an integer kernel's epilogue may hold besides the elementwise operators.
_OPERATIONS: dict[str, Callable[..., Value]] = {
    "MultiplyAdd": lambda _, x, factor, addend: fma(x, factor, addend),
    "Clamp": _clamp,
    "Narrow": _narrow,
}


class IntegerOutput(Output):
    """Without operations, the sums are stored as they are."""

    def finish(self, result: Value, offsets: Sequence[Index], channel: Index) -> Value:
        nest, epilogue, lanes = self._nest, self._epilogue, self._lanes
        if not epilogue.operations:
            return convert(result, str(self._buffers[-1].dtype))
        name, positions = InlineFunctions(partial(bind, nest)).let, iter(offsets)
        values = [name(convert(result, "float32"))]
        for kind, buffer in zip(epilogue.operands, self._buffers, strict=False):
            if kind == "scalar":
                values.append(name(splat(nest.load(buffer, 0), lanes)))
            else:
                start = next(positions) + channel if kind == "full" else channel
                values.append(name(convert(nest.load(buffer, start, lanes), "float32")))
        for operation in epilogue.operations:
            operands, own = [values[number] for number in operation.inputs], _OPERATIONS.get(operation.op)
            values.append(
                name(own(operation, *operands) if own else apply(operation, operands, partial(bind, nest)))
            )
        return values[-1]
