import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.profiles import cost_of, every_cost, placement_of, random_profile

from slicewright.pipeline.planning.alternatives import time_energy_front
from slicewright.pipeline.planning.goal import Effort
from slicewright.pipeline.planning.plan import Pin, Request
from slicewright.pipeline.planning.planner import Planner, make_plan
from slicewright.pipeline.planning.request import ImpossibleRequest

OBJECTIVES = ["latency", "energy", "edp", "throughput"]
# Units, and the levels of each processor: about a thousand placements at most.
SIZES = [(1, [2, 1]), (3, [2, 3, 2, 1]), (4, [2, 2, 1]), (5, [2, 2]), (6, [1, 1, 1]), (9, [1, 1]), (6, [3])]
seeds, sizes = st.integers(0, 2**32), st.sampled_from(SIZES)


def deadline_among(rng, costs):
    """In milliseconds: anywhere from impossible to loose."""
    times = [cost.seconds for cost in costs if cost.fits] or [1.0]
    return 1e3 * rng.uniform(0.95 * min(times), np.median(times))


def admitted(costs, deadline):
    return [cost for cost in costs if cost.fits and (deadline is None or cost.seconds * 1e3 <= deadline)]


@settings(max_examples=120)
@given(seeds, sizes, st.booleans(), st.booleans())
def test_every_objective_equals_brute_force(seed, size, any_frequency, pin):
    rng = np.random.default_rng(seed)
    profile = random_profile(rng, *size)
    pinned = {int(rng.integers(size[0])): "p0"} if pin else {}
    pins = [Pin(pattern=f"layer{unit}", target=target) for unit, target in pinned.items()]
    costs = every_cost(profile, any_frequency, pinned)
    for deadline in (None, deadline_among(rng, costs)):
        possible = admitted(costs, deadline)
        for objective in OBJECTIVES:
            request = Request(
                objective=objective, deadline_ms=deadline, pins=pins, any_frequency=any_frequency
            )
            if not possible:
                with pytest.raises(ImpossibleRequest, match=r"^No plan (meets|fits)"):
                    Planner(profile, request).best()
                continue
            plan = Planner(profile, request).best()
            cost = cost_of(profile, placement_of(profile, plan))
            assert admitted([cost], deadline)
            assert cost.of(objective) == pytest.approx(min(one.of(objective) for one in possible), rel=1e-8)
            predicted = (plan.seconds, plan.joules, plan.period_seconds)
            assert predicted == pytest.approx((cost.seconds, cost.joules, cost.period), rel=1e-9)
            assert plan.bound == 1


def test_the_stated_bound_holds_when_the_search_is_cut_short():
    inexact = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        profile = random_profile(rng, *SIZES[2 + seed % 5])
        costs = every_cost(profile, any_frequency=True)
        deadline = deadline_among(rng, costs) if seed % 2 else None
        for objective in OBJECTIVES:
            request = Request(objective=objective, deadline_ms=deadline, any_frequency=True)
            try:
                plan = Planner(profile, request, Effort(1e-3, widths=(2,), rounds=3)).best()
            except ImpossibleRequest as error:
                assert not admitted(costs, deadline) or str(error).startswith("No plan was found")
                continue
            cost = cost_of(profile, placement_of(profile, plan))
            best = min(one.of(objective) for one in admitted(costs, deadline))
            assert admitted([cost], deadline)
            assert cost.of(objective) <= best * plan.bound * (1 + 1e-8)
            inexact += cost.of(objective) > best * (1 + 1e-6)
    assert inexact >= 5  # or this test shows nothing


@settings(max_examples=40)
@given(seeds, sizes)
def test_the_nearest_request_is_possible(seed, size):
    profile = random_profile(np.random.default_rng(seed), *size)
    tight = [one.model_copy(update={"memory_limit": 1 << 19}) for one in profile.processors]
    profile = profile.model_copy(update={"processors": tight})
    try:
        make_plan(profile, Request())
    except ImpossibleRequest as error:
        limits = {name: float(mib) for mib, name in re.findall(r"memory_mib = (\S+) for (\w+)", str(error))}
        raised = [
            one.model_copy(update={"memory_limit": int(limits.get(one.name, 0.5) * 2**20)}) for one in tight
        ]
        profile = profile.model_copy(update={"processors": raised})

    with pytest.raises(ImpossibleRequest) as refusal:
        make_plan(profile, Request(objective="energy", deadline_ms=1e-3))
    nearest = float(re.search(r"--deadline-ms ([0-9.]*[0-9])", str(refusal.value))[1])
    fastest = min(cost.seconds for cost in every_cost(profile, any_frequency=False) if cost.fits)
    assert fastest * 1e3 <= nearest <= fastest * 1e3 * 1.001
    assert make_plan(profile, Request(objective="energy", deadline_ms=nearest)).seconds * 1e3 <= nearest


@settings(max_examples=15)
@given(seeds)
def test_nothing_beats_a_point_of_the_front(seed):
    profile = random_profile(np.random.default_rng(seed), 4, [3, 2])
    free = [one.model_copy(update={"memory_limit": None}) for one in profile.processors]
    profile = profile.model_copy(update={"processors": free})
    costs = every_cost(profile, any_frequency=True)
    front = time_energy_front(Planner(profile, Request(objective="energy", any_frequency=True)))
    assert front[0].seconds == pytest.approx(min(cost.seconds for cost in costs))
    assert front[-1].joules == pytest.approx(min(cost.joules for cost in costs))
    for plan in front:
        assert not any(c.seconds < plan.seconds - 1e-12 and c.joules < plan.joules - 1e-12 for c in costs)
