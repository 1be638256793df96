"""What a GPU's rules share: they turn a chosen kernel into launches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from slicewright.pipeline.backends.device.launches import launch_steps
from slicewright.pipeline.backends.rules import Lowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import KernelChoice, Operand, Weight
from slicewright.schedules.gpu.choose import Chosen
from slicewright.schedules.gpu.codegen import Source, generate
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.spec import MOST_ELEMENTS, GpuSpec, Language
from slicewright.schedules.gpu.winograd.search import LARGEST_TILE
from slicewright.schedules.workloads import View

_MOST_PARAMETERS = 128  # pointers; the least that OpenCL promises


@dataclass(kw_only=True)
class DeviceLowering(Lowering[Source]):
    """Equal layers are searched for and written once."""

    spec: GpuSpec
    language: Language
    _chosen: dict[tuple[object, ...], Chosen | None] = field(default_factory=dict)
    _sources: dict[Kernel, list[Source]] = field(default_factory=dict)

    def views(self, names: Sequence[str]) -> tuple[View, ...]:
        return tuple(self.tensors[name].view for name in names)

    def choose(self, layer: Layer, choose: Callable[..., Chosen | None], *arguments: object) -> Chosen | None:
        """`choose` takes the `arguments`, the device, and the largest tile that the layer may have."""
        exact = any(one.name in self.options.exact for one in (layer, *layer.parts))
        spec = replace(self.spec, precision="float32") if exact else self.spec
        arguments = *arguments, spec, self.options.tile_limit(layer.name, LARGEST_TILE)
        if arguments not in self._chosen:
            self._chosen[arguments] = choose(*arguments)
        return self._chosen[arguments]

    def launch(self, layer: Layer, chosen: Chosen, names: Sequence[str]) -> KernelChoice:
        """`names` are the kernel's inputs and outputs."""
        kernel = chosen.kernel
        if kernel not in self._sources:
            self._sources[kernel] = self._generate(kernel)
        operands = [self._operand(kernel, position, name) for position, name in enumerate(names)]
        self.steps += launch_steps(layer.name, kernel, self._sources[kernel], operands)
        return KernelChoice(
            chosen.algorithm, chosen.t, chosen.q, precision=self.precision(names, chosen.precision)
        )

    def precision(self, names: Sequence[str], computed: str = "float32") -> str:
        """Of a layer that reads and writes these tensors."""
        halved = any(self.tensors[name].view.dtype != self.model.types[name].dtype for name in names)
        return "float16" if halved else computed

    def _operand(self, kernel: Kernel, position: int, name: str) -> Operand:
        if name not in self.model.constants:
            return self.tensors[name]
        return Weight(
            (name, repr(kernel), position), partial(kernel.pack, position, self.model.constants[name])
        )

    def _generate(self, kernel: Kernel) -> list[Source]:
        if max(kernel.temporaries, default=0) > 4 * MOST_ELEMENTS:
            raise UnsupportedError("a temporary is too large for 32-bit indices")
        sources = [generate(stage, self.language) for stage in kernel.stages()]
        if not self.spec.doubles and any("double" in source.text for source in sources):
            raise UnsupportedError("the device has no float64")
        if any(len(source.buffers) > _MOST_PARAMETERS for source in sources):
            raise UnsupportedError("too many operands for one launch")
        return sources
