"""Times engines against each other in short, interleaved rounds, so that drift falls on all alike."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from networks.cases import Case
from networks.engines import ENGINES
from networks.processes import EngineFailure, Worker
from networks.results import Comparison, Timing, quartiles

LEAST_ROUNDS = 3
_LONGEST_TURN = 0.1  # seconds


@dataclass
class _Entrant:
    worker: Worker
    start: dict[str, float]
    rounds: list[list[float]] = field(default_factory=list)


def race(case: Case, cores: Sequence[int], prepared: Mapping[str, Path], seconds: float) -> Comparison:
    """Run the engines of `prepared` for about `seconds` in all."""
    comparison = Comparison(model=case.name, batch=case.batch, cores=list(cores))
    entrants: dict[str, _Entrant] = {}

    @contextmanager
    def may_fail(engine: str) -> Iterator[None]:
        try:
            yield
        except EngineFailure as failure:
            comparison.failures[engine] = str(failure)
            entrants.pop(engine, None)

    with ExitStack() as workers:
        for engine, path in prepared.items():
            worker = workers.enter_context(closing(Worker([engine, path, case.inputs, case.expected], cores)))
            with may_fail(engine):
                entrants[engine] = _Entrant(worker, worker.ask("load"))
                _check(engine, entrants[engine].start["error"])

        turn = min(_LONGEST_TURN, seconds / (LEAST_ROUNDS * len(ENGINES)))
        deadline, number = time.perf_counter() + seconds, 0
        while entrants and (number < LEAST_ROUNDS or time.perf_counter() < deadline):
            order = list(entrants)
            first = number % len(order)
            for engine in order[first:] + order[:first]:
                with may_fail(engine):
                    entrants[engine].rounds.append(entrants[engine].worker.ask("round", turn))
            number += 1

        for engine, entrant in list(entrants.items()):
            with may_fail(engine):
                comparison.timings[engine] = _finish(engine, entrant)
    return comparison


def _check(engine: str, error: float) -> None:
    if error > (tolerance := ENGINES[engine].tolerance):
        raise EngineFailure(f"wrong result: off by {error:.1e} of the peak, where {tolerance:.0e} is allowed")


def _finish(engine: str, entrant: _Entrant) -> Timing:
    end = entrant.worker.ask("finish")
    _check(engine, end["error"])
    rounds = [[1e3 * seconds for seconds in times] for times in entrant.rounds]
    runs = [ms for times in rounds for ms in times]
    return Timing(
        median_ms=statistics.median(runs),
        quartiles_ms=quartiles(runs),
        round_medians_ms=[statistics.median(times) for times in rounds],
        runs=len(runs),
        error=max(entrant.start["error"], end["error"]),
        peak_bytes=end["peak_bytes"],
        load_seconds=entrant.start["load_seconds"],
        first_run_seconds=entrant.start["first_run_seconds"],
    )
