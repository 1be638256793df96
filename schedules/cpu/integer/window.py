"""Depthwise convolution and pooling of 8-bit images."""

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from slicewright.schedules.cpu.integer.output import IntegerOutput
from slicewright.schedules.cpu.loops import Index, Nest, Value, splat
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.operators.functions import convert

EXACT_FLOAT_BITS = 25  # of the signed whole numbers that float32 holds


@dataclass(frozen=True)
class IntegerWindow(WindowKernel):
    """Sums whole numbers in float32, where a multiply-add is one instruction."""

    def _pixel(self, nest: Nest, operands: Sequence[tirx.Buffer], at: Index) -> Value:
        lanes = self.conv.lanes
        zero = splat(convert(nest.load(operands[self._inputs], 0), "int32"), lanes)
        return convert(convert(nest.load(operands[0], at, lanes), "int32") - zero, "float32")

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer]) -> Output:
        return IntegerOutput(nest, self.conv.epilogue, operands[self._inputs + 1 :], self.conv.lanes)
