import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.profiles import chain_profile, cost_of, level, placement_of, processor, random_profile

from slicewright.pipeline.planning.plan import Pin, Request
from slicewright.pipeline.planning.planner import Planner, make_plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.request import ImpossibleRequest


def is_possible(placement):
    return not any(
        first.mhz != second.mhz
        and set(one.clocks) & set(other.clocks)
        and not set(one.resources or [one.name]) & set(other.resources or [other.name])
        for (one, first), (other, second) in itertools.combinations(placement, 2)
    )


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([(3, [3, 3, 2]), (4, [2, 3]), (3, [2, 2, 2, 2])]))
def test_every_objective_equals_brute_force(seed, size):
    rng = np.random.default_rng(seed)
    profile = random_profile(rng, *size)
    clocks = [["policy0"], ["policy0"], ["policy4"], ["policy0", "policy4"]]
    clocked = [one.model_copy(update={"clocks": clocks[rng.integers(4)]}) for one in profile.processors]
    profile = profile.model_copy(update={"processors": clocked})
    options = [(one, each) for one in clocked for each in one.levels]
    able = [[pair for pair in options if pair[1].seconds[unit] is not None] for unit in range(size[0])]
    costs = [cost_of(profile, placement) for placement in filter(is_possible, itertools.product(*able))]
    costs = [cost for cost in costs if cost.fits]
    middling = float(np.median([cost.seconds for cost in costs] or [0])) * 1.0001
    for objective, seconds in itertools.product(("energy", "edp", "throughput"), (None, middling)):
        if costs:
            request = Request(objective=objective, deadline_ms=seconds and seconds * 1e3, any_frequency=True)
            plan = Planner(profile, request).best()
            placement = placement_of(profile, plan)
            best = min(cost.of(objective) for cost in costs if cost.seconds <= (seconds or np.inf))
            assert is_possible(placement) and plan.bound == 1
            assert cost_of(profile, placement).of(objective) == pytest.approx(best, rel=1e-8)


APART = [Pin(pattern="stem", target="cpu@0"), Pin(pattern="head", target="cpu@1")]


def test_a_version_3_profile_keeps_one_policy_at_one_frequency():
    profile = Profile.read(Path(__file__).parent / "version_3/profile.json")
    request = Request(objective="energy", deadline_ms=15, pins=APART, any_frequency=True)
    assert [part.mhz for part in make_plan(profile, request).slices] == [1200, 1200]
    own_clocks = [one.model_copy(update={"clocks": []}) for one in profile.processors]
    plan = make_plan(profile.model_copy(update={"processors": own_clocks}), request)
    assert [part.mhz for part in plan.slices] == [1200, 600]


def test_processors_of_one_clock_with_no_frequency_in_common_are_named():
    first = processor("cpu@0", level([1, None], mhz=600), clocks=["policy0"])
    second = processor("cpu@1", level([None, 1], mhz=900), clocks=["policy0"])
    with pytest.raises(ImpossibleRequest, match="cpu@0 and cpu@1 share a clock"):
        make_plan(chain_profile(first, second), Request(any_frequency=True))
