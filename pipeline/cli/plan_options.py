"""The options that say what to plan for, shared by `compile`, `profile` and `plan`."""

from pathlib import Path
from typing import Annotated

import typer

ObjectiveOption = Annotated[
    str | None,
    typer.Option(
        "--objective",
        metavar="latency|energy|edp|throughput",
        help="What the plan makes best. By default latency, or energy if there is a deadline.",
    ),
]
DeadlineOption = Annotated[
    float | None, typer.Option("--deadline-ms", metavar="N", help="The longest that one input may take.")
]
PinOption = Annotated[
    list[str] | None,
    typer.Option(
        "--pin", metavar="PATTERN=TARGET", help="Run the layers whose names match there. May be repeated."
    ),
]
PlatformOption = Annotated[
    Path | None,
    typer.Option("--platform", metavar="FILE.toml", help="The machine's cores, memory, clocks and power."),
]
SetClocksOption = Annotated[
    bool,
    typer.Option("--set-clocks", help="Let Slicewright set frequencies. They are restored afterwards."),
]
