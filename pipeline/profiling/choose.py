"""Chooses the plan of a bundle. Unit times do not quite add up, so the likely plans are run end to end."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

from slicewright.pipeline.planning.alternatives import plan_with_fewer_slices, single_processor_plans
from slicewright.pipeline.planning.plan import Plan, Request, Slice, Timing
from slicewright.pipeline.planning.planner import Planner, make_plan, objective_value, plan_notes
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.refusals import pin_refusal
from slicewright.pipeline.planning.request import ImpossibleRequest, pinned_units
from slicewright.pipeline.planning.size_plans import with_size_plans
from slicewright.pipeline.profiling.race import RaceResult, race
from slicewright.pipeline.profiling.summary import supported_units
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.processor import Processor

_MARGIN = 0.03  # by which a plan of more slices must win, since less may be noise
_DRIFT = 1.25  # between a one-slice plan's time in the profile and in the race, which do the same work
_NOISY_BELOW_SECONDS = 1e-3  # a shorter run varies that much on a quiet machine too
_SLICE_PENALTY = 0.01  # of the plan's time, added to each slice to find a plan with fewer


def choose_plan(
    variant: LoadedVariant,
    processors: Sequence[Processor],
    profile: Profile,
    request: Request,
    inputs: Mapping[str, Any] | None,
    progress: Callable[[str], None],
    set_clocks: bool = False,
    watch_seconds: float = 0.0,
) -> Plan:
    if not variant.units:
        return make_plan(profile, request)
    pinned = pinned_units(profile.model, request.pins, [processor.name for processor in processors])
    measured = {processor.name for processor in profile.processors if processor.levels}
    if not measured or not measured.issuperset(pinned.values()):
        return _unmeasured_plan(variant, processors, profile, request, pinned)
    if inputs is None or (request.any_frequency and not set_clocks):
        return with_size_plans(profile, make_plan(profile, request))

    planner = Planner(profile, request)
    candidates = _candidates(planner)
    if len(candidates) > 1:
        progress(f"Timing {len(candidates)} plans end to end")
    run = partial(
        race, variant, processors, inputs=inputs, set_clocks=set_clocks, watch_seconds=watch_seconds
    )
    results = run(candidates)
    if len(candidates) > 1 and not watch_seconds and _drifted(candidates, results):
        second = run(candidates)  # the machine may have been slow during the first race
        results = {label: RaceResult(*map(min, results[label], second[label])) for label in candidates}
    if all(_late(request, result) for result in results.values()):
        candidates |= _with_slack(planner, candidates, results)
        results = run(candidates)
    return with_size_plans(profile, _winner(profile, candidates, results))


def _candidates(planner: Planner) -> dict[str, Plan]:
    """The plans worth timing, by label. Plans with the same placement appear once."""
    best = planner.best()
    plans = single_processor_plans(planner) if len(planner.costs.options) > 1 else {}
    plans = {label: best if _placed(plan) == _placed(best) else plan for label, plan in plans.items()}
    plans["best by the profile"] = best
    if len(best.slices) > 2 and (
        simpler := plan_with_fewer_slices(planner, _SLICE_PENALTY * (best.seconds or 0.0))
    ):
        plans["fewer slices"] = simpler
    distinct: dict[tuple[Any, ...], str] = {}
    for label, plan in plans.items():
        distinct.setdefault(_placed(plan), label)
    return {label: plans[label] for label in distinct.values()}


def _with_slack(
    planner: Planner, plans: Mapping[str, Plan], results: Mapping[str, RaceResult]
) -> dict[str, Plan]:
    """Every candidate missed the deadline when it ran: plan for a deadline that is earlier by as much."""
    request = planner.request
    optimism = min((plan.seconds or 0.0) / results[label].seconds for label, plan in plans.items())
    earlier = request.model_copy(
        update={"deadline_ms": (request.deadline_ms or 0.0) * optimism * (1 - _MARGIN)}
    )
    for attempt in (earlier, request.model_copy(update={"deadline_ms": None, "objective": "latency"})):
        with suppress(ImpossibleRequest):
            plan = Planner(planner.profile, attempt).best()
            return {"with more slack": plan.model_copy(update={"request": request, "bound": None})}
    return {}


def _winner(profile: Profile, plans: Mapping[str, Plan], results: Mapping[str, RaceResult]) -> Plan:
    request = next(iter(plans.values())).request

    def score(label: str) -> float:
        """The objective, scaled by how the run compared with its prediction."""
        plan, result = plans[label], results[label]
        if request.objective == "throughput":
            return result.period_seconds
        return objective_value(plan) * (result.seconds / (plan.seconds or 1.0)) ** (
            1 + (request.objective == "edp")
        )

    in_time = [label for label in plans if not _late(request, results[label])]
    if in_time:
        near = [label for label in in_time if score(label) <= min(map(score, in_time)) * (1 + _MARGIN)]
        chosen = min(near, key=lambda label: (len(plans[label].slices), score(label)))
    else:
        chosen = min(plans, key=lambda label: results[label].seconds)

    plan, result = plans[chosen], results[chosen]
    notes = plan_notes(profile, plan)
    if objective_value(plan) > min(map(objective_value, plans.values())) * (1 + _MARGIN):
        notes.append(f"The profile favours another plan, but '{chosen}' did better end to end and was kept.")
    if _drifted(plans, results) and not any(processor.is_rough() for processor in profile.processors):
        notes.append(
            "The machine's speed changed while it was measured, so the profile is rough. "
            "Run `slicewright profile` when it is quiet, or with more --seconds."
        )
    if not in_time:
        notes.append(
            f"The deadline of {request.deadline_ms:g} ms was missed: the fastest plan measured "
            f"{result.seconds * 1e3:.4g} ms."
        )
    pipelined = request.objective == "throughput"
    timings = [
        Timing(
            label=label,
            predicted_seconds=(other.period_seconds if pipelined else other.seconds) or 0.0,
            measured_seconds=results[label].period_seconds if pipelined else results[label].seconds,
        )
        for label, other in plans.items()
    ]
    measured = {
        "measured_seconds": result.seconds,
        "measured_period_seconds": result.period_seconds if pipelined else None,
    }
    return plan.model_copy(update={**measured, "timings": timings, "notes": notes})


def _unmeasured_plan(
    variant: LoadedVariant,
    processors: Sequence[Processor],
    profile: Profile,
    request: Request,
    pinned: Mapping[int, str],
) -> Plan:
    """Each unit where it is pinned, or else on the first target that can run it, present ones first."""
    able = supported_units(variant, processors)
    preferred = [p.name for p in sorted(processors, key=lambda processor: not processor.present)]
    placement = []
    for index, unit in enumerate(variant.units):
        choices = [name for name in preferred if able[name][index]]
        if not choices:
            raise ImpossibleRequest(f"No target can run {unit.name!r}. Add cpu or ort to --targets.")
        if pinned.get(index, choices[0]) not in choices:
            raise pin_refusal(unit.name, pinned[index], choices)
        placement.append(pinned.get(index, choices[0]))
    slices: list[Slice] = []
    for name, units in groupby(placement):
        start = slices[-1].end if slices else 0
        slices.append(Slice(processor=name, start=start, end=start + len(list(units))))
    notes = [
        f"{p.name} was built but not measured, since {p.note}." for p in profile.processors if not p.levels
    ]
    notes.append(
        "With no times, each unit goes to the first target that can run it, and deadlines and memory limits "
        "are not checked. `slicewright profile` on the machine that it is for makes a real plan."
    )
    return Plan(request=request, slices=slices, notes=notes)


def _drifted(plans: Mapping[str, Plan], results: Mapping[str, RaceResult]) -> bool:
    whole = [
        (plan.seconds or 0.0, results[label].seconds)
        for label, plan in plans.items()
        if len(plan.slices) == 1
    ]
    return any(max(pair) > max(_DRIFT * min(pair), _NOISY_BELOW_SECONDS) for pair in whole)


def _late(request: Request, result: RaceResult) -> bool:
    return request.deadline_ms is not None and result.seconds * 1e3 > request.deadline_ms


def _placed(plan: Plan) -> tuple[Any, ...]:
    return tuple((part.processor, part.end, part.mhz) for part in plan.slices)
