"""Gives each tensor a layout on a GPU, and each layer its kernel and source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import KernelChoice, KernelOptions, Layer, Unit
from slicewright.schedules.gpu.choose import choose_kernel
from slicewright.schedules.gpu.codegen import Source, generate
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.spec import GpuSpec, Language
from slicewright.schedules.gpu.winograd_search import LARGEST_TILE
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Pool, View

_CHANNELS_LAST = (0, 2, 3, 1)
_ONLY_RESHAPE = ("Reshape", "Identity")
_MOST_BYTES = (1 << 32) - 1  # in one buffer, which leaves 32-bit element indices room for padding
_MOST_ELEMENTS = 1 << 30
_MOST_PARAMETERS = 128  # pointers; the least that OpenCL promises


@dataclass(frozen=True)
class Lowered:
    choice: KernelChoice
    kernel: Kernel | None = None  # None: the output is the input's memory
    sources: tuple[Source, ...] = ()


def choose_layouts(graph: Graph, units: Sequence[Unit]) -> dict[str, View]:
    """Images lie channels last, so that threads with neighbouring channels read whole lines."""
    layers = [layer for unit in units for layer in unit.layers if layer.workload is not None]
    names = dict.fromkeys(name for layer in layers for name in (*layer.inputs, *layer.outputs))
    images: set[str] = set()
    for layer in layers:
        if isinstance(layer.workload, Conv | ConvTranspose | Pool):
            images.update(layer.inputs, layer.outputs)
    for layer in layers:
        if isinstance(layer.workload, Generic) and not images.isdisjoint(layer.inputs):
            images.update(layer.outputs)
    views = {}
    for name in names:
        tensor = graph.types[name]
        last = name in images and len(tensor.shape) == 4
        # The caller's three-channel images gain nothing from it that would pay for transposing them.
        if last and tensor.shape[1] % 4 and name in (*graph.inputs, *graph.outputs):
            last = False
        views[name] = View.dense(tensor, _CHANNELS_LAST if last else None)
    return views


class Lowering:
    """Equal layers are lowered once."""

    def __init__(
        self,
        graph: Graph,
        views: Mapping[str, View],
        spec: GpuSpec,
        language: Language,
        options: KernelOptions,
    ) -> None:
        self._graph, self._views, self._spec, self._options = graph, views, spec, options
        self._language = language
        self._known: dict[tuple[object, ...], Lowered] = {}

    def lower(self, layer: Layer) -> Lowered:
        """Raises `UnsupportedError`."""
        workload = layer.workload
        if workload is None:
            raise UnsupportedError("no native kernel")
        inputs, outputs = (
            tuple(self._views[name] for name in names) for names in (layer.inputs, layer.outputs)
        )
        if any(not 0 < view.span <= _MOST_ELEMENTS for view in (*inputs, *outputs)):
            raise UnsupportedError("a tensor is empty, or too large for 32-bit indices")
        if self._is_view(layer):
            return Lowered(KernelChoice("view"))
        largest = self._options.largest_tile.get(layer.name, LARGEST_TILE) if self._options.winograd else 0
        key = workload, inputs, outputs, largest
        if key not in self._known:
            chosen = choose_kernel(workload, inputs, outputs, self._spec, largest)
            if chosen.t and max(chosen.kernel.temporaries) > _MOST_BYTES:
                chosen = choose_kernel(workload, inputs, outputs, self._spec, 0)
            if max(chosen.kernel.temporaries, default=0) > _MOST_BYTES:
                raise UnsupportedError("a temporary is too large for 32-bit indices")
            sources = tuple(generate(stage, self._language) for stage in chosen.kernel.stages())
            if not self._spec.doubles and any("double" in source.text for source in sources):
                raise UnsupportedError("the device has no float64")
            if any(len(source.buffers) > _MOST_PARAMETERS for source in sources):
                raise UnsupportedError("too many operands for one launch")
            choice = KernelChoice(chosen.algorithm, chosen.t, chosen.q)
            self._known[key] = Lowered(choice, chosen.kernel, sources)
        return self._known[key]

    def _is_view(self, layer: Layer) -> bool:
        workload = layer.workload
        return (
            isinstance(workload, Generic)
            and all(operation.op in _ONLY_RESHAPE for operation in workload.operations)
            and layer.inputs[0] not in self._graph.constants
            and all(self._is_row_major(name) for name in (*layer.inputs, *layer.outputs))
        )

    def _is_row_major(self, name: str) -> bool:
        view, plain = self._views[name], View.dense(self._graph.types[name])
        return all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, plain.strides, strict=True))
