"""A processor's power by unit, from a meter."""

import time
from collections.abc import Sequence

import numpy as np

from slicewright.pipeline.planning.plan import Request
from slicewright.pipeline.planning.refusals import power_refusal
from slicewright.pipeline.planning.request import needs_power, pinned_target
from slicewright.pipeline.profiling.timer import ModelTimer, own_slices, split
from slicewright.targets.meters import Meter, find_meter
from slicewright.targets.processor import Processor

_MOST_STRETCHES = 16
_LEAST_SECONDS = 0.25


def check_request(request: Request, processors: Sequence[Processor]) -> None:
    """Refuse, before any compiling, what is sure to be refused after it."""
    for pin in request.pins:
        pinned_target(pin, [processor.name for processor in processors])
    present = [processor for processor in processors if processor.present]
    if present and needs_power(request) and not any(find_meter(p) or p.declared.watts for p in present):
        raise power_refusal([processor.name for processor in present])


def measure_idle(meter: Meter) -> float:
    time.sleep(2 * meter.interval)
    with meter.started() as joules:
        began, before = time.perf_counter(), joules()
        time.sleep(max(_LEAST_SECONDS, 5 * meter.interval))
        return (joules() - before) / (time.perf_counter() - began)


def measure_watts(timer: ModelTimer, processor: Processor, meter: Meter, seconds: np.ndarray) -> np.ndarray:
    """By unit, idle power included. Units share a figure over stretches long enough for the meter to see."""
    stretch = max(5 * meter.interval, seconds.sum() / _MOST_STRETCHES)
    started = np.cumsum(seconds) - seconds
    counted = np.minimum(started // stretch, max(seconds.sum() // stretch - 1, 0))
    slices = split(timer.route(processor), processor, (np.flatnonzero(np.diff(counted)) + 1).tolist())

    def run_for(duration: float, readings: list[tuple[float, float]]) -> np.ndarray:
        """Seconds and joules by slice."""
        began = time.perf_counter()
        while not readings or time.perf_counter() - began < duration:
            timer.time_run(slices, between=lambda: readings.append((time.perf_counter(), joules())))
        return np.diff(np.reshape(readings, (-1, len(slices) + 1, 2)), axis=1).sum(axis=0)

    with meter.started() as joules:
        run_for(2 * meter.interval, [])  # a meter lags, so the first readings are dropped
        spent = run_for(max(_LEAST_SECONDS, 10 * meter.interval), [])
    watts = np.zeros(len(seconds))
    for index in own_slices(slices, processor):
        watts[slices[index].start : slices[index].end] = spent[index, 1] / spent[index, 0]
    return watts
