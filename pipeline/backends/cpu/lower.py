"""Turns each unit into calls of CPU kernels."""

from slicewright.pipeline.backends.cpu import (
    attention,
    convolutions,
    light_layers,
    mobile_blocks,
    products,
    regions,
    selections,
    sequences,
    volumes,
)
from slicewright.pipeline.backends.cpu.batches import split_unit
from slicewright.pipeline.backends.cpu.layout import place_tensors
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.backends.protocol import KernelOptions
from slicewright.pipeline.backends.rules import NoRuleError, Rule
from slicewright.pipeline.ir.layers import Layer, Unit, without_composites
from slicewright.pipeline.ir.program import LoweredUnit, Program
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.composites import (
    Attention,
    ExpandedDepthwise,
    GatedConv,
    NormalisedConv,
    NormalisedSum,
    PooledConv,
)
from slicewright.schedules.cpu.kernel import Kernel
from slicewright.schedules.cpu_only import Recurrent, RoiAlign, Scatter, Suppress, TopK, VolumeConv
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, Generic, MatMul, Pool
from slicewright.targets.cpu import CpuSpec

_RULES: list[Rule] = [
    (PooledConv, convolutions.pooled),
    (NormalisedConv, convolutions.normalised),
    (NormalisedSum, light_layers.normalised_sum),
    (Attention, attention.attention),
    (ExpandedDepthwise, mobile_blocks.by_rows),
    (GatedConv, mobile_blocks.gated),
    (Conv, convolutions.depthwise),
    (Conv, convolutions.group_by_group),
    (Conv, regions.by_regions),
    (Conv, convolutions.convolution),
    (ConvTranspose, convolutions.transposed),
    (VolumeConv, volumes.volume),
    (Dense, products.single_row),
    (Dense, products.dense),
    (MatMul, products.matmul),
    (Recurrent, sequences.recurrent),
    (Scatter, selections.scatter),
    (TopK, selections.top_k),
    (Suppress, selections.suppress),
    (RoiAlign, selections.roi_align),
    (Pool, light_layers.centred_pool),
    (Pool, light_layers.pool),
    (Generic, light_layers.concat),
    (Generic, light_layers.view),
    (Generic, light_layers.generic),
]


def lower_cpu(
    model: ModelView, spec: CpuSpec, options: KernelOptions, only: Unit | None = None
) -> Program[Kernel]:
    """With `only`, a program of just that unit, with the layouts that it has in the whole model."""
    weight_bytes = sum(_weight_bytes(model, layer) for layer in without_composites(model.layers))
    lowering = CpuLowering(
        rules=_RULES,
        model=model,
        tensors=place_tensors(model),
        options=options,
        spec=spec,
        weights_cached=weight_bytes < spec.l3 // 4,  # the rest is for the images
    )
    units = [_lower_unit(lowering, unit) for unit in ([only] if only else model.units)]
    ends = only or model
    return Program(ends.inputs, ends.outputs, lowering.tensors, units, lowering.choices, lowering.problems)


def _lower_unit(lowering: CpuLowering, unit: Unit) -> LoweredUnit[Kernel]:
    count = unit.images_at_once
    try:
        for part, layers in split_unit(lowering, unit, count) if count else [(lowering, unit.outer_layers)]:
            for layer in layers:
                part.lower_layer(layer)
    except NoRuleError:
        return lowering.abandon_unit(unit)
    return lowering.finish_unit(unit)


def _weight_bytes(model: ModelView, layer: Layer) -> int:
    """An estimate: Winograd's filters are about four times as large as the model's."""
    workload = layer.workload
    transformed = (
        isinstance(workload, Conv | VolumeConv) and workload.groups == 1 and workload.window.size != (1, 1)
    )
    stored = sum(model.constants[name].nbytes for name in layer.inputs if name in model.constants)
    return stored * (4 if transformed else 1)
