"""Energy on a machine whose GPU has a meter and whose CPU has none."""

import pytest
from support.machine import tree_fixture  # noqa: F401
from support.profiles import chain_profile, level, processor

from slicewright.pipeline.planning.alternatives import comparison_plans
from slicewright.pipeline.planning.planner import make_plan
from slicewright.pipeline.planning.report.page import render_report
from slicewright.pipeline.planning.request import ImpossibleRequest, make_request
from slicewright.pipeline.profiling.power import check_request
from slicewright.targets.processor import Declared, Processor

CPU, ORT = processor("cpu", level([1, 1, 1])), processor("ort", level([2, 0.5, 2]))


def gpu(*milliseconds, **fields):
    return processor("gpu", level(milliseconds, watts=20), **fields)


def placed(plan):
    return [part.processor for part in plan.slices for _ in range(part.start, part.end)]


@pytest.mark.parametrize("objective", ["energy", "edp"])
def test_it_plans_over_what_it_can_price_and_says_so(objective):
    profile = chain_profile(CPU, gpu(4, 4, 4))
    plan = make_plan(profile, make_request(objective))
    assert (placed(plan), plan.joules, plan.power_source) == (["gpu"] * 3, pytest.approx(0.24), "declared")
    (note,) = plan.notes
    assert "cpu has no meter" in note and "left out" in note and '[processors."cpu"]' in note
    assert all(placed(rival) == ["gpu"] * 3 for rival in comparison_plans(profile, plan).values())
    assert "cpu has no meter" in render_report(profile, plan)


def test_a_unit_that_nothing_priced_can_run_goes_to_the_quickest_other():
    plan = make_plan(chain_profile(CPU, ORT, gpu(4, None, 4)), make_request("energy"))
    assert placed(plan) == ["gpu", "ort", "gpu"]
    assert (plan.joules, plan.power_source) == (pytest.approx(20 * 8.5e-3), "estimated")
    assert "left out" in plan.notes[0] and "needs it for 1 unit. It is taken to draw 20 W" in plan.notes[1]


@pytest.mark.parametrize(
    ("options", "fields", "on_cpu"),
    [
        ({"pins": ["layer0=cpu"]}, {}, 1),
        ({"deadline_ms": 13}, {}, 0),
        ({"deadline_ms": 5}, {}, 3),
        ({}, {"weight_bytes": [100] * 3, "memory_limit": 50}, 3),
    ],
)
def test_pins_deadlines_and_memory_limits_still_hold(options, fields, on_cpu):
    profile = chain_profile(CPU, gpu(4, 4, 4, **fields))
    plan = make_plan(profile, make_request("energy", **options))
    assert placed(plan).count("cpu") == on_cpu
    assert ("left out" if on_cpu == 0 else f"needs it for {on_cpu} unit") in plan.notes[0]
    assert "cpu has no meter" in render_report(profile, plan)


def test_a_plan_for_time_is_not_priced():
    profile = chain_profile(CPU, gpu(4, 4, 4))
    plan = make_plan(profile, make_request())
    assert (placed(plan), plan.joules, plan.notes) == (["cpu"] * 3, None, [])
    assert "cpu alone" in render_report(profile, plan)


def test_compile_refuses_only_if_no_power_is_known(tree):
    cpu = Processor("cpu", "cpu", cores=(0,))
    other = Processor("cpu@1", "cpu", cores=(1,), declared=Declared(watts=(3.0,)))
    check_request(make_request("energy"), [cpu, other])
    with pytest.raises(ImpossibleRequest, match="power of cpu:"):
        check_request(make_request("energy"), [cpu])
