"""The CPU's rule for attention."""

from functools import partial

from slicewright.pipeline.backends.cpu.layout import is_innermost
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import KernelChoice, Operand
from slicewright.schedules.composites import Attention, Matrices
from slicewright.schedules.cpu.attention.kernel import BlockedAttention
from slicewright.schedules.cpu.attention.problem import AttentionConfig, AttentionProblem, default_config
from slicewright.schedules.cpu.problem_key import attention_key
from slicewright.schedules.sizes import is_open, typical
from slicewright.schedules.workloads import View

_MANY_QUERIES = 512  # for fewer, copying the keys and values took longer than it saved on a Skylake


def attention(lowering: CpuLowering, layer: Layer, workload: Attention) -> KernelChoice | None:
    output = lowering.tensors[layer.outputs[0]]
    fetch = partial(_fetch, lowering, layer)
    masks = [operand for operand in workload.operands if isinstance(operand, Matrices)]
    operands, views = zip(
        fetch(workload.queries, -2 if workload.queries.transposed else -1),
        *(_fetch_rows(lowering, layer, matrices) for matrices in (workload.keys, workload.values)),
        *(fetch(mask, -2) for mask in masks),
        strict=True,
    )
    problem = AttentionProblem(workload, views[0], views[1], views[2], views[3:], output.view, lowering.spec)
    if is_open((problem.depth, problem.width)) or not is_innermost(output.view, -1):
        return None
    lowering.problems[layer.name] = [problem]
    tuned = lowering.options.tuned(attention_key(problem))
    config = AttentionConfig(**tuned) if tuned else default_config(problem)
    lowering.call(layer, BlockedAttention(problem, config), *operands, output)
    return KernelChoice("attention", q=config.vectors * lowering.spec.isa.lanes, tuned=bool(tuned))


def _fetch_rows(lowering: CpuLowering, layer: Layer, matrices: Matrices) -> tuple[Operand, View]:
    """Each tile of queries reads all of a head's rows. Between other heads', they span too many pages."""
    operand, view = _fetch(lowering, layer, matrices)
    rows, width, pitch = typical((*view.shape[-2:], view.strides[-2]))
    queries = typical(lowering.model.types[layer.outputs[0]].shape[-2])
    if queries < _MANY_QUERIES or pitch < 2 * width or 4 * rows * pitch < lowering.spec.l2:
        return operand, view
    name = layer.inputs[matrices.position]
    *batch, row, column = range(len(lowering.model.types[name].shape))
    order = (*batch, column, row) if matrices.transposed else None
    copy = lowering.fitting(layer, name, lambda _: False, order)
    return copy, matrices.view(copy.view)


def _fetch(
    lowering: CpuLowering, layer: Layer, matrices: Matrices, innermost: int | None = None
) -> tuple[Operand, View]:
    """With the axis `innermost` of the tensor, if it has that one, at a stride of 1."""
    name = layer.inputs[matrices.position]
    rank, order = len(lowering.model.types[name].shape), None
    if innermost is not None and rank >= -innermost:
        order = tuple(sorted(range(rank), key=lambda axis: axis == rank + innermost))
    operand, view = lowering.as_it_lies(name, order)
    if order and not is_innermost(view, order[-1]):
        operand = lowering.fitting(layer, name, lambda _: False, order)
        view = operand.view
    return operand, matrices.view(view)
