"""The batched product of two run-time tensors of bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tvm import tirx

from slicewright.schedules.cpu.integer.output import IntegerOutput
from slicewright.schedules.cpu.loops import Index, Nest, Value, index, minimum, splat
from slicewright.schedules.cpu.matmul import BatchedMatMul
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.operators.functions import convert, lanes_of, like
from slicewright.targets.micro_kernels import MicroKernel


@dataclass(frozen=True)
class IntegerMatMul(BatchedMatMul):
    """The factors' zero points follow them among the operands. A step takes two values in 16 bits."""

    @cached_property
    def _micro_kernel(self) -> MicroKernel:
        return self.spec.isa.micro_kernel("int16", "int16")

    @property
    def _operand_types(self) -> list[str]:
        types = super()._operand_types
        return [*types[:2], *types]

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer]) -> Output:
        return IntegerOutput(nest, self.epilogue, operands[4:], self.spec.isa.lanes)

    def _operand(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        factor: int,
        load: Callable[[Index], Value],
        step: Index,
    ) -> Value:
        depth, even = self.left.shape[-1], self.left.shape[-1] % 2 == 0
        zero = convert(nest.load(operands[2 + factor], 0), "int32")
        low, high = (
            convert(value, "int32") - splat(zero, lanes_of(value))
            for value in map(load, (2 * step, 2 * step + 1 if even else minimum(2 * step + 1, depth - 1)))
        )
        if factor and not even:  # the last value has no partner
            high *= splat((index(2 * step + 1) < depth).astype("int32"), lanes_of(high))
        return high * like(high, 1 << 16) | (low & like(low, 0xFFFF))
