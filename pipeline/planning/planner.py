"""From a profile and a request to a plan."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from slicewright.pipeline.planning.costs import ENERGY, TIME, Costs, list_options
from slicewright.pipeline.planning.goal import ROUNDING, Effort, Goal, Solution
from slicewright.pipeline.planning.plan import Plan, Request, Slice
from slicewright.pipeline.planning.profile import Profile, Source
from slicewright.pipeline.planning.refusals import (
    check_placeable,
    clock_refusal,
    deadline_refusal,
    memory_refusal,
)
from slicewright.pipeline.planning.request import ImpossibleRequest, needs_power, pinned_units
from slicewright.pipeline.planning.search import minimise, minimise_product
from slicewright.pipeline.planning.shared_clocks import clashing_options, solve_with_shared_clocks
from slicewright.pipeline.planning.unpriced import priced_where_possible, unpriced_notes, with_assumed_power

OBJECTIVE_NOUNS = {
    "latency": "time",
    "energy": "energy",
    "edp": "energy-delay product",
    "throughput": "time between results",
}


def make_plan(profile: Profile, request: Request) -> Plan:
    """The best plan, with notes on what was left out. Raises `ImpossibleRequest`."""
    if not profile.model.units:
        return Plan(request=request, slices=[], seconds=profile.call_seconds, bound=1.0)
    plan = Planner(profile, request).best()
    return plan.model_copy(update={"notes": plan_notes(profile, plan)})


def plan_notes(profile: Profile, plan: Plan) -> list[str]:
    notes = [
        f"{processor.name} is left out of the plan: it was built but not measured"
        f"{f', since {processor.note}' if processor.note else ''}. "
        "`slicewright profile` on a machine that has it brings it in."
        for processor in profile.processors
        if not processor.levels
    ]
    notes += [
        f"The profile is rough: on {processor.name} even a unit's two quickest runs differed by "
        f"{processor.time_spread:.0%}. Run `slicewright profile` when the machine is quiet."
        for processor in profile.processors
        if processor.is_rough()
    ]
    if needs_power(plan.request):
        notes += unpriced_notes(profile, plan)
    if not plan.request.any_frequency and any(len(processor.levels) > 1 for processor in profile.processors):
        with suppress(ImpossibleRequest):
            free = Planner(profile, plan.request.model_copy(update={"any_frequency": True})).best()
            # `plan` may have won a race against the profile's best, which is no saving due to clocks.
            fixed = plan if plan.bound is not None else Planner(profile, plan.request).best()
            saving = 1 - objective_value(free) / (objective_value(fixed) or 1.0)
            if 0.005 <= saving < 1:
                clocks = dict.fromkeys(f"{s.processor} at {s.mhz:g} MHz" for s in free.slices if s.mhz)
                notes.append(
                    f"Other frequencies would save an estimated {saving:.0%} of the "
                    f"{OBJECTIVE_NOUNS[plan.request.objective]}: {', '.join(clocks)}. "
                    "See `slicewright plan --any-frequency`."
                )
    return notes


def objective_value(plan: Plan) -> float:
    seconds, joules = plan.seconds or 0.0, plan.joules or 0.0
    values = {
        "latency": seconds,
        "energy": joules,
        "edp": seconds * joules,
        "throughput": plan.period_seconds,
    }
    return values[plan.request.objective] or 0.0


class Planner:
    """One request on a profile with at least one unit."""

    def __init__(self, profile: Profile, request: Request, effort: Effort | None = None) -> None:
        self.profile, self.request = profile, request
        options = list_options(profile, request.any_frequency)
        names = [processor.name for processor in profile.processors]
        pinned = pinned_units(profile.model, request.pins, names)
        check_placeable(profile, options, pinned)
        self.effort = effort or Effort.for_size(len(profile.model.units), len(options))
        self.unlimited = Costs(profile, with_assumed_power(options) if needs_power(request) else options)
        masks = {name: self.unlimited.on(name) for name in names}
        for unit, name in pinned.items():
            self.unlimited.allowed[unit] &= masks[name]
        self.costs = self.unlimited
        for processor in self.costs.limited.values():
            if processor.working_bytes > (processor.memory_limit or 0):
                self.costs = self.costs.only(~masks[processor.name])
        if needs_power(request):
            self._keep_to(priced_where_possible(options, self.costs.allowed))

    def best(self) -> Plan:
        found = self.solve(self.costs)
        if found.placement is not None:
            return self.describe(found.placement, found.bound)
        if self.request.deadline_ms is not None:
            fastest = self._solve(self.costs, Request())
            if fastest.placement is not None:
                plan = self.describe(fastest.placement)
                if (plan.seconds or 0.0) * 1e3 <= self.request.deadline_ms:
                    value = objective_value(plan)  # the search missed the few placements that are in time
                    return plan.model_copy(update={"bound": Solution(None, value, found.lower_bound).bound})
                raise deadline_refusal(
                    self.request, plan, self._fastest_at_any_frequency(), found.lower_bound
                )
        if self.request.any_frequency and (
            clash := clashing_options(self.costs, self._search(self.costs, Request()))
        ):
            raise clock_refusal(*clash)
        raise memory_refusal(self.costs, self.unlimited, self.effort, found.lower_bound)

    def solve(self, costs: Costs) -> Solution:
        return self._solve(costs, self.request)

    def within_shared_clocks(self, costs: Costs, search: Callable[[Costs], Solution]) -> Solution:
        if not self.request.any_frequency:  # the frequencies are then readings, which may differ a little
            return search(costs)
        return solve_with_shared_clocks(costs, search, self.effort.tolerance)

    def limits(self, deadline_ms: float | None = None) -> Goal:
        """The goal of least time, within the deadline and those memory limits that a plan could exceed."""
        costs = self.costs
        most_held = costs.start + (costs.held * costs.allowed[..., None]).max(axis=1).sum(axis=0)
        ceilings = {
            part: float(max(processor.memory_limit or 0, processor.working_bytes))
            for part, processor in costs.limited.items()
        }
        ceilings = {part: ceiling for part, ceiling in ceilings.items() if most_held[part] > ceiling}
        rows = [(costs.part(part), ceiling) for part, ceiling in ceilings.items()]
        if len(rows) > 1:  # their sum is implied, but it rules out placements earlier
            rows.append((np.sum([row for row, _ in rows], axis=0), sum(ceilings.values())))
        if deadline_ms is not None:
            rows.append((costs.part(TIME), deadline_ms / 1e3 * (1 + ROUNDING)))
        limits = np.reshape([row for row, _ in rows], (len(rows), len(costs.start)))
        return Goal(costs.part(TIME)[None], limits, np.array([ceiling for _, ceiling in rows]))

    def describe(self, placement: np.ndarray, bound: float | None = None) -> Plan:
        costs = self.costs
        chosen = np.arange(costs.count), placement
        seconds, total = costs.seconds(placement), costs.total(placement)
        joules, transfers = seconds * costs.per_second[..., ENERGY][chosen], seconds - costs.run[chosen]
        levels = [costs.options[option].level for option in set(placement.tolist())]
        powered = all(level.watts is not None for level in levels)
        slices, start = [], 0
        for option, units in groupby(placement.tolist()):
            end = start + len(list(units))
            slices.append(
                Slice(
                    processor=costs.options[option].processor.name,
                    start=start,
                    end=end,
                    mhz=costs.options[option].level.mhz,
                    seconds=seconds[start:end].sum(),
                    transfer_seconds=transfers[start:end].sum(),
                    joules=joules[start:end].sum() if powered else None,
                )
            )
            start = end
        sources: list[Source] = [level.power_source for level in levels]
        sources += [self.profile.idle_source] if self.profile.idle_watts else []
        return Plan(
            request=self.request,
            slices=slices,
            seconds=total[TIME],
            period_seconds=total[costs.loads].max(),
            joules=total[ENERGY] if powered else None,
            power_source=max(sources, key=["measured", "declared", "estimated"].index) if powered else None,
            bound=bound,
        )

    def _keep_to(self, allowed: np.ndarray) -> None:
        """Unless the deadline or the memory limits then leave no plan."""
        narrowed = self.costs.only(allowed)
        if (dropped := self.costs.allowed & ~allowed).any() and self.solve(narrowed).placement is not None:
            self.costs, self.unlimited = narrowed, self.unlimited.only(~dropped)

    def _solve(self, costs: Costs, request: Request) -> Solution:
        return self.within_shared_clocks(costs, partial(self._search, request=request))

    def _search(self, costs: Costs, request: Request) -> Solution:
        if not costs.allowed.any(axis=1).all():
            return Solution(None, np.inf, np.inf)
        goal = self.limits(request.deadline_ms)
        if request.objective == "edp":
            return minimise_product(costs, goal, self.effort)
        parts = {"latency": [TIME], "energy": [ENERGY], "throughput": list(costs.loads)}[request.objective]
        terms = np.array([costs.part(part) for part in parts])
        return minimise(costs, replace(goal, terms=terms), self.effort)

    def _fastest_at_any_frequency(self) -> Plan:
        return Planner(self.profile, Request(pins=self.request.pins, any_frequency=True), self.effort).best()
