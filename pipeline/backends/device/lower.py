"""Turns each unit into launches of GPU kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from slicewright.pipeline.backends.device.float16 import halved, with_unfit_weights
from slicewright.pipeline.backends.device.layout import place_tensors, row_major_edges
from slicewright.pipeline.backends.device.lowering import DeviceLowering
from slicewright.pipeline.backends.protocol import KernelOptions, Progress
from slicewright.pipeline.backends.rules import NoRuleError, Rule
from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.program import KernelChoice, LoweredUnit, Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.precision import PRECISIONS
from slicewright.schedules.composites import (
    Attention,
    ExpandedDepthwise,
    GatedConv,
    NormalisedConv,
    PooledConv,
)
from slicewright.schedules.gpu.access import Result
from slicewright.schedules.gpu.choose import (
    choose_attention,
    choose_normalised,
    choose_projection,
)
from slicewright.schedules.gpu.codegen import Source
from slicewright.schedules.gpu.kernel import UnsupportedError
from slicewright.schedules.gpu.projection import AfterDepthwise, AfterGate, Projection
from slicewright.schedules.gpu.spec import MOST_ELEMENTS, GpuSpec, Language
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.sizes import Undecided, typical
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.schedules.workloads import Conv, Generic, Workload
from slicewright.targets.micro_kernels import element_bytes

_MOST_FUSED_TAPS = 9  # of a depthwise filter; each is a load for every pixel that a thread fetches


def at_precision(spec: GpuSpec, precision: str, max_error: float) -> GpuSpec:
    """A layer may take the same share of `max_error` as it may of float32's limit."""
    return replace(spec, precision=precision, layer_error=ERROR_LIMIT * max_error / PRECISIONS["float32"])


def _pooled(lowering: DeviceLowering, layer: Layer, workload: PooledConv) -> KernelChoice | None:
    conv, pool = layer.parts
    chosen = lowering.own_kernel(conv)
    if not (chosen and isinstance(chosen.kernel, WinogradKernel) and chosen.kernel.can_pool):
        return None
    kernel = replace(chosen.kernel, pooled=lowering.tensors[pool.outputs[0]].view)
    return lowering.launch(conv, replace(chosen, kernel=kernel), [*conv.inputs, *pool.outputs])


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


def _mobile_block(lowering: DeviceLowering, layer: Layer, workload: ExpandedDepthwise) -> KernelChoice | None:
    expand, depthwise, *project = layer.parts
    conv = depthwise.workload
    assert isinstance(conv, Conv)
    if not project or math.prod(conv.window.size) > _MOST_FUSED_TAPS:
        return None
    image, _, *operands, made = lowering.views([*depthwise.inputs, *depthwise.outputs])
    between = Result(made, 1, conv.epilogue, tuple(operands), 3)
    make = partial(AfterDepthwise, image, window=conv.window, between=between)
    lowering.lower_layer(expand)
    if not (choice := _projection(lowering, project[0], make, depthwise.inputs)):
        return None
    lowering.choices[project[0].name] = choice
    return lowering.choices[expand.name]


def _gated(lowering: DeviceLowering, layer: Layer, workload: GatedConv) -> KernelChoice | None:
    product, conv = layer.parts
    names = product.inputs[workload.image], product.inputs[1 - workload.image]
    if any(name in lowering.model.constants for name in names):
        return None
    image, gate = lowering.views(names)
    if not (choice := _projection(lowering, conv, partial(AfterGate, image, gate=gate.dtype), names)):
        return None
    lowering.choices[conv.name] = choice
    return KernelChoice("fused")


def _projection(
    lowering: DeviceLowering, layer: Layer, make: Callable[..., Projection], sources: Sequence[str]
) -> KernelChoice | None:
    """The pointwise `layer`, whose input is made from `sources`, of which the first is an image."""
    assert isinstance(layer.workload, Conv)
    *operands, output = lowering.views([*layer.inputs[2:], *layer.outputs])
    result = Result(output, 1, layer.workload.epilogue, tuple(operands), len(sources) + 1)
    chosen = lowering.choose(layer, choose_projection, make(result=result, weights="float32"))
    names = [sources[0], layer.inputs[1], *sources[1:], *layer.inputs[2:], *layer.outputs]
    return lowering.launch(layer, chosen, names) if chosen else None


def _view(lowering: DeviceLowering, layer: Layer, workload: Generic) -> KernelChoice | None:
    made = lowering.tensors[layer.outputs[0]].buffer
    if not any(lowering.tensors[x].buffer is made for x in layer.inputs):
        return None
    return KernelChoice("view", precision=lowering.precision(layer.outputs))


def _own_kernel(lowering: DeviceLowering, layer: Layer, workload: Workload) -> KernelChoice | None:
    chosen = lowering.own_kernel(layer)
    return lowering.launch(layer, chosen, [*layer.inputs, *layer.outputs]) if chosen else None


_RULES: list[Rule] = [
    (Attention, _attention),
    (PooledConv, _pooled),
    (NormalisedConv, _normalised),
    (ExpandedDepthwise, _mobile_block),
    (GatedConv, _gated),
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
    spec = at_precision(spec, options.precision, options.max_error)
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
