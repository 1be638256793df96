"""The CPU's rules for matrix products."""

from dataclasses import replace
from functools import partial

from slicewright.pipeline.backends.cpu.convolve import ConvCall
from slicewright.pipeline.backends.cpu.layout import is_innermost
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice
from slicewright.pipeline.ir.views import reshaped, transposed
from slicewright.schedules.cpu import vector_matrix
from slicewright.schedules.cpu.integer.matmul import IntegerMatMul
from slicewright.schedules.cpu.matmul import BatchedMatMul
from slicewright.schedules.workloads import Dense, MatMul, TensorType, View, Window


def single_row(lowering: CpuLowering, layer: Layer, workload: Dense) -> KernelChoice | None:
    call = _dense_call(lowering, layer, workload)
    if call.integer or not vector_matrix.suits(call.convolution, lowering.model.constants[layer.inputs[1]]):
        return None
    call.emit(vector_matrix.VectorMatrix(call.convolution, lowering.spec.threads))
    return KernelChoice("dense")


def dense(lowering: CpuLowering, layer: Layer, workload: Dense) -> KernelChoice:
    """As a pointwise convolution whose pixels are the rows."""
    call = _dense_call(lowering, layer, workload)
    filters = call.filters.changed("as filters", lambda weights: weights.T[:, :, None, None])
    choice = replace(call, filters=filters).lower()
    return choice if choice.t else replace(choice, algorithm="dense")


def matmul(lowering: CpuLowering, layer: Layer, workload: MatMul) -> KernelChoice:
    (left, left_view), (right, right_view) = map(lowering.as_it_lies, layer.inputs[:2])
    rows = partial(lowering.fitting, fits=partial(is_innermost, axis=-1))
    rest = *lowering.epilogue_operands(layer, workload.epilogue, rows), lowering.tensors[layer.outputs[0]]
    results = tuple(
        operand.view for operand in rest if isinstance(operand, BufferView) and operand.view.shape
    )
    integer = workload.types.left != "float32"
    kernel = (IntegerMatMul if integer else BatchedMatMul)(
        left_view, right_view, results, workload.epilogue, lowering.spec
    )
    zeros = map(lowering.scalar, layer.inputs[2:4] if integer else ())
    lowering.call(layer, kernel, left, right, *zeros, *rest)
    return KernelChoice("matmul", q=kernel.q, integer=integer)


def _dense_call(lowering: CpuLowering, layer: Layer, workload: Dense) -> ConvCall:
    def rows(layer: Layer, name: str) -> BufferView:
        matrix = lowering.fitting(layer, name, lambda view: is_innermost(view, -1) and bool(_as_image(view)))
        return matrix.seen_as(_as_image(matrix.view) or matrix.view)

    source, weights = rows(layer, layer.inputs[0]), lowering.constant(layer.inputs[1])
    extras = lowering.epilogue_operands(layer, workload.epilogue, rows)
    extras = (lowering.scalar(layer.inputs[2]), *extras) if workload.types.ranges else extras
    output = rows(layer, layer.outputs[0])
    return ConvCall(
        lowering, layer, source, weights, extras, output, workload.epilogue, Window(), 1, workload.types
    )


def _as_image(view: View) -> View | None:
    """The rows of a matrix as the pixels of an image."""
    leading = view.shape[:-1] if len(view.shape) <= 4 else (TensorType(view.shape[:-1]).size,)
    rows = reshaped(view, (*(1,) * (3 - len(leading)), *leading, view.shape[-1]))
    return rows and transposed(rows, (0, 3, 1, 2))
