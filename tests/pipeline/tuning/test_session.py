"""Budget, shares and verdicts, on a virtual clock with made-up times."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
from support.tuning import made_up_time, small_model, stored

from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.tuning import finals, search, session
from slicewright.pipeline.tuning.racer import Race
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.schedules.cpu.choose import default_config
from slicewright.schedules.cpu.problem_key import problem_key
from slicewright.schedules.tuning.space import Space
from slicewright.schedules.tuning.store import Store
from slicewright.targets.resolve import resolve_targets


class Machine:
    """Stands in for the farm, the racer and the trials. `in_model` turns trials' ratios into a race's."""

    devices = SimpleNamespace(local=True)
    unit_seconds = np.array([9e-3, 1e-3])
    round_seconds = 3.0
    batch_seconds = 5.0

    def __init__(self, tunable):
        self.tunable, self.now, self.interrupt_at = tunable, 0.0, np.inf
        self.spaces = {problem: Space(problem) for problem in tunable.units_of}
        self.in_model = lambda ratios: ratios
        self.random = np.random.default_rng(0)

    def ratio(self, problem, config):
        return made_up_time(self.spaces[problem], config) / made_up_time(
            self.spaces[problem], default_config(problem)
        )

    def trials(self, tunable, problem, *_):
        def prepare(configs):
            self.now += self.batch_seconds
            if self.now > self.interrupt_at:
                raise KeyboardInterrupt
            results = {config: self.ratio(problem, config) for config in configs}
            folder = SimpleNamespace(cleanup=lambda: None)
            return SimpleNamespace(
                configs=configs, failed={}, measure=results, files=[], timeout=0, folder=folder
            )

        return SimpleNamespace(prepare=prepare)

    def submit(self, results, *_):
        future = Future()
        future.set_result(results)
        return future

    def first(self, futures):
        return next(iter(futures))

    def race(self, choices, until):
        self.now = max(self.now + self.round_seconds, until or 0)
        ratios = np.array([self.ratio(p, choices[p]) if p in choices else 1.0 for p in self.tunable.units_of])
        default, tuned = self.unit_seconds * self.random.uniform(1, 1.01, (2, 9, 2))
        return Race(default, tuned * self.in_model(ratios))

    def tune(self, seconds):
        return session.run_session(self.tunable, Store(), self, None, self.now + seconds, np.inf)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWRIGHT_CACHE", str(tmp_path))
    platform = tmp_path / "platform.toml"
    platform.write_text('[processors.cpu]\nisa = "neon"\ncores = "0-1"')
    graph = load_graph(small_model(tmp_path), {})
    machine = Machine(TunableModel(graph, resolve_targets("cpu", platform), True))
    for module in (finals, search, session):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: machine.now))
    monkeypatch.setattr(session, "ModelRacer", lambda *_: machine)
    monkeypatch.setattr(search, "UnitTrials", machine.trials)
    return machine


@pytest.mark.parametrize("seconds", [30, 200])
def test_the_time_is_kept_to_and_goes_to_the_costly_layer(machine, seconds):
    outcome = machine.tune(seconds)
    assert 0.8 * seconds <= machine.now <= 1.2 * seconds
    costly, cheap = outcome.layers
    assert costly.trials > 3 * cheap.trials
    assert costly.winner
    assert outcome.seconds_after < 0.95 * outcome.seconds_before


def test_a_kernel_that_is_slower_in_the_model_is_not_kept(machine):
    machine.unit_seconds = np.array([1e-3, 1e-3])
    machine.in_model = lambda ratios: np.where([False, True] & (ratios != 1), 1.05, ratios)
    outcome = machine.tune(60)
    assert [Store().tuned(problem_key(problem)) is not None for problem in machine.tunable.units_of] == [
        True,
        False,
    ]
    assert outcome.layers[1].trials
    assert outcome.layers[1].seconds_after == outcome.layers[1].seconds_before


def test_nothing_is_kept_if_the_model_as_a_whole_is_slower(machine):
    """The first layer's new kernel leaves the caches worse for the second, which has had no trial."""
    machine.unit_seconds = np.array([9e-3, 1e-5])
    machine.in_model = lambda ratios: ratios * [1, 1000]
    outcome = machine.tune(30)
    assert outcome.trials
    assert outcome.seconds_after == outcome.seconds_before
    assert not any(Store().tuned(problem_key(problem)) for problem in machine.tunable.units_of)


def test_an_interrupt_ends_the_search_but_keeps_its_gains(machine, tmp_path):
    machine.interrupt_at = 22
    outcome = machine.tune(600)
    assert (outcome.interrupted, outcome.trials, len(stored(tmp_path, "trial"))) == (True, 24, 24)
    assert machine.now < 30
    assert outcome.layers[0].winner


def test_a_later_run_goes_on_from_the_records_and_keeps_the_winner(machine, tmp_path):
    first = machine.tune(40)
    second = machine.tune(20)
    trials = [(record.workload, record.kernel_config()) for record in stored(tmp_path, "trial")]
    assert len(set(trials)) == len(trials) == first.trials + second.trials
    assert second.seconds_after < 1.01 * first.seconds_after
