"""Depthwise convolution. Neighbouring threads take neighbouring channels, so every access is coalesced."""

import math
from dataclasses import dataclass

import numpy as np

from slicewright.schedules.gpu.access import Cell, Result, in_every_run, in_quads, laid_out
from slicewright.schedules.gpu.block import Block, Value, both, fma, number
from slicewright.schedules.gpu.convolution import inside
from slicewright.schedules.gpu.kernel import Stage, ceil_div
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import View, Window

WIDEST_FILTER = 31  # a filter's row is unrolled


@dataclass(frozen=True)
class DepthwiseKernel:
    """A thread computes `run` outputs of one row, which share their inputs, for a channel or a quad."""

    input: View
    window: Window
    result: Result
    run: int
    threads: int
    temporaries: tuple[int, ...] = ()

    @staticmethod
    def choose(input: View, window: Window, result: Result, spec: GpuSpec) -> "DepthwiseKernel":
        """The longest run that still leaves enough threads to hide the memory's latency."""
        threads = min(128, spec.block_threads)
        kernels = [DepthwiseKernel(input, window, result, run, threads) for run in (4, 2, 1)]
        filling = (
            kernel for kernel in kernels if typical(math.prod(kernel.grid)) >= 512 * spec.multiprocessors
        )
        return next(filling, kernels[-1])

    @property
    def lanes(self) -> int:
        same_channels = self.input.shape[1] == self.result.channels
        return 4 if same_channels and in_quads(self.input, 1) and self.result.in_quads else 1

    @property
    def grid(self) -> tuple[int, int, int, int]:
        images, channels, height, width = self.result.view.shape
        return images, height, ceil_div(width, self.run), channels // self.lanes

    def stages(self) -> list[Stage]:
        return [Stage("depthwise", ceil_div(math.prod(self.grid), self.threads), self.threads, self._write)]

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        if operand == 1:
            return constant.reshape(self.result.channels, -1).T
        return self.result.pack(operand, constant) if operand else laid_out(constant, self.input)

    def _write(self, block: Block) -> None:
        window, strides = self.window, self.input.strides
        _, channels, height, width = self.result.view.shape
        covered = height, self.grid[2] * self.run
        with block.item(math.prod(self.grid)) as item:
            image, y, x, channel = block.unravel(item, self.grid)
            x, channel = block.let(x * self.run), block.let(channel * self.lanes)
            source, _ = block.unravel(channel, (self.input.shape[1], channels // self.input.shape[1]))
            left = block.let(x * window.strides[1] - window.pads[1])
            sums = [[block.register(number(0)) for _ in range(self.lanes)] for _ in range(self.run)]
            with block.loop(window.size[0], unroll=math.prod(window.size) <= 25) as r:
                row = block.let(y * window.strides[0] - window.pads[0] + r * window.dilations[0])
                start = block.let(
                    image * strides[0] + source * strides[1] + row * strides[2] + left * strides[3]
                )
                row_inside = inside(self.input, window, covered, 0, row)
                inputs: dict[int, list[Value]] = {}
                for s in range(window.size[1]):
                    weights = block.read_lanes(
                        block.buffer(1), (r * window.size[1] + s) * channels + channel, self.lanes
                    )
                    for output, totals in enumerate(sums):
                        shift = output * window.strides[1] + s * window.dilations[1]
                        if shift not in inputs:
                            valid = both(row_inside, inside(self.input, window, covered, 1, left + shift))
                            inputs[shift] = block.read_lanes(
                                block.buffer(0, self.input.dtype),
                                start + shift * strides[3],
                                self.lanes,
                                valid,
                            )
                        for total, value, weight in zip(totals, inputs[shift], weights, strict=True):
                            total.set(fma(value, weight, total.get()))
            cells = []
            for output, totals in enumerate(sums):
                exists = in_every_run(output, width, self.run) or x + output < width
                position = (image * height + y) * width + x + output
                cells.append(Cell(position, channel, [total.get() for total in totals], exists))
            self.result.store(block, cells)
