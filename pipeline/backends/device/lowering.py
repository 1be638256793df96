"""What a GPU's rules share: they turn a chosen kernel into launches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from slicewright.pipeline.backends.device.launches import launch_steps
from slicewright.pipeline.backends.rules import Lowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice, Operand, Weight
from slicewright.schedules.gpu.choose import Chosen, choose_kernel
from slicewright.schedules.gpu.codegen import Source, generate
from slicewright.schedules.gpu.generic import GenericKernel
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.space import GpuConfig, GpuProblem, Tunable
from slicewright.schedules.gpu.spec import MOST_ELEMENTS, GpuSpec, Language
from slicewright.schedules.gpu.winograd.search import LARGEST_TILE
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import Generic, TensorType, View

_MOST_PARAMETERS = 128  # pointers; the least that OpenCL promises

Views = tuple[View, ...]


@dataclass(kw_only=True)
class DeviceLowering(Lowering[Source]):
    """Equal layers are searched for and written once."""

    spec: GpuSpec
    language: Language
    # The model's inputs and outputs that kernels see channels last, as the caller's arrays lie.
    edges: dict[str, BufferView] = field(default_factory=dict)
    most_threads: Mapping[str, int] = field(default_factory=dict)  # by layer, where the driver allows fewer
    problems: dict[str, list[Any]] = field(default_factory=dict)
    _problems: dict[GpuProblem, GpuProblem] = field(default_factory=dict)  # each remembers its kernels
    _chosen: dict[tuple[object, ...], Chosen | None] = field(default_factory=dict)
    _sources: dict[Kernel, list[Source]] = field(default_factory=dict)

    def views(self, names: Sequence[str]) -> Views:
        return tuple(self.tensors[name].view for name in names)

    def limits(self, layer: Layer) -> tuple[GpuSpec, int]:
        """The device as this layer may use it, and the largest tile that the layer may have."""
        spec = replace(self.spec, block_threads=self.most_threads.get(layer.name, self.spec.block_threads))
        if any(one.name in self.options.exact for one in (layer, *layer.parts)):
            spec = replace(spec, precision="float32")
        return spec, self.options.tile_limit(layer.name, LARGEST_TILE)

    def choose(self, layer: Layer, choose: Callable[..., Chosen | None], *arguments: object) -> Chosen | None:
        """`choose` takes the `arguments`, and then the layer's `limits`."""
        arguments = *arguments, *self.limits(layer)
        if (choose, arguments) not in self._chosen:
            self._chosen[choose, arguments] = choose(*arguments)
        return self._chosen[choose, arguments]

    def own_kernel(self, layer: Layer) -> Chosen | None:
        """For a layer that is no composite: the tuned kernel, or else the one of least f."""
        views = self.views(layer.inputs), self.views(layer.outputs)
        chosen = self.choose(layer, choose_kernel, layer.workload, *views)
        if chosen and chosen.q and isinstance(layer.workload, Tunable):
            return self._tuned(layer, layer.workload, *views) or chosen
        return chosen

    def _tuned(self, layer: Layer, workload: Tunable, inputs: Views, outputs: Views) -> Chosen | None:
        """The kernel that tuning has recorded, if any. It also notes the problem, for tuning."""
        problem = GpuProblem(workload, inputs, outputs, *self.limits(layer))
        self.problems[layer.name] = [problem := self._problems.setdefault(problem, problem)]
        fields = self.options.tuned(problem.key)
        return problem.chosen(GpuConfig(**fields)) if fields else None

    def launch(self, layer: Layer, chosen: Chosen, names: Sequence[str]) -> KernelChoice:
        """`names` are the kernel's inputs and outputs."""
        kernel = chosen.kernel
        self._add(
            layer, kernel, [self._operand(kernel, position, name) for position, name in enumerate(names)]
        )
        return KernelChoice(
            chosen.algorithm,
            chosen.t,
            chosen.q,
            chosen.tuned,
            precision=self.precision(names, chosen.precision),
        )

    def precision(self, names: Sequence[str], computed: str = "float32") -> str:
        """Of a layer that reads and writes these tensors."""
        halved = any(self.tensors[name].view.dtype != self.model.types[name].dtype for name in names)
        return "float16" if halved else computed

    def copy(self, layer: Layer, source: BufferView, target: BufferView) -> None:
        """From one layout to another."""
        generic = Generic((TensorType(source.view.shape, source.view.dtype),), (), (0,))
        self._add(
            layer,
            GenericKernel(generic, (source.view,), (target.view,), self.limits(layer)[0]),
            [source, target],
        )

    def _add(self, layer: Layer, kernel: Kernel, operands: Sequence[Operand]) -> None:
        if kernel not in self._sources:
            self._sources[kernel] = self._generate(kernel)
        self.steps += launch_steps(layer.name, kernel, self._sources[kernel], operands)

    def _operand(self, kernel: Kernel, position: int, name: str) -> Operand:
        if name not in self.model.constants:
            return replace(self.tensors[name], offset=0)  # OpenCL wants it aligned; attention adds its own
        return Weight(
            (name, repr(kernel), position), partial(kernel.pack, position, self.model.constants[name])
        )

    def _generate(self, kernel: Kernel) -> list[Source]:
        if max(typical(kernel.temporaries), default=0) > 4 * MOST_ELEMENTS:
            raise UnsupportedError("a temporary is too large for 32-bit indices")
        sources = [generate(stage, self.language) for stage in kernel.stages()]
        if not self.spec.doubles and any("double" in source.text for source in sources):
            raise UnsupportedError("the device has no float64")
        if any(len(source.buffers) > _MOST_PARAMETERS for source in sources):
            raise UnsupportedError("too many operands for one launch")
        return sources
