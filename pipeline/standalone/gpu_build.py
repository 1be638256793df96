"""The search and the library of a stand-alone kernel for CUDA or OpenCL."""

import logging
from itertools import accumulate

from slicewright.pipeline.bundle.device_library import archive_of, library_of
from slicewright.pipeline.bundle.gpu_record import ALIGNMENT, LaunchTable, PlacedTensor, Region
from slicewright.pipeline.bundle.kinds import export_class
from slicewright.pipeline.passes.plan_launches import launch_of
from slicewright.pipeline.standalone.description import describe, description_source
from slicewright.schedules.gpu.codegen import PREAMBLES, generate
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
    spec = export_class(processor.kind).spec([processor])
    spec = spec if registers is None else spec.with_registers(registers)
    return search.candidates(problem_of(layer), spec)


def build(layer: KernelLayer, option: Option, processor: Processor) -> bytes:
    """The table's first unit is the first launch, which transforms the filters of a pass that takes any."""
    export, kernel = export_class(processor.kind), kernel_for(layer, option)
    sizes = [*(4 * argument.view.span for argument in layer.arguments), *kernel.temporaries]
    # Nothing shares memory, so transformed filters last from one call to the next.
    offsets = list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=ALIGNMENT))
    regions: list[Region] = [("arena", offset, size) for offset, size in zip(offsets, sizes, strict=False)]
    sources = [generate(stage, export.language) for stage in kernel.stages()]
    table = LaunchTable(
        launches=[launch_of(layer.direction, source, regions.__getitem__) for source in sources],
        starts=[0, 1, len(sources)],
        tensors={
            argument.name: PlacedTensor(offset=offset, view=argument.view)
            for argument, offset in zip(layer.arguments, offsets, strict=False)
        },
        arena_bytes=offsets[-1],
    )
    texts = {source.symbol: source.text for source in sources}
    archive = archive_of(
        table, PREAMBLES[export.language], texts, export.compile(texts, [processor], log.info)
    )
    description = describe(layer, option, processor.kind, processor.arch or export.language)
    return library_of(archive, description_source(description))
