"""The keys that name problems in tuning records. A stored format, so each part is spelled out here.

A new field of `Problem`, `Convolution`, `View` or `CpuSpec` changes no key. If it changes which kernels are
valid, give it an entry of its own in `problem_key`, left out where it has the value that earlier releases
implied. Their records then still apply.
"""

import json
from typing import Any

from slicewright.schedules.cpu.attention.problem import AttentionProblem
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import Operation, View

KEY_VERSION = 2


def problem_key(problem: Problem) -> str:
    """The limit on the tile is no part of it, so that a repaired layer keeps a record that suits it."""
    conv, spec, window = problem.conv, problem.spec, problem.conv.window
    entries = {
        "version": KEY_VERSION,
        "source": _view(conv.source),
        "output": _view(conv.output),
        "residuals": [_view(view) for view in conv.residuals],
        "lanes": conv.lanes,
        "window": [window.size, window.strides, window.dilations, window.pads],
        "groups": conv.groups,
        "operands": conv.epilogue.operands,
        "operations": [_operation(operation) for operation in conv.epilogue.operations],
        "pooled": problem.pooled,
        "cached": problem.cached,
        "registers": [spec.isa.machine, spec.isa.lanes, spec.isa.registers],
        "threads": spec.threads,
        "caches": [spec.l1, spec.l2, spec.l3],
    }
    if conv.filter_type != "float32":
        entries["filters"] = conv.filter_type
    if conv.ranges:
        entries["integers"] = [problem.micro_kernel.name, conv.ranges.seven_bits, conv.ranges.sum_bits]
    return json.dumps(entries, sort_keys=True)


def attention_key(problem: AttentionProblem) -> str:
    """Any config suits any attention, so the key holds only what decides which is fastest."""
    spec = problem.spec
    entries = {
        "version": KEY_VERSION,
        "attention": problem.usual_sizes,
        "strides": [typical(view.strides[-2:]) for view in (problem.keys, problem.values)],
        "operations": [operation.op for operation in problem.workload.operations],
        "registers": [spec.isa.machine, spec.isa.lanes, spec.isa.registers],
        "threads": spec.threads,
        "caches": [spec.l1, spec.l2, spec.l3],
    }
    return json.dumps(entries, sort_keys=True)


def _view(view: View) -> list[Any]:
    return [view.shape, view.strides, view.dtype]


def _operation(operation: Operation) -> list[Any]:
    outputs = [[output.shape, output.dtype] for output in operation.outputs]
    return [operation.op, operation.inputs, outputs, operation.attributes]
