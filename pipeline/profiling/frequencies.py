"""A processor at each of its frequencies: measured where clocks may be set, and otherwise estimated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slicewright.pipeline.planning.profile import FrequencyLevel, Source
from slicewright.targets.clocks import find_clock, spread
from slicewright.targets.processor import Processor

_SAME_FREQUENCY = 0.02  # a reading within this share of a nominal frequency counts as that one


class Measurement(NamedTuple):
    mhz: float | None
    seconds: np.ndarray
    watts: np.ndarray | None  # above idle


def frequencies_of(processor: Processor) -> list[float]:
    clock = find_clock(processor)
    return list(processor.declared.frequencies_mhz) or spread(clock.frequencies_mhz() if clock else [])


def nominal_mhz(processor: Processor, reading: float | None) -> float | None:
    """A clock that is neither readable nor declared is taken to run at its highest frequency."""
    frequencies = frequencies_of(processor)
    if reading is None:
        return frequencies[-1] if frequencies else None
    if reading == processor.declared.current_mhz:
        return reading
    near = [mhz for mhz in frequencies if abs(mhz - reading) <= _SAME_FREQUENCY * mhz]
    return min(near, key=lambda mhz: abs(mhz - reading)) if near else float(round(reading))


def build_levels(
    processor: Processor, able: Sequence[bool], measured: Sequence[Measurement]
) -> tuple[list[FrequencyLevel], int]:
    """All levels, rising, and the index of the current one, which is the first of `measured`."""
    current = measured[0]
    by_mhz = {measurement.mhz: measurement for measurement in measured}
    frequencies = [None] if current.mhz is None else sorted({current.mhz, *frequencies_of(processor)})
    levels = []
    for mhz in frequencies:
        known = by_mhz.get(mhz)
        slowdown = current.mhz / mhz if current.mhz and mhz else 1.0
        seconds = known.seconds if known else current.seconds * slowdown
        watts, source = _watts(processor, mhz, known, current)
        levels.append(
            FrequencyLevel(
                mhz=mhz,
                seconds=[float(value) if flag else None for value, flag in zip(seconds, able, strict=True)],
                watts=None if watts is None else np.broadcast_to(watts, seconds.shape).tolist(),
                time_source="measured" if known else "estimated",
                power_source=source,
            )
        )
    return levels, [level.mhz for level in levels].index(current.mhz)


def _watts(
    processor: Processor, mhz: float | None, known: Measurement | None, current: Measurement
) -> tuple[np.ndarray | float | None, Source]:
    if known and known.watts is not None:
        return known.watts, "measured"
    declared, declared_now = _declared_watts(processor, mhz), _declared_watts(processor, current.mhz)
    listed = processor.declared.frequencies_mhz
    if current.watts is not None:
        if listed and declared is not None and declared_now:
            return current.watts * declared / declared_now, "estimated"
        return current.watts * _power_ratio(mhz, current.mhz), "estimated"
    if declared is None or mhz in listed or (known is current and not listed):
        return declared, "declared"
    return declared * (1.0 if listed else _power_ratio(mhz, current.mhz)), "estimated"


def _declared_watts(processor: Processor, mhz: float | None) -> float | None:
    frequencies, watts = processor.declared.frequencies_mhz, processor.declared.watts
    if not watts:
        return None
    if not frequencies or mhz is None:
        return watts[-1]
    within = min(max(mhz, frequencies[0]), frequencies[-1])
    return float(np.interp(within, frequencies, watts)) * _power_ratio(mhz, within)


def _power_ratio(mhz: float | None, reference: float | None) -> float:
    """Power grows as f at a fixed voltage, and as f cubed if the voltage follows. This takes f squared."""
    return (mhz / reference) ** 2 if mhz and reference else 1.0
