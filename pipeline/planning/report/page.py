"""Renders the report. The page has no script and loads nothing."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import jinja2

from slicewright.pipeline.planning import figures
from slicewright.pipeline.planning.alternatives import comparison_plans, time_energy_front
from slicewright.pipeline.planning.plan import Plan, Request
from slicewright.pipeline.planning.planner import OBJECTIVE_NOUNS, Planner, objective_value
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.report import charts
from slicewright.pipeline.planning.request import ImpossibleRequest

# Told apart with the common kinds of colour blindness, on light and on dark.
_COLOURS = ("#2f7ed8", "#e8871a", "#1fa187", "#c45ca8", "#8a6fdf", "#d1495b", "#8d9a2b", "#4fb3d9")


def render_report(profile: Profile, plan: Plan) -> str:
    model = profile.model
    placed = [part.processor for part in plan.slices for _ in range(part.start, part.end)]
    times = unit_times(profile, plan)
    compared = (
        {"this plan": plan, **comparison_plans(profile, plan)} if plan.seconds is not None and placed else {}
    )
    values = {label: objective_value(other) for label, other in compared.items()}
    return _template().render(
        profile=profile,
        model=model,
        plan=plan,
        placed=placed,
        times=times,
        colours={p.name: _COLOURS[index % len(_COLOURS)] for index, p in enumerate(profile.processors)},
        rows=charts.unit_rows(model, placed, times) if placed else [],
        ticks=charts.unit_ticks(len(placed)) if placed else [],
        crossing=charts.bytes_at_cuts(model),
        compared=compared,
        values=values,
        largest=max(values.values(), default=0.0) or 1.0,
        noun=OBJECTIVE_NOUNS[plan.request.objective],
        scatter=_scatter(profile, plan, compared) if compared else None,
        total=lambda names: figures.size(sum(model.tensor_bytes[name] for name in names)),
        left=charts.LEFT,
        width=charts.WIDTH,
    )


def unit_times(profile: Profile, plan: Plan) -> dict[str, list[float | None]]:
    """At the planned frequency where the plan runs the unit, and at the current one elsewhere."""
    times = {p.name: list(p.levels[p.current].seconds) for p in profile.processors if p.levels}
    for part in plan.slices:
        processor = profile.processor(part.processor)
        for level in processor.levels if processor else ():
            if level.mhz == part.mhz:
                times[part.processor][part.start : part.end] = level.seconds[part.start : part.end]
    return times


def _scatter(profile: Profile, plan: Plan, compared: dict[str, Plan]) -> charts.Scatter | None:
    if any(one.joules is None for one in compared.values()):
        return None
    with suppress(ImpossibleRequest):
        request = Request(objective="energy", pins=plan.request.pins, any_frequency=True)
        if front := time_energy_front(Planner(profile, request)):
            return charts.scatter(front, compared, plan.request.deadline_ms)
    return None


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (
        figures.duration,
        figures.energy,
        figures.size,
        figures.frequency,
        figures.three_digits,
        figures.describe_request,
        figures.describe_bound,
    ):
        environment.filters[function.__name__] = function
    return environment.get_template("page.html.j2")
