"""`slicewright plan`."""

from pathlib import Path
from typing import Annotated

import typer

from slicewright.pipeline.cli.plan_options import DeadlineOption, ObjectiveOption, PinOption
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import write_file


def command(
    source: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A bundle, or a profile.json alone.")],
    objective: ObjectiveOption = None,
    deadline_ms: DeadlineOption = None,
    pin: PinOption = None,
    any_frequency: Annotated[
        bool, typer.Option("--any-frequency", help="Plan for a run that may set clocks (run --set-clocks).")
    ] = False,
    shapes: Annotated[
        int,
        typer.Option("--shape-set", metavar="N", min=1, help="Which of several --input-shape sets to show."),
    ] = 1,
    save: Annotated[bool, typer.Option("--save", help="Make this the plan that the bundle runs.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report, one page.")] = None,
) -> None:
    """Show a bundle's plan, or plan for something else from its profile. Nothing is run or measured."""
    from slicewright.pipeline.cli.console import progress
    from slicewright.pipeline.cli.plan_table import print_plan
    from slicewright.pipeline.planning.planner import make_plan
    from slicewright.pipeline.planning.profile import Profile
    from slicewright.pipeline.planning.report.page import render_report
    from slicewright.pipeline.planning.request import make_request
    from slicewright.pipeline.planning.size_plans import with_size_plans
    from slicewright.pipeline.profiling.save import update_bundle
    from slicewright.pipeline.runtime.loaded import LoadedBundle

    request = make_request(objective, deadline_ms, pin or (), any_frequency)
    asked = objective is not None or deadline_ms is not None or bool(pin) or any_frequency
    if html is not None and html.is_file() and html.suffix.lower() not in (".html", ".htm"):
        raise SlicewrightError(
            f"{html} exists and is not an .html file, so it is left alone. Choose another."
        )
    bundle = None if source.is_file() else LoadedBundle(source)
    if bundle is None:
        if save:
            raise SlicewrightError(f"--save needs a bundle, and {source} is a file. Use --json for the plan.")
        profile = Profile.read(source)
        results = [(profile, with_size_plans(profile, make_plan(profile, request)))]
    else:
        results = [
            (v.profile, with_size_plans(v.profile, make_plan(v.profile, request)) if asked else v.plan)
            for v in bundle.variants
        ]
    if shapes > len(results):
        raise SlicewrightError(f"--shape-set {shapes} is past the last of {source}, which is {len(results)}.")

    profile, plan = results[shapes - 1]
    if html is not None:
        html.parent.mkdir(parents=True, exist_ok=True)
        write_file(html, render_report(profile, plan))
        progress(f"Wrote {html}")
    if bundle is not None and asked and save:
        update_bundle(bundle, results)
    if as_json:
        print(plan.to_json(), end="")
        return
    print_plan(profile, plan)
    if len(results) > 1:
        progress(f"This is shape set {shapes} of {len(results)}; --shape-set shows another.")
    if bundle is not None and asked:
        progress(f"Saved in {source}." if save else f"{source} is unchanged; --save makes this its plan.")
