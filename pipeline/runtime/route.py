"""A plan as this machine can run it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from slicewright.pipeline.bundle.manifest import BundleError
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.local import local_processor, started
from slicewright.targets.processor import Processor


class LocalSlice(NamedTuple):
    """Units `start` to `end - 1` on a processor of this machine."""

    processor: Processor
    start: int
    end: int
    mhz: float | None = None


def local_route(variant: LoadedVariant) -> list[LocalSlice]:
    """The plan's slices. Those of a processor that is missing here go to others, with a warning."""
    compiled = {processor.name: processor for processor in variant.processors}
    planned = {part.processor for part in variant.plan.slices}
    local = {name: started(variant, local_processor(compiled[name])) for name in planned}
    slices: list[LocalSlice] = []
    for step in variant.plan.slices:
        part = LocalSlice(local[step.processor], step.start, step.end, step.mhz)
        slices += [part] if part.processor.present else _stand_ins(variant, part)
    return slices


def routes_to_verify(variant: LoadedVariant) -> list[list[LocalSlice]]:
    """The plan, then routes through the code that it leaves out but that the engine or a new plan may use.

    Routes that this machine cannot run are left out.
    """
    compiled = {processor.name: processor for processor in variant.processors}
    routes = [[LocalSlice(compiled[part.processor], part.start, part.end) for part in variant.plan.slices]]
    planned = [part.processor for part in routes[0] for _ in range(part.start, part.end)]
    code = {(other.kind, other.provider): other for other in reversed(variant.processors) if other.present}
    for key, processor in code.items():
        chosen = [
            processor if (other.kind, other.provider) != key and variant.supports(processor, unit) else other
            for unit, other in enumerate(planned)
        ]
        if chosen != planned and not processor.fallback:
            routes.append(_merged(chosen, 0))
    return [route for route in routes if all(part.processor.present for part in route)]


def _merged(processors: Sequence[Processor], start: int) -> list[LocalSlice]:
    """Slices for a processor a unit, from unit `start` on."""
    slices = []
    for processor, units in groupby(processors):
        slices.append(LocalSlice(processor, start, start + len(list(units))))
        start = slices[-1].end
    return slices


def _stand_ins(variant: LoadedVariant, part: LocalSlice) -> list[LocalSlice]:
    on_any_cores = [
        replace(processor, name="cpu") for processor in variant.processors if processor.kind == "cpu"
    ]
    others = [other for other in (*variant.processors, *on_any_cores) if other.name != part.processor.name]
    local = [started(variant, local_processor(other)) for other in others]
    present = [other for other in local if other.present]
    missing = f"{variant.folder} is planned for {part.processor.name}, but {part.processor.description}."
    chosen: list[Processor] = []
    for unit in range(part.start, part.end):
        processor = next((other for other in present if variant.supports(other, unit)), None)
        if processor is None:
            raise BundleError(f"{missing} Run it on the machine that it is for, or compile it for this one.")
        chosen.append(processor)
    names = ", ".join(dict.fromkeys(processor.name for processor in chosen))
    warnings.warn(f"{missing} Using {names} instead. `slicewright profile` plans again.", stacklevel=1)
    return _merged(chosen, part.start)
