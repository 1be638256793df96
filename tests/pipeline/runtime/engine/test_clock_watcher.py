"""The engine on a stand-in for cpufreq, whose cores rest at a tenth of their top frequency."""

import threading
import time

import pytest
from support.bundles import SEPARATE_CORES, TWO_CORES, skipping_inputs
from support.engine import PATIENCE
from support.machine import tree_fixture, write  # noqa: F401

from slicewright import Engine
from slicewright.targets.clock_domains import CpufreqPolicy

INPUTS = skipping_inputs()
FIRST = TWO_CORES[0]


@pytest.fixture
def policy(bundle, tree):
    return write(tree.policy(SEPARATE_CORES[:1], [300_000, 3_000_000]), scaling_cur_freq=300_000)


def mhz_at_a_decision(engine, model):
    future = model.submit(INPUTS)
    mhz = engine.status()["processors"][FIRST]["mhz"]
    future.cancel()
    return mhz


def wait_for_mhz(engine, model, mhz):
    until = time.monotonic() + PATIENCE
    while mhz_at_a_decision(engine, model) != mhz:
        assert time.monotonic() < until
        time.sleep(0.02)


def test_an_idle_cores_clock_is_not_taken_for_its_running_one(bundle, policy):
    with Engine(FIRST) as engine:
        model = engine.register(bundle, warm_up=False)
        assert mhz_at_a_decision(engine, model) == 3000
        for cap in (1500, 3000):
            write(policy, scaling_max_freq=cap * 1000)
            time.sleep(0.06)
            assert mhz_at_a_decision(engine, model) == cap


def test_the_clock_under_load_counts_until_the_load_ends(bundle, policy, hooks):
    write(policy, scaling_cur_freq=2_000_000)
    with Engine(FIRST) as engine:
        model = engine.register(bundle, warm_up=False)
        gate = hooks.hold(FIRST)
        model.submit(INPUTS)
        wait_for_mhz(engine, model, 2000)
        gate.open()
        wait_for_mhz(engine, model, 3000)


def test_a_read_that_sleeps_holds_up_no_request(bundle, policy, hooks, monkeypatch):
    reading, release = threading.Event(), threading.Event()

    def sleeping_read(domain):
        reading.set()
        assert release.wait(PATIENCE)

    monkeypatch.setattr(CpufreqPolicy, "current_mhz", sleeping_read)
    with Engine(FIRST) as engine:
        model = engine.register(bundle, warm_up=False)
        gate = hooks.hold(FIRST)
        model.submit(INPUTS)
        assert reading.wait(PATIENCE)
        gate.open()
        assert model.submit(INPUTS).result(PATIENCE)
        release.set()
