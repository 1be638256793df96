"""What one compile is asked for, checked before any work starts."""

import logging
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from slicewright.pipeline.planning.plan import Request
from slicewright.schedules.workloads import Shape
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

MOST_SHAPE_SETS = 64

log = logging.getLogger("slicewright")  # progress is INFO; what the user should know afterwards is WARNING


@dataclass(frozen=True)
class Case:
    """One set of input shapes, which becomes a variant of the bundle."""

    shapes: dict[str, Shape]
    samples: Mapping[str, Any] | None = None  # real inputs to verify and profile with


@dataclass(frozen=True)
class Job:
    name: str
    model: Path | onnx.ModelProto
    cases: list[Case]
    processors: list[Processor]
    platform: Path | None
    request: Request
    strict: bool
    winograd: bool
    set_clocks: bool
    records: Path | None = None  # a project's tuning records
    dump_ir: Path | None = None


def make_cases(shape_sets: Sequence[Mapping[str, Any]], samples: Sequence[Mapping[str, Any]]) -> list[Case]:
    """Each sample goes with the set that it fits. Where no set is given, the samples' shapes are the sets."""
    sets = [{name: _shape(name, shape) for name, shape in shapes.items()} for shapes in shape_sets]
    sampled = [
        {name: x.shape for name, x in sample.items() if isinstance(x, np.ndarray)} for sample in samples
    ]
    if len(sets) <= 1 and len(samples) == 1:
        return [Case(sets[0] if sets else sampled[0], samples[0])]
    sets = sets or sampled or [{}]
    if len(sets) > MOST_SHAPE_SETS:
        raise SlicewrightError(f"A bundle holds at most {MOST_SHAPE_SETS} sets of shapes, not {len(sets)}.")
    cases = [Case(shapes) for number, shapes in enumerate(sets) if shapes not in sets[:number]]
    for sample, shapes in zip(samples, sampled, strict=True):
        free = [
            i for i, case in enumerate(cases) if not case.samples and case.shapes.items() <= shapes.items()
        ]
        if not free:
            raise SlicewrightError(
                f"The --sample-inputs with shapes {shapes} fit no set of shapes that still lacks a sample. "
                "Give at most one sample for each --input-shape set."
            )
        cases[free[0]] = Case(cases[free[0]].shapes, sample)
    return cases


def _shape(name: str, shape: Any) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise SlicewrightError(f"The shape of {name!r} must be whole numbers, not {shape!r}.") from None
