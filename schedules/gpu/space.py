"""The kernels that tuning may try for a layer, and the names under which it records them."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from slicewright.schedules.gpu.choose import Chosen, choose_kernel, tiled, winograd
from slicewright.schedules.gpu.matmul import ProductKernel
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import Tiling, fitting_tilings
from slicewright.schedules.gpu.winograd.search import applies, candidates
from slicewright.schedules.gpu.winograd.tiles import Problem
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul, View

Tunable = Conv | ConvTranspose | Dense | MatMul
_ALIKE = 0.04  # added to f for each kernel ahead that has the same t, threads and micro-kernel


@dataclass(frozen=True)
class GpuConfig:
    """A `Tiling`, with Winograd's t or else 0. Its fields are a stored format."""

    t: int
    down: int
    across: int
    rows: int
    columns: int
    step: int
    splits: int
    micro_kernel: str

    @staticmethod
    def of(t: int, tiling: Tiling) -> "GpuConfig":
        fields: dict[str, Any] = vars(tiling) | {"micro_kernel": tiling.micro_kernel.name}
        return GpuConfig(t, **fields)

    def __str__(self) -> str:
        tile = f"{self.down * self.rows}x{self.across * self.columns}x{self.step}"
        algorithm = f"winograd t={self.t}" if self.t else "direct"
        return f"{algorithm} q={self.down * self.across} {tile}/{self.splits}"


@dataclass(frozen=True)
class GpuProblem:
    workload: Tunable
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    spec: GpuSpec
    largest_tile: int

    @property
    def processor(self) -> str:
        spec = self.spec
        cores = f"{spec.multiprocessors}x{spec.lanes} lanes, {spec.cache >> 20} MiB"
        return f"GPU with {cores}, blocks of {spec.block_threads}, {spec.precision}"

    @property
    def key(self) -> str:
        """Spelt out, so that it outlasts changes to the classes. Open sizes count as the typical ones."""
        workload, views = typical((self.workload, (*self.inputs, *self.outputs)))
        window = getattr(workload, "window", None)
        sliding = window and (window.size, window.strides, window.dilations, window.pads)
        operations = [operation.op for operation in workload.epilogue.operations]
        layouts = [(view.shape, view.strides, view.dtype) for view in views]
        described = {
            "layouts": layouts,
            "window": sliding,
            "epilogue": operations,
            "processor": self.processor,
        }
        return json.dumps({"gpu": type(workload).__name__} | described, default=int)

    def ranked(self) -> list[GpuConfig]:
        """By f, but moved down for each similar kernel ahead. Empty for a depthwise convolution."""
        alike, scores = Counter[object](), {}
        for config, (f, _) in sorted(self._space.items(), key=lambda item: item[1][0]):
            kind = config.t, config.down * config.across, config.micro_kernel
            scores[config] = f * (1 + _ALIKE * alike[kind])
            alike[kind] += 1
        return sorted(scores, key=scores.__getitem__)

    def chosen(self, config: GpuConfig) -> Chosen | None:
        """None if it is not allowed here, as after a repair."""
        if config not in self._space:
            return None
        tiling, (algorithm, product) = self._space[config][1], (self._direct.name, self._direct.product)
        if not config.t:
            return replace(tiled(algorithm, product, tiling), tuned=True)
        assert isinstance(self.workload, Conv)
        return replace(
            winograd(self.inputs[0], product.result, Problem(self.workload), config.t, tiling), tuned=True
        )

    @cached_property
    def _direct(self) -> Any:
        return choose_kernel(self.workload, self.inputs, self.outputs, self.spec, 0).kernel

    @cached_property
    def _space(self) -> dict[GpuConfig, tuple[float, Tiling]]:
        if not isinstance(self._direct, ProductKernel):
            return {}
        size, spec = typical(self._direct.product.size), self.spec
        space = {GpuConfig.of(0, x): (x.seconds(size, spec), x) for x in fitting_tilings(size, spec)}
        if isinstance(self.workload, Conv) and applies(self.workload):
            options = candidates(Problem(self.workload), spec, self.largest_tile)
            broadcast = (x for x in options if x.usable and x.mapping == "broadcast")
            space |= {GpuConfig.of(x.t, x.config): (x.f, x.config) for x in broadcast}
        return space
