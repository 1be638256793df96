"""Times plans end to end with the runtime's own runner, taking turns so that all meet the same noise."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.profiling.statistics import median_if_watched, repeat
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.pipeline.runtime.pipelining import pipelined
from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.runtime.runner import Runner
from slicewright.targets.clock_control import ClockControl
from slicewright.targets.processor import Processor

_ROUNDS, _MOST_ROUNDS = 4, 12
_TURN_SECONDS = 0.08
_DROP_RATIO = 2.0  # after two rounds, a plan this many times slower than the fastest is dropped


class RaceResult(NamedTuple):
    seconds: float
    period_seconds: float  # measured for throughput; otherwise the same as `seconds`


def race(
    variant: LoadedVariant,
    processors: Sequence[Processor],
    plans: Mapping[str, Plan],
    inputs: Mapping[str, Any],
    set_clocks: bool,
    watch_seconds: float,
) -> dict[str, RaceResult]:
    """Runs a few rounds, more if they disagree on the fastest plan, and for at least `watch_seconds`."""
    by_name = {processor.name: processor for processor in processors}
    latencies: dict[str, list[float]] = {label: [] for label in plans}
    periods: dict[str, list[float]] = {label: [] for label in plans}
    with ExitStack() as stack:
        clocks = stack.enter_context(ClockControl(measuring=True))
        set_clock = clocks.set if set_clocks else None
        runners = {}
        for label, plan in plans.items():
            route = [
                LocalSlice(by_name[part.processor], part.start, part.end, part.mhz) for part in plan.slices
            ]
            runners[label] = stack.enter_context(closing(Runner(variant, route, set_clock=set_clock)))
        began, leaders = time.perf_counter(), set()
        for number in count(1):
            scores = {}
            for label, runner in runners.items():
                clocks.forget_frequencies()
                run = partial(_latency, runner, inputs)
                if number == 1:
                    run()
                latencies[label] += (turn := repeat(run, _TURN_SECONDS, least=2, most=8))
                if plans[label].request.objective == "throughput":
                    periods[label].append(_period(runner, dict(inputs), float(np.mean(turn))))
                scores[label] = periods[label][-1] if periods[label] else float(np.median(turn))
            leaders.add(min(scores, key=scores.__getitem__))
            best = {label: min(periods[label] or latencies[label]) for label in runners}
            slow = min(best.values()) > (20 if len(runners) > 1 else 2) * _TURN_SECONDS
            settled = slow or number >= (_ROUNDS if len(leaders) == 1 else _MOST_ROUNDS)
            if settled and time.perf_counter() - began >= watch_seconds:
                break
            if number > 1:
                runners = {
                    label: runners[label] for label in best if best[label] < _DROP_RATIO * min(best.values())
                }
    return {
        label: RaceResult(
            median_if_watched(seconds, watch_seconds),
            median_if_watched(periods[label] or seconds, watch_seconds),
        )
        for label, seconds in latencies.items()
    }


def _latency(runner: Runner, inputs: Mapping[str, Any]) -> float:
    began = time.perf_counter()
    runner.run(inputs)
    return time.perf_counter() - began


def _period(runner: Runner, inputs: dict[str, Any], latency: float) -> float:
    """The mean time between the results of a full pipeline. They come in bursts, so many are counted."""
    if len(runner.stages) == 1:
        return latency
    depth = len(runner.stages) + 1
    counted = depth * int(np.clip(_TURN_SECONDS / latency, 3, 8))
    moments = [time.perf_counter() for _ in pipelined([(runner, inputs)] * (counted + 2 * depth))]
    return (moments[depth - 1 + counted] - moments[depth - 1]) / counted
