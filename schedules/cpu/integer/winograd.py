"""Winograd's forward pass on 8-bit operands. It gives the very sums that the direct kernel does.

Tiles and filters are transformed in 16 bits by matrices of whole numbers, so the result comes out `scale`
times too large. Sums are kept modulo 2^32, where the odd part of `scale` has an inverse. Each factor of two
in it costs one bit, which the true sums must be able to spare.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.integer.direct import ZERO_POINT, as_operand
from slicewright.schedules.cpu.integer.output import IntegerOutput
from slicewright.schedules.cpu.loops import Index, Nest, Value
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.forward_input import transform_input
from slicewright.schedules.operators.functions import convert, like
from slicewright.schedules.winograd.definition import Operand
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.workloads import Epilogue


@dataclass(frozen=True)
class IntegerWinograd(WinogradConv):
    @property
    def scale(self) -> int:
        return math.prod(transform.scale for transform in self.definition.transforms)

    @property
    def is_exact(self) -> bool:
        """Whether the ranges prove that no transformed value passes 16 bits, and no result loses any."""
        definition, ranges = self.definition, self.conv.ranges

        def gain(operand: Operand) -> float:
            return math.prod(np.abs(matrix).sum(axis=1).max() for matrix in definition.matrices(operand))

        weight = 128 if self.conv.filter_type == "int8" else 255
        programs = map(shared_sums, (*definition.matrices("input"), *definition.matrices("output")))
        whole = all(x.is_integer() for sums in programs for terms in sums.steps for x, _ in terms)
        fits = max(255 * gain("input"), weight * gain("filter")) <= np.iinfo(np.int16).max
        return whole and fits and ranges is not None and ranges.sum_bits + _twos(self.scale) <= 32

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """Each word holds a filter's values for two channels."""
        if operand != 1:
            return constant
        paired = np.pad(constant, [(0, 0), (0, constant.shape[1] % 2), (0, 0), (0, 0)])
        panels = (x.reshape(-1, 2, x.shape[-1]).swapaxes(1, 2) for x in self._panels(paired))
        return np.concatenate(list(panels), axis=None).view(np.int32)

    @property
    def _operand_types(self) -> list[str]:
        image, _, *others = self.conv.operand_types
        return [image, "int32", *others]

    def _output(self, nest: Nest, operands: Sequence[tirx.Buffer], temporary: tirx.Buffer) -> Output:
        return _ScaledOutput(
            nest, self.conv.epilogue, operands[ZERO_POINT + 1 :], self.conv.lanes, self.scale
        )

    def _transform_input(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        temporary: tirx.Buffer,
        tile: Index,
        target: tirx.Buffer,
        slot: Index,
    ) -> None:
        zero = nest.let(nest.load(operands[ZERO_POINT], 0))

        def pixel(nest: Nest, source: tirx.Buffer, at: Index, vector: Index) -> Value:
            return as_operand(nest.load(source, at, 2 * self.conv.lanes), zero, "int16")

        transform_input(self, nest, operands[0], pixel, tile, target, slot)


class _ScaledOutput(IntegerOutput):
    def __init__(
        self, nest: Nest, epilogue: Epilogue, buffers: Sequence[tirx.Buffer], lanes: int, scale: int
    ) -> None:
        super().__init__(nest, epilogue, buffers, lanes)
        self._scale = scale

    def finish(self, result: Value, offsets: Sequence[Index], channel: Index) -> Value:
        twos, wide = _twos(self._scale), convert(result, "int64")
        inverse = (pow(self._scale >> twos, -1, 2**32) + 2**31) % 2**32 - 2**31
        sums = convert(wide * like(wide, inverse), "int32") >> like(result, twos)
        return super().finish(sums, offsets, channel)


def _twos(number: int) -> int:
    return (number & -number).bit_length() - 1
