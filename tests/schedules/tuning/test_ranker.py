"""The ranker on a made-up machine. benchmarks/tuning does the same with measured times."""

import numpy as np
from support.tuning import made_up_time, problem

from slicewright.schedules.tuning.ranker import Ranker
from slicewright.schedules.tuning.study import Study


def measure(ranker, study, count):
    configs = ranker.propose(study, count)
    for config in configs:
        study.tell(config, made_up_time(study.space, config) / made_up_time(study.space, study.default))
    return configs


def test_the_first_trials_follow_f():
    study = Study(problem(size=3, channels=64, filters=64))
    space = study.space
    proposed = [space.candidates[space.number(config)].f for config in Ranker([study]).propose(study, 6)]
    assert len(proposed) == 6
    assert max(proposed) < np.quantile([candidate.f for candidate in space.candidates], 0.1)


def test_it_needs_under_half_the_trials_of_random_search():
    posed, needed = problem(size=3, channels=64, filters=64), []
    space = Study(posed).space
    times = np.array([made_up_time(space, config) for config in space])
    for seed in range(4):
        study = Study(posed)
        study.space, ranker = space, Ranker([study], seed)
        goal = 1.05 * times.min() / made_up_time(space, study.default)
        while study.best > goal:
            measure(ranker, study, 6)
        needed.append(study.trials)
    by_chance = (len(times) + 1) / (np.sum(times <= 1.05 * times.min()) + 1)
    assert 0 < np.mean(needed) <= by_chance / 2


def test_what_one_layer_shows_is_used_on_the_next():
    first, second = Study(problem(filters=48)), Study(problem(filters=64, extent=12))
    ranker = Ranker([first, second])
    for _ in range(8):
        measure(ranker, first, 6)
    assert [config.unroll for config in ranker.propose(second, 6)] == [4] * 6


def test_it_offers_every_kernel_once_and_then_stops():
    study = Study(problem(channels=8, filters=8, extent=2))
    ranker, offered = Ranker([study]), [study.default]
    while configs := measure(ranker, study, 40):
        offered += configs
    assert len(offered) == len(study.space)
    assert set(offered) == set(study.space)
