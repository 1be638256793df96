"""Compiles each program into the bundle's folder and loads it, so that its units can be measured."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tvm

from slicewright.pipeline.backends.protocol import Backend
from slicewright.pipeline.ir.program import PROGRAMS
from slicewright.pipeline.ir.read import read_model
from slicewright.pipeline.passes.variant import VARIANT, with_code
from slicewright.pipeline.runtime.local import started
from slicewright.targets.processor import Kind, Processor


def generate_code(
    module: tvm.IRModule,
    backends: Mapping[Kind, Backend],
    processors: Sequence[Processor],
    folder: Path,
    index: int,
) -> tvm.IRModule:
    """A device that fails to take its code counts as absent from here on."""
    model = read_model(module)
    code = {
        kind: backends[kind].generate(model, program, folder) for kind, program in PROGRAMS.of(module).items()
    }
    module = with_code(module, model, code, processors, folder, index)
    variant = VARIANT.of(module)
    variant.processors = [started(variant, processor) for processor in processors]
    return module
