"""A plan as this machine can run it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count, groupby
from typing import NamedTuple

from slicewright.pipeline.runtime.binding import Handle, runtime
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.targets.processor import Processor


class LocalSlice(NamedTuple):
    """Units `start` to `end - 1` on a processor of this machine."""

    processor: Processor
    start: int
    end: int
    mhz: float | None = None


def local_route(model: Handle, variant: LoadedVariant) -> list[LocalSlice]:
    """The plan's slices as the C runtime has placed them, with stand-ins for missing processors."""
    slices: list[LocalSlice] = []
    for index in count():
        if not (found := runtime().sw_route_slice(model.address, variant.index, index)):
            break
        part, local = found.contents, found.contents.processor.contents
        name, cores = local.name.decode(), tuple(local.cores[: local.core_count])
        processor = replace(variant.processors[part.compiled], name=name, cores=cores, present=True)
        mhz = float(part.mhz) if part.mhz else None
        slices.append(LocalSlice(processor, part.start, part.end, mhz))
    return slices


def planned_route(bundle: LoadedBundle, variant: LoadedVariant) -> list[LocalSlice]:
    """The route that `load` would take."""
    address = runtime().sw_open_model(bundle.handle.address, 0)
    return local_route(Handle(address, runtime().slicewright_unload, bundle.handle), variant)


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
            routes.append(_merged(chosen))
    return [route for route in routes if all(part.processor.present for part in route)]


def _merged(processors: Sequence[Processor]) -> list[LocalSlice]:
    """Slices for a processor a unit."""
    slices, start = [], 0
    for processor, units in groupby(processors):
        slices.append(LocalSlice(processor, start, start + len(list(units))))
        start = slices[-1].end
    return slices
