"""The profile of a model with open sizes, for another request than the typical one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from slicewright.pipeline.planning.profile import FrequencyLevel, ProcessorProfile, Profile, SizePoint


def profile_at(profile: Profile, unit_work: Sequence[int], tensor_bytes: Mapping[str, int]) -> Profile:
    """The profile for a request that gives each unit this much work. `tensor_bytes` are those that differ."""

    def scaled(processor: ProcessorProfile) -> ProcessorProfile:
        points = [point for point in profile.by_size if processor.name in point.seconds]
        if not points or not processor.levels:
            return processor
        usual = processor.levels[processor.current].seconds
        factors = [
            _interpolate(points, processor.name, unit, work) / seconds if seconds else 1.0
            for unit, (work, seconds) in enumerate(zip(unit_work, usual, strict=True))
        ]
        return processor.model_copy(
            update={"levels": [_scaled(level, factors) for level in processor.levels]}
        )

    model = profile.model.model_copy(update={"tensor_bytes": profile.model.tensor_bytes | dict(tensor_bytes)})
    return profile.model_copy(
        update={"model": model, "processors": [*map(scaled, profile.processors)], "by_size": []}
    )


def _interpolate(points: Sequence[SizePoint], processor: str, unit: int, work: int) -> float:
    """Linear between the measured sizes, proportional above them, and the smallest's time below them."""
    works, seconds = zip(
        *sorted((x.unit_work[unit], x.seconds[processor][unit]) for x in points), strict=True
    )
    return float(np.interp(work, works, seconds)) * max(work / (works[-1] or math.inf), 1.0)


def _scaled(level: FrequencyLevel, factors: Sequence[float]) -> FrequencyLevel:
    seconds = [time and time * factor for time, factor in zip(level.seconds, factors, strict=True)]
    return level.model_copy(update={"seconds": seconds})
