"""Plans that follow the request: a small one may stay on the CPU where a large one goes to a GPU."""

import math
from contextlib import suppress
from itertools import pairwise

import numpy as np

from slicewright.pipeline.planning.plan import Plan, SizePlan
from slicewright.pipeline.planning.planner import Planner, objective_value
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.request import ImpossibleRequest
from slicewright.pipeline.planning.size_profiles import profile_at

_MARGIN = 0.05  # by which another placement must win, since it is not run end to end


def with_size_plans(profile: Profile, plan: Plan) -> Plan:
    """`plan`, with other slices for the sizes at which the profile favours them.

    A request takes the slices of the measured size that is nearest in work, by ratio.
    """
    if len(profile.by_size) < 2 or plan.seconds is None or not plan.slices:
        return plan
    points = sorted(profile.by_size, key=lambda point: point.work)
    borders = [0, *(math.isqrt(a.work * b.work) for a, b in pairwise(points)), None]
    plans = [
        SizePlan(sizes=point.sizes, least_work=low or 0, most_work=high, slices=better.slices)
        for point, (low, high) in zip(points, pairwise(borders), strict=True)
        if not point.typical
        and (better := _better(profile_at(profile, point.unit_work, point.tensor_bytes), plan))
    ]
    return plan.model_copy(update={"by_size": plans})


def _better(profile: Profile, plan: Plan) -> Plan | None:
    """Where a larger request cannot meet the deadline, it is planned for the least time."""
    hurried = plan.request.model_copy(update={"deadline_ms": None, "objective": "latency"})
    for request in (plan.request, hurried):
        with suppress(ImpossibleRequest):
            planner = Planner(profile, request)
            best, usual = planner.best(), _as_planned(planner, plan)
            late = request.deadline_ms is not None and (usual.seconds or 0.0) * 1e3 > request.deadline_ms
            return best if late or objective_value(best) < (1 - _MARGIN) * objective_value(usual) else None
    return None


def _as_planned(planner: Planner, plan: Plan) -> Plan:
    options = {(x.processor.name, x.level.mhz): number for number, x in enumerate(planner.costs.options)}
    chosen = [options[part.processor, part.mhz] for part in plan.slices for _ in range(part.start, part.end)]
    return planner.describe(np.array(chosen))
