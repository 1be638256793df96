"""`slicewright tune`."""

import math
import time
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from slicewright.pipeline.cli.compile import parse_shape_sets
from slicewright.pipeline.cli.console import output
from slicewright.pipeline.cli.plan_options import PlatformOption
from slicewright.pipeline.tuning.outcome import Outcome
from slicewright.targets.errors import SlicewrightError

MOST_MINUTES = 7 * 24 * 60


def command(
    model: Annotated[
        Path | None,
        typer.Argument(help="An ONNX file. Without one, a built-in ResNet-18 with seeded weights."),
    ] = None,
    targets: Annotated[str, typer.Option(help="The targets, as `compile` will be given them.")] = "cpu",
    minutes: Annotated[
        float, typer.Option(help="How long to take in all. 0 only writes what is known to --records.")
    ] = 10.0,
    trials: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop searching after this many new trials.")
    ] = None,
    input_shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1,3,224,224", help="As for `compile`.")
    ] = None,
    platform: PlatformOption = None,
    records: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also export the winners to this file, for `compile --records`."),
    ] = None,
    no_winograd: Annotated[
        bool, typer.Option("--no-winograd", help="Tune for `compile --no-winograd`.")
    ] = False,
    precision: Annotated[
        str | None, typer.Option(metavar="float32|tf32|float16", help="As for `compile`.")
    ] = None,
) -> None:
    """Search for faster kernels for a model. `compile` then uses them by itself."""
    if not 0 <= minutes <= MOST_MINUTES:
        raise SlicewrightError(
            f"--minutes must be from 0 to {MOST_MINUTES}, which is a week, not {minutes:g}."
        )
    if not minutes and not records:
        raise SlicewrightError(
            "--minutes 0 only exports winners. Name the file with --records, or allow time."
        )
    deadline = time.monotonic() + 60 * minutes if minutes else None
    shape_sets = parse_shape_sets(input_shape or [])

    from slicewright.pipeline.tuning.tune import tune

    for title, outcome in tune(
        model,
        targets,
        deadline,
        shape_sets,
        platform,
        records,
        not no_winograd,
        trials or math.inf,
        precision,
    ):
        _print(title, outcome)


def _print(title: str, outcome: Outcome) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in ("layer", "default", "tuned"):
        table.add_column(header, overflow="fold")
    for header in ("trials", "before ms", "after ms", "change"):
        table.add_column(header, justify="right", no_wrap=True)
    for layer in outcome.layers:
        kernels = layer.default, layer.winner or "-"
        table.add_row(
            layer.name, *kernels, str(layer.trials), *_times(layer.seconds_before, layer.seconds_after)
        )
    before, after, change = _times(outcome.seconds_before, outcome.seconds_after)
    console, tuned = output(), sum(bool(layer.winner) for layer in outcome.layers)
    console.print(title, style="bold", soft_wrap=True)
    console.print(table)
    console.print(
        f"Tuned layers: {tuned} of {len(outcome.layers)}. New trials: {outcome.trials}, of which "
        f"{outcome.failures} failed.\nWhole model, measured: {before} ms before, {after} ms after ({change})",
        soft_wrap=True,
    )


def _times(before: float, after: float) -> tuple[str, str, str]:
    return f"{before * 1e3:.3f}", f"{after * 1e3:.3f}", f"{after / before - 1 if before else 0:+.1%}"
