"""Gives each tensor a layout on a GPU, and each layer its kernel and source."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import KernelChoice, KernelOptions, Layer, Unit
from slicewright.schedules.gpu.choose import Chosen, choose_kernel, choose_normalised
from slicewright.schedules.gpu.codegen import Source, generate
from slicewright.schedules.gpu.kernel import Kernel, UnsupportedError
from slicewright.schedules.gpu.spec import MOST_ELEMENTS, GpuSpec, Language
from slicewright.schedules.gpu.winograd.search import LARGEST_TILE
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Pool, View

_CHANNELS_LAST = (0, 2, 3, 1)
_ONLY_RESHAPE = ("Reshape", "Identity")
_MOST_PARAMETERS = 128  # pointers; the least that OpenCL promises


@dataclass(frozen=True)
class Lowered:
    choice: KernelChoice
    kernel: Kernel | None = None  # None: the output is the input's memory
    sources: tuple[Source, ...] = ()
    fused: tuple[str, ...] = ()  # the names of further layers that the kernel computes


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
        self._known: dict[tuple[object, ...], Lowered | None] = {}

    def lower(self, unit: Unit) -> dict[Layer, Lowered]:
        """Its layers in order, with a fused pair as one new layer. Raises `UnsupportedError`."""
        names = [name for layer in unit.layers for name in (*layer.inputs, *layer.outputs)]
        if any(not 0 < self._views[name].span <= MOST_ELEMENTS for name in names):
            raise UnsupportedError("a tensor is empty, or too large for 32-bit indices")
        lowered: dict[Layer, Lowered] = {}
        pending = list(unit.layers)
        while pending:
            fused = self._normalised(unit, *pending[:2]) if len(pending) > 1 else {}
            lowered |= fused or {pending[0]: self._alone(pending[0])}
            del pending[: 2 if fused else 1]
        return lowered

    def _alone(self, layer: Layer) -> Lowered:
        if self._is_view(layer):
            return Lowered(KernelChoice("view"))
        inputs, outputs = (tuple(map(self._views.get, names)) for names in (layer.inputs, layer.outputs))
        lowered = self._once(choose_kernel, layer.workload, inputs, outputs, self._spec, self._largest(layer))
        assert lowered is not None
        return lowered

    def _normalised(self, unit: Unit, first: Layer, second: Layer) -> dict[Layer, Lowered]:
        """Two layers as one, if they are a convolution and its InstanceNormalization."""
        conv, norm, between = first.workload, second.workload, first.outputs[0]
        if not (isinstance(conv, Conv) and isinstance(norm, Generic)):
            return {}
        uses = Counter([*unit.outputs, *(name for layer in unit.layers for name in layer.inputs)])
        if (
            len(first.nodes) > 1  # more than a bias, which the normalisation cancels
            or [operation.op for operation in norm.operations] != ["InstanceNormalization"]
            or second.nodes[0].inputs[0] != between
            or uses[between] > 1
        ):
            return {}
        layer = replace(
            first,
            nodes=first.nodes + second.nodes,
            inputs=(*first.inputs[:2], *second.nodes[0].inputs[1:]),
            outputs=second.outputs,
        )
        views, epsilon = (
            map(self._views.get, (layer.inputs[0], layer.outputs[0])),
            norm.operations[0]["epsilon"],
        )
        lowered = self._once(choose_normalised, conv, epsilon, *views, self._spec, self._largest(first))
        return {layer: replace(lowered, fused=(second.name,))} if lowered else {}

    def _largest(self, layer: Layer) -> int:
        return self._options.largest_tile.get(layer.name, LARGEST_TILE) if self._options.winograd else 0

    def _once(self, choose: Callable[..., Chosen | None], *arguments: object) -> Lowered | None:
        if arguments not in self._known:
            chosen = choose(*arguments)
            self._known[arguments] = self._generate(chosen) if chosen else None
        return self._known[arguments]

    def _generate(self, chosen: Chosen) -> Lowered:
        if max(chosen.kernel.temporaries, default=0) > 4 * MOST_ELEMENTS:
            raise UnsupportedError("a temporary is too large for 32-bit indices")
        sources = tuple(generate(stage, self._language) for stage in chosen.kernel.stages())
        if not self._spec.doubles and any("double" in source.text for source in sources):
            raise UnsupportedError("the device has no float64")
        if any(len(source.buffers) > _MOST_PARAMETERS for source in sources):
            raise UnsupportedError("too many operands for one launch")
        return Lowered(KernelChoice(chosen.algorithm, chosen.t, chosen.q), chosen.kernel, sources)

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
