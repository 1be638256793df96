"""Turns each unit into launches of GPU kernels."""

from collections.abc import Mapping
from dataclasses import replace

from slicewright.pipeline.backends.device.float16 import halved, with_unfit_weights
from slicewright.pipeline.backends.device.layout import place_tensors, row_major_edges
from slicewright.pipeline.backends.device.lowering import DeviceLowering
from slicewright.pipeline.backends.protocol import KernelOptions, Progress
from slicewright.pipeline.backends.rules import NoRuleError, Rule
from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.program import KernelChoice, LoweredUnit, Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.precision import PRECISIONS
from slicewright.schedules.composites import Attention, NormalisedConv
from slicewright.schedules.gpu.choose import choose_attention, choose_kernel, choose_normalised
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.gpu.kernel import UnsupportedError
from slicewright.schedules.gpu.space import Tunable
from slicewright.schedules.gpu.spec import MOST_ELEMENTS, GpuSpec, Language
from slicewright.schedules.sizes import Undecided, typical
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.schedules.workloads import Generic, Workload
from slicewright.targets.micro_kernels import element_bytes


def _normalised(lowering: DeviceLowering, layer: Layer, workload: NormalisedConv) -> KernelChoice | None:
    conv, norm, *after = layer.parts
    if len(conv.nodes) > 1:  # more than a bias, which the normalisation cancels
        return None
    images = lowering.views([conv.inputs[0], *norm.outputs])
    chosen = lowering.choose(conv, choose_normalised, conv.workload, workload.epsilon, *images)
    if chosen is None:
        return None
    parameters = (norm.inputs[number] for number in workload.parameters)
    choice = lowering.launch(conv, chosen, [*conv.inputs[:2], *parameters, *norm.outputs])
    for activation in after:
        lowering.lower_layer(activation)
    return choice


def _attention(lowering: DeviceLowering, layer: Layer, workload: Attention) -> KernelChoice | None:
    operands = [lowering.tensors[name] for name in layer.inputs]
    starts = tuple(operand.offset // element_bytes(operand.view.dtype) for operand in operands)
    views = lowering.views(layer.inputs), starts, *lowering.views(layer.outputs)
    if chosen := lowering.choose(layer, choose_attention, workload, *views):
        return lowering.launch(layer, chosen, [*layer.inputs, *layer.outputs])
    if any(start != 0 for start in starts):
        raise UnsupportedError("its heads are too large for the device's shared memory")
    return None


def _view(lowering: DeviceLowering, layer: Layer, workload: Generic) -> KernelChoice | None:
    made = lowering.tensors[layer.outputs[0]].buffer
    if not any(lowering.tensors[x].buffer is made for x in layer.inputs):
        return None
    return KernelChoice("view", precision=lowering.precision(layer.outputs))


def _own_kernel(lowering: DeviceLowering, layer: Layer, workload: Workload) -> KernelChoice | None:
    views = lowering.views(layer.inputs), lowering.views(layer.outputs)
    chosen = lowering.choose(layer, choose_kernel, workload, *views)
    if chosen and chosen.q and isinstance(workload, Tunable):
        chosen = lowering.tuned(layer, workload, *views) or chosen
    return lowering.launch(layer, chosen, [*layer.inputs, *layer.outputs]) if chosen else None


_RULES: list[Rule] = [
    (Attention, _attention),
    (NormalisedConv, _normalised),
    (Generic, _view),
    (Workload, _own_kernel),
]


def lower_device(
    model: ModelView,
    spec: GpuSpec,
    language: Language,
    options: KernelOptions,
    progress: Progress,
    most_threads: Mapping[str, int] | None = None,
) -> Program[Source]:
    tensors = place_tensors(model, spec)
    if options.precision == "float16":
        options = replace(options, exact=with_unfit_weights(model).union(options.exact))
        tensors = halved(model, tensors, options.exact)
    layer_error = ERROR_LIMIT * options.max_error / PRECISIONS["float32"]
    spec = replace(spec, precision=options.precision, layer_error=layer_error)
    lowering = DeviceLowering(
        rules=_RULES,
        model=model,
        tensors=tensors,
        options=options,
        spec=spec,
        language=language,
        edges=row_major_edges(model, tensors),
        most_threads=most_threads or {},
    )
    units = [_lower_unit(lowering, unit, progress) for unit in model.units]
    used = (name for unit in units if unit.supported for name in (*unit.inputs, *unit.outputs))
    tensors = {name: lowering.edges.get(name, tensors[name]) for name in used}
    problems = {name: posed for name, posed in lowering.problems.items() if name in lowering.choices}
    return Program(model.inputs, model.outputs, tensors, units, lowering.choices, problems)


def _lower_unit(lowering: DeviceLowering, unit: Unit, progress: Progress) -> LoweredUnit[Source]:
    if not unit.native:
        return lowering.abandon_unit(unit)
    views = lowering.views([name for layer in unit.layers for name in (*layer.inputs, *layer.outputs)])
    try:
        if lowering.model.sizes.wait(views):
            raise UnsupportedError("its sizes depend on data")
        if any(0 in view.shape or typical(view).span > MOST_ELEMENTS for view in views):
            raise UnsupportedError("a tensor is empty, or too large for 32-bit indices")
        for name in filter(lowering.edges.get, unit.inputs):
            lowering.copy(unit.layers[0], lowering.edges[name], lowering.tensors[name])
        for layer in unit.outer_layers:
            lowering.lower_layer(layer)
        for name in filter(lowering.edges.get, unit.outputs):
            lowering.copy(unit.layers[-1], lowering.tensors[name], lowering.edges[name])
    except (UnsupportedError, NoRuleError, Undecided) as error:
        progress(f"{unit.layers[0].origin.name} cannot run with {lowering.language}: {error}")
        return lowering.abandon_unit(unit)
    return lowering.finish_unit(unit)
