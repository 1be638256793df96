"""Picks winners in the whole model. The best of many trials is partly luck, and a network's caches differ."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicewright.pipeline.job import log
from slicewright.pipeline.tuning.racer import ModelRacer, Race
from slicewright.pipeline.tuning.search import REPORT_SECONDS
from slicewright.pipeline.tuning.trials import spell_death
from slicewright.pipeline.tuning.tunable import Choices
from slicewright.schedules.tuning.problems import AnyConfig, AnyProblem
from slicewright.targets.workers.link import WorkerDied

MOST_ROUNDS = 100
_LONGEST_FINAL = 4  # rounds
_LEAST_GAIN = 0.003  # less is not worth leaving the default for


@dataclass(frozen=True)
class Finals:
    winners: Choices
    race: Race | None  # the final, with the default's times for the units of those that lost


def run_finals(
    racer: ModelRacer,
    units_of: Mapping[AnyProblem, list[int]],
    earlier_winners: Choices,
    finalists: Mapping[AnyProblem, Sequence[AnyConfig]],
    deadline: float,
) -> Finals:
    """A kernel wins if its layers are clearly faster in the final, and the model with all winners is faster.

    `earlier_winners` won an earlier final. They run first, and a noisy race is not held against them.
    """
    entries = {p: [*([earlier_winners[p]] if p in earlier_winners else []), *finalists[p]] for p in units_of}
    choices = _rounds(racer, units_of, {p: list(dict.fromkeys(e)) for p, e in entries.items() if e}, deadline)
    if not choices:
        return Finals({}, None)
    log.info("Measuring the winners again beside the default")
    race = _race(racer, choices, min(deadline, time.monotonic() + _LONGEST_FINAL * racer.round_seconds))
    if race is None:
        return Finals({}, None)
    winners = {
        p: config
        for p, config in choices.items()
        if race.bound(units_of[p]) < 1 - _LEAST_GAIN
        or (config == earlier_winners.get(p) and race.ratio(units_of[p]) < 1)
    }
    race = race.without([unit for p in choices if p not in winners for unit in units_of[p]])
    return Finals(winners, race) if winners and race.ratio() < 1 else Finals({}, None)


def _rounds(
    racer: ModelRacer,
    units_of: Mapping[AnyProblem, list[int]],
    entries: Mapping[AnyProblem, Sequence[AnyConfig]],
    deadline: float,
) -> Choices:
    """Each round races one model with every problem's next entry. With no round, the first entries win."""
    choices = {problem: configs[0] for problem, configs in entries.items()}
    bounds, ratios, reported = dict[AnyProblem, float](), dict[AnyProblem, float](), -math.inf
    count = min(max(map(len, entries.values()), default=0), MOST_ROUNDS)
    for number in range(count if count > 1 else 0):
        if deadline - time.monotonic() < (3 if number else 4) * racer.round_seconds:
            break
        tried = {problem: configs[number] for problem, configs in entries.items() if number < len(configs)}
        if not (race := _race(racer, {**choices, **tried}, None)):
            continue
        for problem, config in tried.items():
            if (bound := race.bound(units_of[problem])) < bounds.get(problem, math.inf):
                choices[problem], bounds[problem], ratios[problem] = (
                    config,
                    bound,
                    race.ratio(units_of[problem]),
                )
        if time.monotonic() > reported + REPORT_SECONDS:
            reported, ms = time.monotonic(), 1e3 * racer.unit_seconds
            saved = sum(ms[units_of[problem]].sum() * max(1 - ratio, 0) for problem, ratio in ratios.items())
            log.info(
                "Round %d in the whole model: best so far %.3f ms, from %.3f ms",
                number + 1,
                ms.sum() - saved,
                ms.sum(),
            )
    return {problem: config for problem, config in choices.items() if ratios.get(problem, 0) < 1}


def _race(racer: ModelRacer, choices: Choices, until: float | None) -> Race | None:
    try:
        return racer.race(choices, until)
    except WorkerDied as death:
        log.warning("The model %s with those kernels, which are not kept.", spell_death(death))
        return None
