"""Lowers the module into one program for each kind of processor."""

from collections.abc import Mapping

import tvm

from slicewright.pipeline.backends.protocol import Backend, KernelOptions
from slicewright.pipeline.ir.program import PROGRAMS
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.job import log
from slicewright.targets.processor import Kind


def lower(module: tvm.IRModule, backends: Mapping[Kind, Backend], options: KernelOptions) -> tvm.IRModule:
    model, programs = read_model(module), {}
    for kind, backend in backends.items():
        log.info("Compiling %d units for %s", len(model.units), kind)
        programs[kind] = backend.lower(model, options)
    return PROGRAMS.attach(module, programs)
