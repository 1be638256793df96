"""The search and the library of a stand-alone kernel for CUDA or OpenCL."""

import logging

from slicewright.pipeline.backends.device.backend import DeviceBackend
from slicewright.pipeline.backends.device.launches import launch_steps, launch_table
from slicewright.pipeline.backends.registry import BACKENDS
from slicewright.pipeline.bundle.device_library import library_of
from slicewright.pipeline.ir.memory import assign_in_order
from slicewright.pipeline.ir.program import BufferView, LoweredUnit, Program
from slicewright.pipeline.standalone.description import describe, description_source
from slicewright.schedules.gpu.codegen import generate
from slicewright.schedules.gpu.spec import MOST_ELEMENTS
from slicewright.schedules.gpu.winograd import search
from slicewright.schedules.gpu.winograd.passes import kernel_for, problem_of
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

F_UNIT = "seconds"

log = logging.getLogger("slicewright")


def candidates(layer: KernelLayer, processor: Processor, registers: int | None = None) -> list[Option]:
    if max(layer.size) >= search.LARGEST_TILE:
        raise SlicewrightError(f"On a GPU, a filter's longer side may be at most {search.LARGEST_TILE - 1}.")
    if max(argument.view.span for argument in layer.arguments) > MOST_ELEMENTS:
        raise SlicewrightError(f"On a GPU, a tensor may have at most {MOST_ELEMENTS:,} elements.")
    spec = _backend(processor).spec()
    spec = spec if registers is None else spec.with_registers(registers)
    return search.candidates(problem_of(layer), spec)


def build(layer: KernelLayer, option: Option, processor: Processor) -> bytes:
    """The table's first unit is the first launch, which transforms the filters of a pass that takes any."""
    backend, kernel = _backend(processor), kernel_for(layer, option)
    tensors = {argument.name: BufferView.new(argument.view) for argument in layer.arguments}
    sources = [generate(stage, backend.language) for stage in kernel.stages()]
    steps, names = launch_steps(layer.direction, kernel, sources, list(tensors.values())), list(tensors)
    program = Program(
        names, (), tensors, [LoweredUnit(names, (), steps[:1]), LoweredUnit(names, (), steps[1:])]
    )
    # Nothing shares memory, so transformed filters last from one call to the next.
    archive, _ = backend.archive(program, launch_table(program, {}, assign_in_order))
    description = describe(layer, option, processor.kind, processor.arch or backend.language)
    return library_of(archive, description_source(description))


def _backend(processor: Processor) -> DeviceBackend:
    backend = BACKENDS[processor.kind]([processor], log.info)
    assert isinstance(backend, DeviceBackend)
    return backend
