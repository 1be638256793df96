"""The kernel of a blocked product: its packed filters and its tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tvm import tirx

from slicewright.schedules.cpu.blocked.layout import BlockedConfig, Layout
from slicewright.schedules.cpu.blocked.passes import PassWriter
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.kernel import Stage
from slicewright.schedules.cpu.loops import Nest, Value, define, divide, share
from slicewright.targets.micro_kernels import element_bytes


@dataclass(frozen=True)
class BlockedProduct:
    conv: Convolution
    config: BlockedConfig

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.conv, self.config)

    @property
    def temporary(self) -> int:
        return self._layout.direct.temporary

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """The filters' sums by panel, product, channel and column."""
        if operand != 1:
            return constant
        layout, config = self._layout, self.config
        side, products = layout.scheme.side, layout.scheme.products
        filters = layout.direct.matrix(constant).T
        blocks = filters.reshape(-1, side, config.q, side, layout.block_depth).transpose(3, 1, 0, 4, 2)
        packed = np.empty((blocks.shape[2], len(products), *blocks.shape[3:]), np.float32)
        for number, product in enumerate(products):
            terms = ((sign, blocks[divmod(i, side)]) for i, sign in enumerate(product.right) if sign)
            packed[:, number] = sum(np.float64(sign) * block for sign, block in terms)
        return packed.ravel()

    def stages(self) -> list[Stage]:
        scratch = self._layout.scratch * element_bytes("float32")
        tasks = self.config.pixel_parts * self.config.panel_parts
        operands, padding = self.conv.operand_types, self._layout.direct.padding
        product = Stage(lambda: define(operands, self._task), tasks, scratch)
        return [padding.stage(operands), product] if padding else [product]

    def _task(
        self,
        nest: Nest,
        operands: Sequence[tirx.Buffer],
        copy: tirx.Buffer,
        scratch: tirx.Buffer,
        task: Value,
    ) -> None:
        layout = self._layout
        operands = [copy, *operands[1:]] if layout.direct.padding else operands
        pixel_part, panel_part = map(nest.let, divide(task, self.config.panel_parts))
        first, end = map(nest.let, share(layout.strips, self.config.pixel_parts, pixel_part))
        with nest.loop(len(layout.scheme.products)) as product, nest.loop(layout.chunks) as chunk:
            PassWriter(layout, nest, operands, scratch, first, end, panel_part, product, chunk).write()
