"""Plans to hold the best one against: each processor alone, greedy placement, and the time-energy front."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from slicewright.pipeline.planning.costs import ENERGY, TIME
from slicewright.pipeline.planning.goal import ROUNDING
from slicewright.pipeline.planning.plan import Plan, Request
from slicewright.pipeline.planning.planner import Planner
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.search import minimise


def comparison_plans(profile: Profile, plan: Plan) -> dict[str, Plan]:
    """By label, the plans that a user might have made by hand in place of `plan`. They ignore its pins."""
    request = plan.request.model_copy(update={"pins": []})
    planner = Planner(profile, request)
    plans = single_processor_plans(planner)
    if request.deadline_ms is not None:  # those that cannot meet it are shown at their fastest
        fastest = single_processor_plans(Planner(profile, Request(any_frequency=request.any_frequency)))
        plans = {
            label: late.model_copy(update={"request": request}) for label, late in fastest.items()
        } | plans
    plans["greedy by unit"] = greedy_plan(planner)
    deadline = (request.deadline_ms or np.inf) / 1e3 * (1 + ROUNDING)
    return {label + " (late)" * ((one.seconds or 0.0) > deadline): one for label, one in plans.items()}


def single_processor_plans(planner: Planner) -> dict[str, Plan]:
    """By label. What a processor cannot run goes to others. One that cannot meet the request is left out."""
    plans = {}
    for processor in planner.profile.processors:
        own = planner.costs.on(processor.name)
        able = (planner.costs.allowed & own).any(axis=1)
        if able.any():
            placement = planner.solve(planner.costs.only(own | ~able[:, None])).placement
            if placement is not None:
                label = f"{processor.name} alone" if able.all() else f"{processor.name} where it can"
                plans[label] = planner.describe(placement)
    return plans


def greedy_plan(planner: Planner) -> Plan:
    """Each unit where it costs least by itself, with no regard to transfers or limits."""
    costs = planner.unlimited
    joules = costs.run * costs.per_second[..., ENERGY]
    own_cost = {"energy": joules, "edp": joules * costs.run}.get(planner.request.objective, costs.run)
    return planner.describe(np.where(costs.allowed, own_cost, np.inf).argmin(axis=1))


def plan_with_fewer_slices(planner: Planner, penalty_seconds: float) -> Plan | None:
    """The best plan if each change of processor cost `penalty_seconds` more: less exposed to noise."""
    found = planner.solve(planner.costs.with_slice_penalty(penalty_seconds))
    return None if found.placement is None else planner.describe(found.placement)


def time_energy_front(planner: Planner, most_points: int = 12) -> list[Plan]:
    """Plans on the convex hull of time and energy, fastest first, the widest gaps filled first."""
    costs, limits = planner.costs, planner.limits()
    effort = replace(planner.effort, tolerance=0.01, widths=planner.effort.widths[:1])
    points: dict[tuple[float, float], np.ndarray] = {}

    def add(per_second: float, per_joule: float) -> None:
        weights = per_second * costs.part(TIME) + per_joule * costs.part(ENERGY)
        search = partial(minimise, goal=replace(limits, terms=weights[None]), effort=effort)
        placement = planner.within_shared_clocks(costs, search).placement
        if placement is not None:
            total = costs.total(placement)
            points[total[TIME], total[ENERGY]] = placement

    def undominated() -> list[tuple[float, float]]:
        ordered = sorted(points)
        return [point for i, point in enumerate(ordered) if all(point[1] < other[1] for other in ordered[:i])]

    add(1.0, 0.0)
    add(0.0, 1.0)
    tried = set()
    for _ in range(most_points - 2):
        gaps = [gap for gap in pairwise(undominated()) if gap not in tried]
        if not gaps:
            break
        fast, slow = gap = max(gaps, key=lambda gap: (gap[1][0] - gap[0][0]) * (gap[0][1] - gap[1][1]))
        tried.add(gap)
        add(fast[1] - slow[1], slow[0] - fast[0])
    return [planner.describe(points[point]) for point in undominated()]
