"""The kernels that tuning may try for a layer, and the names under which it records them."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from slicewright.schedules.gpu.choose import Chosen, choose_kernel, tiled, winograd
from slicewright.schedules.gpu.matmul import ProductKernel
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.gpu.tiling_search import SPLITS, fitting_tilings, running_ahead, tilings
from slicewright.schedules.gpu.winograd import costs
from slicewright.schedules.gpu.winograd.search import applies, candidates
from slicewright.schedules.gpu.winograd.tiles import Problem, Tiles
from slicewright.schedules.sizes import typical
from slicewright.schedules.winograd.search import Option
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul, View
from slicewright.targets.micro_kernels import MICRO_KERNELS

Tunable = Conv | ConvTranspose | Dense | MatMul
_VARIED = 100  # the best kernels, which are also tried with other numbers of steps ahead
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
    ahead: int = 0

    @staticmethod
    def of(t: int, tiling: Tiling) -> "GpuConfig":
        fields: dict[str, Any] = vars(tiling) | {"micro_kernel": tiling.micro_kernel.name}
        return GpuConfig(t, **fields)

    @property
    def tiling(self) -> Tiling:
        micro = next(one for one in MICRO_KERNELS if one.name == self.micro_kernel)
        return Tiling(
            self.down, self.across, self.rows, self.columns, self.step, self.splits, micro, self.ahead
        )

    def __str__(self) -> str:
        tile = f"{self.down * self.rows}x{self.across * self.columns}x{self.step}"
        algorithm = f"winograd t={self.t}" if self.t else "direct"
        return f"{algorithm} q={self.down * self.across} {tile}/{self.splits}+{self.ahead}"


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
        times = {config: self.f(config) for config in self._usual}
        best = heapq.nsmallest(_VARIED, times, key=times.__getitem__)
        others = (GpuConfig.of(x.t, one) for x in best for one in self._running_ahead(x))
        times |= {config: self.f(config) for config in others if config not in times}
        alike, scores = Counter[object](), {}
        for config, f in sorted(times.items(), key=lambda item: item[1]):
            kind = config.t, config.down * config.across, config.micro_kernel
            scores[config] = f * (1 + _ALIKE * alike[kind])
            alike[kind] += 1
        return sorted(scores, key=scores.__getitem__)

    def f(self, config: GpuConfig, spec: GpuSpec | None = None) -> float:
        """With the rates of another `spec`, if one is given."""
        if config.t:
            return costs.seconds(self._tiles(config), config.tiling, spec or self.spec)
        return config.tiling.seconds(self._size, spec or self.spec)

    def chosen(self, config: GpuConfig) -> Chosen | None:
        """None if it is not allowed here, as after a repair. A measured kernel need not satisfy g."""
        splits = (1,) if config.t else (1, *SPLITS)
        if replace(config, ahead=0, splits=1) not in self._allowed or config.splits not in splits:
            return None
        if (tiling := config.tiling) not in self._running_ahead(config):
            return None
        algorithm, product = self._direct.name, self._direct.product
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
    def _usual(self) -> list[GpuConfig]:
        """The kernels whose registers fit, each with its usual number of steps ahead."""
        if not isinstance(self._direct, ProductKernel):
            return []
        direct = [GpuConfig.of(0, x) for x in fitting_tilings(self._size, self.spec)]
        return direct + [GpuConfig.of(x.t, x.config) for x in self._winograd if x.usable]

    @cached_property
    def _allowed(self) -> set[GpuConfig]:
        """Unsplit, and with no steps ahead."""
        if not isinstance(self._direct, ProductKernel):
            return set()
        found = [(0, x) for q in self.spec.block_sizes() for x in tilings(self._size, self.spec, q)]
        found += [(x.t, x.config) for x in self._winograd if x.eligible]
        return {GpuConfig.of(t, replace(tiling, ahead=0)) for t, tiling in found}

    @cached_property
    def _winograd(self) -> list[Option]:
        if not (isinstance(self.workload, Conv) and applies(self.workload)):
            return []
        options = candidates(Problem(self.workload), self.spec, self.largest_tile)
        return [option for option in options if option.mapping == "broadcast"]

    @cached_property
    def _size(self) -> Size:
        return typical(self._direct.product.size)

    def _tiles(self, config: GpuConfig) -> Tiles:
        assert isinstance(self.workload, Conv)
        return _tiles_of(self.workload, config.t, config.tiling.micro_kernel.left)

    def _running_ahead(self, config: GpuConfig) -> Iterator[Tiling]:
        return running_ahead(config.tiling, self._tiles(config).size if config.t else self._size, self.spec)


@lru_cache
def _tiles_of(conv: Conv, t: int, dtype: str) -> Tiles:
    return Tiles(typical(Problem(conv)), t, dtype)
