"""A plan as this machine can run it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from slicewright.pipeline.bundle.manifest import BundleError
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.local import local_processor
from slicewright.targets.processor import Processor


class Leg(NamedTuple):
    """Units `start` to `end - 1` on a processor of this machine."""

    processor: Processor
    start: int
    end: int
    mhz: float | None = None


def local_route(variant: LoadedVariant) -> list[Leg]:
    """The plan's slices. Those of a processor that is missing here go to others, with a warning."""
    compiled = {processor.name: processor for processor in variant.processors}
    planned = {part.processor for part in variant.plan.slices}
    local = {name: local_processor(compiled[name]) for name in planned}
    legs = []
    for part in variant.plan.slices:
        leg = Leg(local[part.processor], part.start, part.end, part.mhz)
        legs += [leg] if leg.processor.present else _stand_ins(variant, leg)
    return legs


def _stand_ins(variant: LoadedVariant, leg: Leg) -> list[Leg]:
    on_any_cores = [
        replace(processor, name="cpu") for processor in variant.processors if processor.kind == "cpu"
    ]
    present = [other for other in map(local_processor, [*variant.processors, *on_any_cores]) if other.present]
    missing = f"{variant.folder} is planned for {leg.processor.name}, but {leg.processor.description}."
    legs, start = [], leg.start
    for processor, units in groupby(
        range(leg.start, leg.end), lambda unit: _first_able(variant, present, unit)
    ):
        if processor is None:
            raise BundleError(
                f"{missing} Run it on the machine that it is for, or compile the model for this one."
            )
        legs.append(Leg(processor, start, start + len(list(units))))
        start = legs[-1].end
    names = ", ".join(dict.fromkeys(other.processor.name for other in legs))
    warnings.warn(
        f"{missing} Using {names} instead; `slicewright profile` plans for this machine.", stacklevel=1
    )
    return legs


def _first_able(variant: LoadedVariant, processors: Sequence[Processor], unit: int) -> Processor | None:
    return next((processor for processor in processors if variant.supports(processor, unit)), None)
