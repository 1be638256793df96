"""`slicewright profile`."""

from pathlib import Path
from typing import Annotated

import typer

from slicewright.pipeline.cli.plan_options import (
    DeadlineOption,
    ObjectiveOption,
    PinOption,
    PlatformOption,
    SetClocksOption,
)

_MOST_SECONDS = 3600


def command(
    bundle: Annotated[Path, typer.Argument(help="A folder written by `slicewright compile`.")],
    objective: ObjectiveOption = None,
    deadline_ms: DeadlineOption = None,
    pin: PinOption = None,
    platform: PlatformOption = None,
    sample_inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.npz", help="Real inputs to measure with, one file a set of shapes."),
    ] = None,
    set_clocks: SetClocksOption = False,
    seconds: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            help="Time the processors for this long, and then the plans. By default 10, or less for a tiny "
            "model. 0 is as brief as `compile`.",
        ),
    ] = None,
) -> None:
    """Measure a bundle on this machine and plan again, without compiling.

    It keeps its objective, deadline and pins, unless you give any of those.
    """
    from slicewright.pipeline.cli.console import progress
    from slicewright.pipeline.cli.plan_table import print_plan
    from slicewright.pipeline.planning.request import make_request
    from slicewright.pipeline.profiling.remote import profile_remotely
    from slicewright.pipeline.profiling.reprofile import profile_bundle
    from slicewright.pipeline.runtime.loaded import LoadedBundle
    from slicewright.pipeline.runtime.npz import read_npz
    from slicewright.targets.errors import SlicewrightError
    from slicewright.targets.platform_file import read_platform

    if seconds is not None and not 0 <= seconds <= _MOST_SECONDS:
        raise SlicewrightError(f"--seconds must be from 0 to {_MOST_SECONDS}, not {seconds:g}.")
    loaded = LoadedBundle(bundle)
    if objective is not None or deadline_ms is not None or pin:
        request = make_request(objective, deadline_ms, pin or (), set_clocks)
    else:
        request = loaded.variants[0].plan.request.model_copy(update={"any_frequency": set_clocks})
    samples = [read_npz(path) for path in sample_inputs or []]
    if platform and read_platform(platform).rpc:
        results = profile_remotely(loaded, request, platform, samples, set_clocks, progress, seconds)
    else:
        results = profile_bundle(loaded, request, platform, samples, set_clocks, progress, seconds)
    for profile, plan in results:
        print_plan(profile, plan)
    progress(f"Updated {bundle}")
