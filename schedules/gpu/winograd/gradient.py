"""Backward-weights. Each tile of the output's gradient is a filter for the input's tile above it.

The sum over all tiles is taken between the transforms, so each filter is transformed back only once.
"""

from dataclasses import dataclass

import numpy as np

from slicewright.schedules.gpu.access import laid_out
from slicewright.schedules.gpu.block import Block, Index
from slicewright.schedules.gpu.kernel import Stage
from slicewright.schedules.gpu.product import product_stages, sum_stages
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd.products import PackedProduct, local_gradient
from slicewright.schedules.gpu.winograd.tiles import Local, Tiles
from slicewright.schedules.gpu.winograd.transforms import Images, each, from_points, write_points
from slicewright.schedules.workloads import View

_RESULT, _INPUTS, _GRADIENTS, _SUMS, _PARTIALS = range(2, 7)


@dataclass(frozen=True)
class GradientKernel:
    """Its buffers are the input, the output's gradient, and the filters' gradient as (K, C, R, S)."""

    input: View
    gradient: View
    tiles: Tiles
    config: Tiling | Local

    @property
    def temporaries(self) -> tuple[int, ...]:
        (inputs, sums, gradients), splits = self.tiles.elements, self.config.splits
        left, right, total = self.config.micro_kernel.operand_bytes
        partials = total * sums * splits * (splits > 1)
        return left * inputs * isinstance(self.config, Tiling), right * gradients, total * sums, partials

    def stages(self) -> list[Stage]:
        tiles, config, images = self.tiles, self.config, Images(self.input, 0, self.tiles)
        gradients = Images(self.gradient, 1, tiles, "filter")
        product = PackedProduct(tiles.size, (_INPUTS, _GRADIENTS, _SUMS), transposed=True)
        stages = [gradients.stage("winograd_gradient", config.q, _GRADIENTS, tiles.pitch)]
        if isinstance(config, Local):
            stages.append(
                local_gradient(images, config, _GRADIENTS, _PARTIALS if config.splits > 1 else _SUMS)
            )
            stages += sum_stages("winograd_local", product, config.splits, config.q, _PARTIALS)
        else:
            stages.append(images.stage("winograd_input", config.q, _INPUTS, tiles.channels))
            stages += product_stages("winograd_product", product, config, _PARTIALS)
        return [
            *stages,
            each("winograd_taps", (tiles.channels, tiles.filters), config.q, self._transform_back),
        ]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        return laid_out(constant, self.gradient if operand else self.input)

    def _transform_back(self, block: Block, channel: Index, output: Index) -> None:
        tiles = self.tiles
        taps = from_points(block, tiles, _SUMS, channel * tiles.pitch + output, tiles.channels * tiles.pitch)
        write_points(block, _RESULT, (output * tiles.channels + channel) * len(taps), 1, taps)
