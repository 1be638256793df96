"""The CPU's rule for recurrent layers."""

from dataclasses import replace
from functools import partial

import numpy as np

from slicewright.pipeline.backends.cpu.convolve import ConvCall
from slicewright.pipeline.backends.cpu.layout import is_innermost, new_tensor
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice, Operand, Weight
from slicewright.pipeline.ir.views import transposed
from slicewright.schedules.cpu.recurrent.kernel import RecurrentKernel
from slicewright.schedules.cpu.recurrent.layout import RecurrentLayout
from slicewright.schedules.cpu_only import Recurrent
from slicewright.schedules.workloads import Epilogue, OperandTypes, Operation, TensorType, View, Window


def recurrent(lowering: CpuLowering, layer: Layer, workload: Recurrent) -> KernelChoice:
    """One product of all the steps' inputs, and then the steps."""
    names = dict(zip(workload.operands, layer.inputs, strict=True))
    steps, batch, _ = lowering.model.types[names["x"]].shape
    hidden = lowering.model.types[names["r"]].shape[-1]
    layout = RecurrentLayout(workload, steps, batch, hidden, lowering.spec)
    rows = partial(lowering.fitting, layer, fits=partial(is_innermost, axis=-1))

    def weight(role: str, how: str) -> Weight:
        return lowering.constant(names[role]).changed((workload.cell, how), getattr(layout, how))

    projection = new_tensor(TensorType((steps, batch, layout.columns)))
    source, output = _as_image(rows(names["x"])), _as_image(projection)
    call = ConvCall(
        lowering,
        layer,
        source,
        weight("w", "input_filters"),
        (),
        output,
        Epilogue(),
        Window(),
        1,
        OperandTypes(),
    )
    if "bias" in names:
        add = Operation("Add", (0, 1), (TensorType(output.view.shape),))
        call = replace(call, extras=(weight("bias", "input_bias"),), epilogue=Epilogue(("channel",), (add,)))
    call.lower()

    places = {"projection": projection}
    places |= {f"first_{role}": rows(names[role]) for role in "hc" if role in names}
    places |= {
        role: lowering.tensors[name] for role, name in zip(workload.results, layer.outputs, strict=True)
    }
    operands: dict[str, tuple[Operand, View]] = {role: (place, place.view) for role, place in places.items()}
    if "lengths" in names:
        operands["lengths"] = lowering.as_it_lies(names["lengths"])
    role = "bias" if workload.cell == "GRU" else "peepholes"
    shape = (layout.ways, 3, layout.padded)
    zeros = Weight(("zeros", shape), partial(np.zeros, shape, np.float32))
    lowering.call(
        layer,
        RecurrentKernel(layout, tuple((role, view) for role, (_, view) in operands.items())),
        weight("r", "in_panels"),
        weight(role, "constants") if role in names else zeros,
        *(operand for operand, _ in operands.values()),
    )
    return KernelChoice("recurrent")


def _as_image(matrices: BufferView) -> BufferView:
    """With a pixel for each step and sequence."""
    view = matrices.view
    return matrices.seen_as(transposed(View((1, *view.shape), (0, *view.strides)), (0, 3, 1, 2)))
