"""A plan as `plan` and `profile` print it."""

from collections.abc import Iterator

from rich import box
from rich.table import Table

from slicewright.pipeline.cli.console import output
from slicewright.pipeline.planning.alternatives import comparison_plans
from slicewright.pipeline.planning.figures import (
    describe_bound,
    describe_request,
    duration,
    energy,
    frequency,
    three_digits,
)
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile


def print_plan(profile: Profile, plan: Plan) -> None:
    console = output()
    console.print(f"{profile.model.name}: {describe_request(plan.request)}", style="bold", soft_wrap=True)
    console.print(_slices(profile, plan))
    for other in plan.by_size:
        sizes = ", ".join(f"{name}={size}" for name, size in other.sizes.items())
        console.print(f"Requests of about the work of {sizes} take these slices:", soft_wrap=True)
        console.print(_slices(profile, Plan(request=plan.request, slices=other.slices)))
    if plan.seconds is not None and plan.slices:
        console.print(_comparison({"this plan": plan, **comparison_plans(profile, plan)}))
    console.print("\n".join(_results(plan)), soft_wrap=True)


def _table(words: list[str], figures: list[str], rows: list[list[str]]) -> Table:
    """A column of figures that are all unknown is left out."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    headers = [*words, *figures]
    shown = [i for i in range(len(headers)) if i < len(words) or any(row[i] != "-" for row in rows)]
    for index in shown:
        is_word = index < len(words)
        table.add_column(
            headers[index], justify="left" if is_word else "right", overflow="fold", no_wrap=not is_word
        )
    for row in rows:
        table.add_row(*(row[index] for index in shown))
    return table


def _slices(profile: Profile, plan: Plan) -> Table:
    units = profile.model.units
    rows = [
        [
            f"{part.start}-{part.end - 1}",
            part.processor,
            units[part.start].name,
            units[part.end - 1].name,
            frequency(part.mhz),
            duration(part.transfer_seconds),
            duration(part.seconds),
            energy(part.joules),
        ]
        for part in plan.slices
    ]
    return _table(["units", "processor", "from", "to"], ["frequency", "transfers", "time", "energy"], rows)


def _comparison(plans: dict[str, Plan]) -> Table:
    rows = [
        [
            label,
            str(len(plan.slices)),
            duration(plan.seconds),
            duration(plan.period_seconds),
            energy(plan.joules),
        ]
        for label, plan in plans.items()
    ]
    return _table(["predicted for"], ["slices", "latency", "between results", "energy"], rows)


def _results(plan: Plan) -> Iterator[str]:
    if plan.seconds is not None:
        measured = "" if plan.measured_seconds is None else f", measured {duration(plan.measured_seconds)}"
        yield f"Time: predicted {duration(plan.seconds)}{measured}"
    if plan.request.objective == "throughput" and plan.period_seconds:
        period = plan.measured_period_seconds
        measured = f", measured {three_digits(1 / period)}" if period else ""
        yield f"Results a second, pipelined: predicted {three_digits(1 / plan.period_seconds)}{measured}"
    if plan.joules is not None:
        yield f"Energy: predicted {energy(plan.joules)}, from {plan.power_source} power"
    if bound := describe_bound(plan):
        yield f"This plan is {bound}."
    if plan.request.any_frequency and any(part.mhz for part in plan.slices):
        yield "Its frequencies hold only with `slicewright run --set-clocks`."
    yield from plan.notes
