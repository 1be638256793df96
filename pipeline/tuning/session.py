"""One model's tuning: time it, search until the finals are due, run those, and record the winners."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from slicewright.pipeline.job import log
from slicewright.pipeline.tuning.finals import MOST_HEATS, Verdict, run_finals
from slicewright.pipeline.tuning.outcome import LayerOutcome, Outcome
from slicewright.pipeline.tuning.search import Search
from slicewright.pipeline.tuning.subject import Subject
from slicewright.pipeline.tuning.track import Track
from slicewright.schedules.tuning.store import Store
from slicewright.schedules.tuning.study import Study
from slicewright.targets.workers.farm import Farm

_FINALS_SHARE = 0.3  # of the time, at most
_RACE_SHARE, _RACE_SECONDS = 0.0015, (0.2, 10.0)


def run_session(
    subject: Subject, store: Store, farm: Farm, folder: Path, deadline: float, most_trials: float
) -> Outcome:
    """It ends at about `deadline`, or sooner if the search does. Ctrl-C ends the search."""
    budget, interrupted = deadline - time.monotonic(), False
    log.info("Compiling and timing the default kernels")
    track = Track(subject, farm, folder, float(np.clip(_RACE_SHARE * budget, *_RACE_SECONDS)))
    search = Search(subject, track.unit_seconds, store, farm, folder)
    store.warn()
    store.tidy(subject.posed_by)

    def finals_due() -> float:
        heats = min(max(len(study.finalists()) for study in search.studies), MOST_HEATS)
        return deadline - max(
            min(_FINALS_SHARE * budget, (heats + 2) * track.heat_seconds), track.heat_seconds
        )

    try:
        search.run(finals_due, most_trials)
    except KeyboardInterrupt:
        log.warning("Confirming what was found. Interrupt again to quit; the trials are kept either way.")
        interrupted, deadline = True, time.monotonic()
    if not search.trials and not interrupted and time.monotonic() > deadline - track.heat_seconds:
        log.warning("The time ran out before the first trial. Allow more --minutes.")
    holders = {
        p: c for p in subject.posed_by if (record := store.winner(p)) and (c := record.kernel_config())
    }
    finalists = {study.problem: study.finalists() for study in search.studies}
    verdict = run_finals(track, subject.posed_by, holders, finalists, deadline)
    store.add(
        store.record(
            problem,
            verdict.winners.get(problem),
            kind="winner",
            layer=subject.layer_of(problem).name,
            ratio=verdict.race.ratio(units) if verdict.race and problem in verdict.winners else 1.0,
        )
        for problem, units in subject.posed_by.items()
        if problem in holders or store.trials(problem)
    )
    before = np.median(verdict.race.default, axis=0) if verdict.race else track.unit_seconds
    after = before.sum() * (verdict.race.ratio() if verdict.race else 1.0)
    layers = list(_layers(subject, search.studies, verdict, before))
    return Outcome(layers, float(before.sum()), float(after), search.trials, search.failures, interrupted)


def _layers(
    subject: Subject, studies: Sequence[Study], verdict: Verdict, before: np.ndarray
) -> Iterator[LayerOutcome]:
    trials, tuned = {study.problem: study.trials for study in studies}, subject.lower(verdict.winners)
    for number, unit in enumerate(subject.units):
        for layer in unit.layers:
            if problems := subject.default.problems.get(layer.name):
                won = not verdict.winners.keys().isdisjoint(problems)
                yield LayerOutcome(
                    layer.name,
                    str(subject.default.choices[layer.name]),
                    str(tuned.choices[layer.name]) if won else None,
                    float(before[number]),
                    float(before[number]) * (verdict.race.ratio([number]) if verdict.race and won else 1.0),
                    sum(trials[problem] for problem in set(problems)),
                )
