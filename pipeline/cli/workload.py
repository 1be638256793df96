"""`slicewright workload`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from slicewright.pipeline.cli.console import output, progress
from slicewright.targets.errors import SlicewrightError


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The workload, in TOML or JSON.")],
    trace: Annotated[Path | None, typer.Option(help="Write a Chrome trace, for Perfetto.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    simulated: Annotated[
        bool, typer.Option("--simulate", help="Play on a virtual clock, from the profiles alone.")
    ] = False,
) -> None:
    """Play streams of requests through the scheduler, and report latencies and deadlines."""
    from slicewright.pipeline.runtime.workload.file import read_workload
    from slicewright.pipeline.runtime.workload.play import play
    from slicewright.pipeline.runtime.workload.report import summarise
    from slicewright.pipeline.runtime.workload.simulate import simulate
    from slicewright.pipeline.runtime.workload.trace import write_trace

    workload = read_workload(file)
    if trace:
        if trace.is_dir() or trace.resolve() == file.resolve():
            raise SlicewrightError(f"--trace would replace {trace}. Name a new file, such as trace.json.")
        trace.parent.mkdir(parents=True, exist_ok=True)
    script, processors = simulate(workload) if simulated else play(workload, progress)
    report = summarise(script, processors, simulated)
    if as_json:
        print(json.dumps(report, indent=1))
    else:
        _print_tables(report)
    if trace:
        write_trace(trace, script, processors, simulated)
    for stream, error in script.errors.items():
        raise SlicewrightError(
            f"{report['streams'][stream]['failed']} requests of {stream!r} failed. {error}"
        )


def _print_tables(report: dict[str, Any]) -> None:
    from rich.table import Table

    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    streams = Table("stream", box=None)
    for heading in ("requests", "lost", "p50 ms", "p95 ms", "p99 ms", "deadlines met", "per second"):
        streams.add_column(heading, justify="right")
    for name, figures in report["streams"].items():
        streams.add_row(
            name,
            str(figures["requests"]),
            str(figures["requests"] - figures["completed"]),
            *(cell(figures[key], ".2f") for key in ("p50_ms", "p95_ms", "p99_ms")),
            cell(figures["deadlines_met"], ".2%"),
            cell(figures["per_second"], ".2f"),
        )
    processors = Table("processor", box=None)
    processors.add_column("use", justify="right")
    for name, figures in report["processors"].items():
        processors.add_row(name, cell(figures["use"], ".1%"))
    output().print(
        f"Over {report['seconds']:.4g} s; every figure is {report['figures']}.", streams, "", processors
    )
