"""Times engines against each other in short, interleaved rounds, so that drift falls on all alike."""

import math
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from slicewright.pipeline.benchmark.engines import Load
from slicewright.pipeline.benchmark.processes import EngineFailure, Worker
from slicewright.pipeline.benchmark.results import Timing, quartiles
from slicewright.pipeline.verification.compare import compare
from slicewright.pipeline.verification.samples import Sample
from slicewright.targets.cpu_quota import thread_count

LEAST_ROUNDS = 3
_LONGEST_TURN = 0.1  # seconds


class Entrant(NamedTuple):
    load: Load  # a function at the top of a module, which the worker imports
    path: Path
    tolerance: float = math.inf  # the error over the peak beyond which it gets no time


@dataclass
class _Running:
    worker: Worker
    start: dict[str, float]
    errors: list[float] = field(default_factory=list)
    rounds: list[list[float]] = field(default_factory=list)


def race(
    entrants: Mapping[str, Entrant], sample: Sample, cores: Sequence[int], seconds: float
) -> tuple[dict[str, Timing], dict[str, str]]:
    """Runs for about `seconds` in all. Returns the engines' timings, and why the others have none."""
    running: dict[str, _Running] = {}
    timings, failures = {}, {}

    @contextmanager
    def may_fail(engine: str) -> Iterator[None]:
        try:
            yield
        except EngineFailure as failure:
            failures[engine] = str(failure)
            running.pop(engine, None)

    def check(engine: str) -> None:
        error = _error(running[engine].worker.ask("outputs"), sample)
        if error > (allowed := entrants[engine].tolerance):
            raise EngineFailure(
                f"wrong result: off by {error:.1e} of the peak, where {allowed:.0e} is allowed"
            )
        running[engine].errors.append(error)

    with ExitStack() as workers:
        for engine, entrant in entrants.items():
            worker = workers.enter_context(closing(Worker(cores)))
            arguments = entrant.path.absolute(), thread_count(len(cores)), list(sample.expected)
            with may_fail(engine):
                running[engine] = _Running(worker, worker.ask("load", entrant.load, arguments, sample.inputs))
                check(engine)
                worker.ask("settle")

        turn = min(_LONGEST_TURN, seconds / (LEAST_ROUNDS * max(len(running), 1)))
        deadline, number = time.perf_counter() + seconds, 0
        while running and (number < LEAST_ROUNDS or time.perf_counter() < deadline):
            order = list(running)
            first = number % len(order)
            for engine in order[first:] + order[:first]:
                with may_fail(engine):
                    running[engine].rounds.append(running[engine].worker.ask("round", turn))
            number += 1

        for engine, finished in list(running.items()):
            with may_fail(engine):
                peak_bytes = finished.worker.ask("peak_memory")
                check(engine)  # again, for engines that reuse their memory between runs
                timings[engine] = _timing(finished, peak_bytes)
    return timings, failures


def _error(outputs: list[Any], sample: Sample) -> float:
    return compare(dict(zip(sample.expected, outputs, strict=True)), sample.expected).error


def _timing(finished: _Running, peak_bytes: int) -> Timing:
    rounds = [[1e3 * seconds for seconds in times] for times in finished.rounds]
    runs = [ms for times in rounds for ms in times]
    return Timing(
        median_ms=statistics.median(runs),
        quartiles_ms=quartiles(runs),
        round_medians_ms=[statistics.median(times) for times in rounds],
        runs=len(runs),
        error=max(finished.errors),
        peak_bytes=peak_bytes,
        **finished.start,
    )
