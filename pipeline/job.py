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
from slicewright.schedules.workloads import Promise, Shape
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

MOST_SHAPE_SETS = 64

log = logging.getLogger("slicewright")  # progress is INFO; what the user should know afterwards is WARNING


@dataclass(frozen=True)
class Case:
    """One set of input shapes, which becomes a variant of the bundle."""

    shapes: dict[str, Promise]
    samples: Mapping[str, Any] | None = None  # real inputs to verify and profile with

    @property
    def sampled(self) -> dict[str, Shape]:
        return {name: x.shape for name, x in (self.samples or {}).items() if isinstance(x, np.ndarray)}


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
    precision: str | None = None  # None: the file's own
    max_error: float | None = None


def make_cases(shape_sets: Sequence[Mapping[str, Any]], samples: Sequence[Mapping[str, Any]]) -> list[Case]:
    """Each sample goes with the set that it fits. With no sets, several samples' shapes are the sets."""
    sets = [{name: _shape(name, shape) for name, shape in shapes.items()} for shapes in shape_sets]
    sampled = [Case({}, sample).sampled for sample in samples]
    if len(sets) <= 1 and len(samples) == 1:
        return [Case(sets[0] if sets else {}, samples[0])]
    sets = sets or [dict(shapes) for shapes in sampled] or [{}]
    if len(sets) > MOST_SHAPE_SETS:
        raise SlicewrightError(f"A bundle holds at most {MOST_SHAPE_SETS} sets of shapes, not {len(sets)}.")
    cases = [Case(shapes) for number, shapes in enumerate(sets) if shapes not in sets[:number]]
    for sample, shapes in zip(samples, sampled, strict=True):
        free = [i for i, case in enumerate(cases) if not case.samples and _fits(shapes, case.shapes)]
        if not free:
            raise SlicewrightError(
                f"The --sample-inputs with shapes {shapes} fit no set of shapes that still lacks a sample. "
                "Give at most one sample for each --input-shape set."
            )
        cases[free[0]] = Case(cases[free[0]].shapes, sample)
    return cases


def _fits(shapes: Mapping[str, Shape], promises: Mapping[str, Promise]) -> bool:
    return all(
        name in shapes
        and len(shapes[name]) == len(promise)
        and all(
            x[0] <= n <= x[1] if isinstance(x, tuple) else n == x
            for n, x in zip(shapes[name], promise, strict=True)
        )
        for name, promise in promises.items()
    )


def _shape(name: str, shape: Any) -> Promise:
    def extent(given: Any) -> int | tuple[int, int]:
        if not isinstance(given, tuple | list):
            return operator.index(given)
        low, high = map(operator.index, given)
        return low, high

    try:
        return tuple(map(extent, shape))
    except (TypeError, ValueError):
        raise SlicewrightError(
            f"The shape of {name!r} must be whole numbers, or pairs of them for ranges, not {shape!r}."
        ) from None
