"""`slicewright kernel`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from slicewright.pipeline.cli.console import output, progress
from slicewright.pipeline.cli.plan_options import PlatformOption
from slicewright.targets.errors import SlicewrightError

if TYPE_CHECKING:
    from slicewright.pipeline.standalone.search import KernelSearch
    from slicewright.schedules.winograd.search import Option

_MEASURED = 12


def command(
    shape: Annotated[str, typer.Option("--input", metavar="N,C,H,W", help="The forward pass's input.")],
    filters: Annotated[
        str, typer.Option("--filter", metavar="K,C,R,S", help="The filters. The stride is 1.")
    ],
    pad: Annotated[str, typer.Option(metavar="P[,Q]", help="Zeros around the input: rows, columns.")] = "0",
    target: Annotated[str, typer.Option(help="One cpu, gpu or opencl target.")] = "cpu",
    direction: Annotated[
        Literal["forward", "backward-data", "backward-weights"],
        typer.Option("--pass", help="What to compute."),
    ] = "forward",
    layout: Annotated[
        Literal["nchw", "nhwc"], typer.Option(help="How the images lie in memory. nhwc is faster on a CPU.")
    ] = "nchw",
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias for each output channel.")] = False,
    normalise: Annotated[
        Literal["batch", "instance"] | None,
        typer.Option(
            "--normalise", "--normalize", help="Normalise each channel, over the batch or each image."
        ),
    ] = None,
    epsilon: Annotated[float, typer.Option(help="What --normalise adds to the variance.")] = 1e-5,
    fixed_filters: Annotated[
        bool, typer.Option("--fixed-filters", help="For inference: calls may reuse the transformed filters.")
    ] = False,
    registers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Search as if a lane or a thread had N registers.")
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help=f"Also build and time the {_MEASURED} best candidates.")
    ] = False,
    platform: PlatformOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every candidate.")] = False,
    library: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.so", dir_okay=False, help="Export the winner."),
    ] = None,
) -> None:
    """Search for the best Winograd kernel of one convolution, and export it."""
    from slicewright.pipeline.standalone.kernel import one_processor
    from slicewright.pipeline.standalone.search import KernelSearch
    from slicewright.schedules.winograd.layer import KernelLayer

    pads = _numbers("--pad", pad, (1, 2), "one or two numbers, such as 1")
    layer = KernelLayer(
        _numbers("--input", shape, (4,), "N,C,H,W, such as 1,64,56,56"),
        _numbers("--filter", filters, (4,), "K,C,R,S, such as 64,64,3,3"),
        (pads[0], pads[-1]),
        direction,
        layout,
        bias,
        normalise,
        epsilon,
        fixed_filters,
    )
    search = KernelSearch(layer, one_processor(target, platform), registers)
    times = {}
    if measure and search.best:
        leaders = [option for option in search.leaders() if option.usable][:_MEASURED]
        progress(f"Building and timing {len(leaders)} candidates")
        times = dict(zip(map(id, leaders), search.measure(leaders), strict=True))
    if as_json:
        print(json.dumps(_report(search, times), indent=1))
    else:
        _print_table(search, times)
    winner = search.winner
    if not as_json:
        output().print(f"Winner: t={winner.t}, q={winner.q}, {winner.mapping}.")
    if library:
        search.export(library)
        progress(f"Wrote {library}. Its arguments, all float32:")
        for one in layer.arguments:
            progress(f"  {one.name}: {one.role}, shape {one.view.shape}, strides {one.view.strides}")


def _numbers(flag: str, text: str, counts: tuple[int, ...], wanted: str) -> tuple[int, ...]:
    words = re.split(r"\s*[,xX]\s*|\s+", text.strip().strip("()[]").strip())
    if len(words) not in counts or not all(re.fullmatch(r"-?[0-9]{1,18}", word) for word in words):
        raise SlicewrightError(f"{flag} takes {wanted}, not {text!r}.")
    return tuple(map(int, words))


def _report(search: "KernelSearch", times: dict[int, float]) -> dict[str, Any]:
    def entry(option: "Option") -> dict[str, Any]:
        names = ("t", "q", "mapping", "f", "g", "capacity", "eligible", "error")
        measured = {"measured_ms": 1e3 * times[id(option)]} if id(option) in times else {}
        return {name: getattr(option, name) for name in names} | option.parameters | measured

    return {
        "t": search.best and search.best.t,
        "q": search.best and search.best.q,
        "pass": search.layer.direction,
        "target": search.processor.name,
        "f_unit": search.unit,
        "winner": search.best and entry(search.best),
        "arguments": [asdict(argument) for argument in search.layer.arguments],
        "candidates": [entry(option) for option in search.candidates],
    }


def _print_table(search: "KernelSearch", times: dict[int, float]) -> None:
    from rich import box
    from rich.table import Table

    table, leaders = Table(box=box.SIMPLE_HEAD, pad_edge=False), search.leaders()
    for header in ("t", "q", "mapping", "f", "g", "capacity", "error", *["measured ms"] * bool(times)):
        table.add_column(header, justify="left" if header == "mapping" else "right", no_wrap=True)
    table.add_column("")
    for option in leaders:
        faults = ["over capacity"] * (option.g > option.capacity) + ["too inexact"] * (not option.eligible)
        figures = [f"{option.f:.3e}", str(option.g), str(option.capacity), f"{option.error:.0e}"]
        figures += [f"{1e3 * times[id(option)]:.3f}" if id(option) in times else ""] * bool(times)
        verdict = "winner" if option is search.best else ", ".join(faults)
        table.add_row(str(option.t), str(option.q), option.mapping, *figures, verdict)
    output().print(
        table,
        f"The best of {len(search.candidates)} candidates for each t, q and mapping; --json lists all.",
        f"f, in {search.unit}, and the error, as a share of the result's peak, are estimated.",
        sep="\n",
    )
