"""Scales a pointwise convolution's packed filters by a factor for each input channel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Index, Nest, Value, define, splat


@dataclass(frozen=True)
class GateFilters:
    """Operands: the factors, and the direct kernel's filters. The scaled ones are left in the temporary."""

    channels: int
    stride: int  # of the factors
    filters: int  # a whole number of vectors
    q: int
    lanes: int

    @property
    def temporary(self) -> int:
        return 4 * self.channels * self.filters

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return constant

    def stages(self) -> list[Stage]:
        return [Stage(partial(define, ["float32"] * 2, self._task), 1)]

    def _task(
        self, nest: Nest, operands: Sequence[tirx.Buffer], scaled: tirx.Buffer, _: tirx.Buffer, __: Value
    ) -> None:
        def scale(panel: Index, width: int) -> None:
            with nest.loop(self.channels) as channel:
                factor = nest.let(splat(nest.load(operands[0], channel * self.stride), self.lanes))
                for column in range(0, width, self.lanes):
                    at = panel * (self.q * self.channels) + channel * width + column
                    nest.store(scaled, at, nest.load(operands[1], at, self.lanes) * factor)

        nest.blocks(self.filters, self.q, 0, -(-self.filters // self.q), scale)
