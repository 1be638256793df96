"""Refuses what the user asked for but cannot have, before any time is spent on kernels."""

import tvm

from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.job import Job
from slicewright.pipeline.passes.fall_back import refuse_if_strict
from slicewright.pipeline.planning.request import match_pins


def check_request(module: tvm.IRModule, job: Job) -> tvm.IRModule:
    units = read_model(module).units
    layers = [(number, layer) for number, unit in enumerate(units) for layer in unit.layers]
    names = [(number, layer.origin.name) for number, layer in layers]
    names += [(number, node.name) for number, layer in layers for node in layer.nodes]
    match_pins(names, job.request.pins, [processor.name for processor in job.processors])
    refuse_if_strict(job, [unit for unit in units if not unit.native])
    return module
