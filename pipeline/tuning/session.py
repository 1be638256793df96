"""One model's tuning: time it, search until the finals are due, run those, and record the winners."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from slicewright.pipeline.job import log
from slicewright.pipeline.tuning.finals import MOST_ROUNDS, Finals, run_finals
from slicewright.pipeline.tuning.outcome import LayerOutcome, Outcome
from slicewright.pipeline.tuning.racer import ModelRacer
from slicewright.pipeline.tuning.search import Search
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.schedules.tuning.store import Store
from slicewright.schedules.tuning.study import Study
from slicewright.targets.workers.farm import Farm

_FINALS_SHARE = 0.3  # of the time, at most
_RACE_SHARE, _RACE_SECONDS = 0.0015, (0.2, 10.0)


def run_session(
    tunable: TunableModel, store: Store, farm: Farm, folder: Path, deadline: float, most_trials: float
) -> Outcome:
    """It ends at about `deadline`, or sooner if the search does. Ctrl-C ends the search."""
    budget, interrupted = deadline - time.monotonic(), False
    log.info("Compiling and timing the default kernels")
    racer = ModelRacer(tunable, farm, folder, float(np.clip(_RACE_SHARE * budget, *_RACE_SECONDS)))
    search = Search(tunable, racer.unit_seconds, store, farm, folder)
    store.warn()
    store.tidy(tunable.units_of)

    def finals_due() -> float:
        rounds = min(max(len(study.finalists()) for study in search.studies), MOST_ROUNDS)
        return deadline - max(
            min(_FINALS_SHARE * budget, (rounds + 2) * racer.round_seconds), racer.round_seconds
        )

    try:
        search.run(finals_due, most_trials)
    except KeyboardInterrupt:
        log.warning("Confirming what was found. Interrupt again to quit; the trials are kept either way.")
        interrupted, deadline = True, time.monotonic()
    if not search.trials and not interrupted and time.monotonic() > deadline - racer.round_seconds:
        log.warning("The time ran out before the first trial. Allow more --minutes.")
    earlier_winners = {
        p: c for p in tunable.units_of if (record := store.winner(p)) and (c := record.kernel_config())
    }
    finalists = {study.problem: study.finalists() for study in search.studies}
    finals = run_finals(racer, tunable.units_of, earlier_winners, finalists, deadline)
    store.add(
        store.record(
            problem,
            finals.winners.get(problem),
            kind="winner",
            layer=tunable.layer_of(problem).name,
            ratio=finals.race.ratio(units) if finals.race and problem in finals.winners else 1.0,
        )
        for problem, units in tunable.units_of.items()
        if problem in earlier_winners or store.trials(problem)
    )
    before = np.median(finals.race.default, axis=0) if finals.race else racer.unit_seconds
    after = before.sum() * (finals.race.ratio() if finals.race else 1.0)
    layers = list(_layers(tunable, search.studies, finals, before))
    return Outcome(layers, float(before.sum()), float(after), search.trials, search.failures, interrupted)


def _layers(
    tunable: TunableModel, studies: Sequence[Study], finals: Finals, before: np.ndarray
) -> Iterator[LayerOutcome]:
    trials, tuned = {study.problem: study.trials for study in studies}, tunable.lower(finals.winners)
    for number, unit in enumerate(tunable.units):
        for layer in unit.layers:
            if problems := tunable.default.problems.get(layer.name):
                won = not finals.winners.keys().isdisjoint(problems)
                yield LayerOutcome(
                    layer.origin.name,
                    str(tunable.default.choices[layer.name]),
                    str(tuned.choices[layer.name]) if won else None,
                    float(before[number]),
                    float(before[number]) * (finals.race.ratio([number]) if finals.race and won else 1.0),
                    sum(trials[problem] for problem in set(problems)),
                )
