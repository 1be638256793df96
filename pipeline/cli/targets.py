"""`slicewright targets`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from slicewright.pipeline.cli.plan_options import PlatformOption

if TYPE_CHECKING:
    from slicewright.targets.survey import Survey


def command(
    platform: PlatformOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the processors found, and what can be measured on each."""
    from rich import box
    from rich.table import Table

    from slicewright.pipeline.cli.console import output
    from slicewright.targets.meters import hwmon_meters
    from slicewright.targets.resolve import discover_processors
    from slicewright.targets.survey import survey

    found = [survey(processor) for processor in discover_processors(platform)]
    channels = [meter.name for meter in hwmon_meters()]
    if as_json:
        print(json.dumps({"processors": [asdict(one) for one in found], "hwmon": channels}, indent=1))
        return

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for header in ("target", "hardware", "cores", "time", "clock", "power"):
        table.add_column(header, overflow="fold")
    for one in found:
        table.add_row(*_row(one))
    lines = list(dict.fromkeys(one.hint for one in found if one.hint))
    if channels:
        lines.append(f"hwmon channels, for `meter` in a --platform file: {', '.join(channels)}")
    if unknown := ", ".join(one.name for one in found if one.present and one.power is None):
        lines.append(f"Planning for energy on {unknown} needs a meter, or `watts` in a --platform file.")
    if not any(one.kind == "gpu" for one in found):
        lines.append("No CUDA device was found. `gpu` can still be compiled here, for another machine.")
    output().print(table, *lines, sep="\n")


def _row(one: "Survey") -> list[str]:
    from slicewright.targets.names import format_cores

    clock = [f"{one.current_mhz:.0f} MHz"] if one.current_mhz else []
    if len(one.frequencies_mhz) > 1:
        clock.append(f"{one.frequencies_mhz[0]:.0f}-{one.frequencies_mhz[-1]:.0f} MHz")
    return [
        one.name,
        ", ".join(filter(None, [one.description if one.present else "", one.architecture])) or "-",
        format_cores(one.cores) or "-",
        "measured" if one.present else f"no: {one.description}",
        f"{' of '.join(clock)} ({one.clock})" if one.clock else "unknown",
        f"measured ({one.meter})" if one.meter else one.power or "unknown",
    ]
