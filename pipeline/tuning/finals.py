"""Picks winners in the whole model. The best of many trials is partly luck, and a network's caches differ."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slicewright.pipeline.job import log
from slicewright.pipeline.tuning.search import REPORT_SECONDS
from slicewright.pipeline.tuning.subject import Choices
from slicewright.pipeline.tuning.track import Race, Track
from slicewright.pipeline.tuning.trials import spell_death
from slicewright.schedules.cpu.choose import Config
from slicewright.schedules.cpu.problem import Problem
from slicewright.targets.workers.link import WorkerDied

MOST_HEATS = 100
_LONGEST_FINAL = 4  # heats
_LEAST_GAIN = 0.003  # less is not worth leaving the default for


@dataclass(frozen=True)
class Verdict:
    winners: Choices
    race: Race | None  # the final, with the default's times for the units of those that lost


def run_finals(
    track: Track,
    posed_by: Mapping[Problem, list[int]],
    holders: Choices,
    finalists: Mapping[Problem, Sequence[Config]],
    deadline: float,
) -> Verdict:
    """A kernel wins if its layers are clearly faster in the final, and the model with all winners is faster.

    `holders` won an earlier final. They run first, and a noisy race is not held against them.
    """
    entries = {p: [*([holders[p]] if p in holders else []), *finalists[p]] for p in posed_by}
    choices = _heats(track, posed_by, {p: list(dict.fromkeys(e)) for p, e in entries.items() if e}, deadline)
    if not choices:
        return Verdict({}, None)
    log.info("Measuring the winners again beside the default")
    race = _race(track, choices, min(deadline, time.monotonic() + _LONGEST_FINAL * track.heat_seconds))
    if race is None:
        return Verdict({}, None)
    winners = {
        p: config
        for p, config in choices.items()
        if race.bound(posed_by[p]) < 1 - _LEAST_GAIN
        or (config == holders.get(p) and race.ratio(posed_by[p]) < 1)
    }
    race = race.without([unit for p in choices if p not in winners for unit in posed_by[p]])
    return Verdict(winners, race) if winners and race.ratio() < 1 else Verdict({}, None)


def _heats(
    track: Track,
    posed_by: Mapping[Problem, list[int]],
    entries: Mapping[Problem, Sequence[Config]],
    deadline: float,
) -> Choices:
    """Each heat is one model with every problem's next entry. Without heats, the first entries go through."""
    choices = {problem: configs[0] for problem, configs in entries.items()}
    bounds, ratios, reported = dict[Problem, float](), dict[Problem, float](), -math.inf
    count = min(max(map(len, entries.values()), default=0), MOST_HEATS)
    for heat in range(count if count > 1 else 0):
        if deadline - time.monotonic() < (3 if heat else 4) * track.heat_seconds:
            break
        runners = {problem: configs[heat] for problem, configs in entries.items() if heat < len(configs)}
        if not (race := _race(track, {**choices, **runners}, None)):
            continue
        for problem, config in runners.items():
            if (bound := race.bound(posed_by[problem])) < bounds.get(problem, math.inf):
                choices[problem], bounds[problem], ratios[problem] = (
                    config,
                    bound,
                    race.ratio(posed_by[problem]),
                )
        if time.monotonic() > reported + REPORT_SECONDS:
            reported, ms = time.monotonic(), 1e3 * track.unit_seconds
            saved = sum(ms[posed_by[problem]].sum() * max(1 - ratio, 0) for problem, ratio in ratios.items())
            log.info(
                "Heat %d in the whole model: best so far %.3f ms, from %.3f ms",
                heat + 1,
                ms.sum() - saved,
                ms.sum(),
            )
    return {problem: config for problem, config in choices.items() if ratios.get(problem, 0) < 1}


def _race(track: Track, choices: Choices, until: float | None) -> Race | None:
    try:
        return track.race(choices, until)
    except WorkerDied as death:
        log.warning("The model %s with those kernels, which are not kept.", spell_death(death))
        return None
