"""What `slicewright benchmark` prints."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic_core
from rich.table import Table

from slicewright.pipeline.benchmark.engines import OURS, PEER
from slicewright.pipeline.benchmark.results import (
    QUANTISED_TOLERANCE,
    Comparison,
    LayerTime,
    Roofs,
    quartiles,
)
from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.pipeline.cli.console import output, plain_table, progress
from slicewright.pipeline.planning.figures import three_digits
from slicewright.pipeline.verification.compare import TOLERANCE
from slicewright.targets.devices import cpu_model
from slicewright.targets.names import format_cores

_VERSION = 1
_NOISY = 0.2  # an interquartile range of the rounds' ratios, over their median
_MOST_KINDS = 8
LAYER_FIGURES = ["ms", "share", "ORT ms", "GFLOP/s", "of peak", "GB/s", "of memory"]


def print_json(comparison: Comparison, inputs: Mapping[str, Any]) -> None:
    """An infinite error is null, as JSON has no other way to say it."""
    content = {
        "version": _VERSION,
        "speedup": comparison.speedup,
        "speedup_quartiles": quartiles(comparison.round_ratios),
        "error": comparison.timings[OURS].error,
        "cpu": cpu_model(),
        "input_shapes": {name: value.shape for name, value in inputs.items()},
    } | comparison.model_dump(exclude={"failures"})
    print(pydantic_core.to_json(content, indent=1, inf_nan_mode="null", ensure_ascii=True).decode())


def print_report(comparison: Comparison, inputs: Mapping[str, Any], made_up: bool, slowest: int) -> None:
    console = output()
    shapes = ", ".join(f"{name} {value.shape}" for name, value in inputs.items())
    console.print(f"{comparison.model}: {shapes}{', made up' * made_up}", style="bold", soft_wrap=True)
    cores = f"core{'s' * (len(comparison.cores) > 1)} {format_cores(comparison.cores)}"
    console.print(f"Measured on {cores} of {cpu_model() or 'this machine'}", soft_wrap=True)
    console.print(_engines(comparison))
    console.print(_verdict(comparison), style="bold", soft_wrap=True)
    if roofs := comparison.roofs:
        console.print(f"\nThe slowest layers, against {roofs_text(roofs)}:", soft_wrap=True)
        console.print(_slowest(comparison.layers, roofs, slowest))
        console.print("Where the time goes:")
        console.print(_kinds(comparison.layers, roofs))


def warn_of_error(comparison: Comparison, bundle: Path) -> None:
    units = read_manifest(bundle).variants[0].units
    usual = QUANTISED_TOLERANCE if any(x.quantised for unit in units for x in unit.layers) else TOLERANCE
    if (error := comparison.timings[OURS].error) > max(usual, 2 * comparison.timings[PEER].error):
        progress(
            f"warning: Slicewright's outputs differ from the reference by {error:.1e} of their peak. "
            "Check that the bundle is this model's, and what `compile` said of its error."
        )


def roofs_text(roofs: Roofs) -> str:
    return (
        f"a measured {roofs.gflops:.0f} GFLOP/s of FMA and {roofs.gigabytes_per_second:.0f} GB/s from memory"
    )


def layer_figures(layers: Sequence[LayerTime], total_ms: float, roofs: Roofs) -> list[str]:
    """The cells under `LAYER_FIGURES`, for these layers together. The roofs are the CPU's."""
    ms = sum(layer.ms for layer in layers)
    theirs = [layer.onnxruntime_ms for layer in layers if layer.onnxruntime_ms is not None]
    cells = [f"{ms:.3f}", f"{ms / (total_ms or 1):.1%}", f"{sum(theirs):.3f}" if theirs else "-"]
    on_cpu = all(layer.processor == "ort" or layer.processor.startswith("cpu") for layer in layers)
    for amount, roof, digits in (
        (sum(layer.flops for layer in layers), roofs.gflops, 0),
        (sum(layer.bytes for layer in layers), roofs.gigabytes_per_second, 1),
    ):
        rate = amount / ms / 1e6 if ms else 0
        cells += [f"{rate:.{digits}f}" if rate else "-", f"{rate / roof:.0%}" if rate and on_cpu else "-"]
    return cells


def _engines(comparison: Comparison) -> Table:
    table = plain_table([""], ["median ms", "quartiles", "error", "peak MiB", "load s"])
    for engine, title in ((OURS, "Slicewright"), (PEER, "ONNX Runtime")):
        timing = comparison.timings[engine]
        table.add_row(
            title,
            three_digits(timing.median_ms),
            " to ".join(map(three_digits, timing.quartiles_ms)),
            f"{timing.error:.1e}",
            f"{timing.peak_bytes / 2**20:.0f}",
            f"{timing.load_seconds:.2f}",
        )
    return table


def _verdict(comparison: Comparison) -> str:
    speedup, (lower, upper) = comparison.speedup or 1, quartiles(comparison.round_ratios)
    noisy = " They disagree, so something else is using the machine." * ((upper - lower) / speedup > _NOISY)
    rounds = len(comparison.round_ratios)
    return f"Speed-up: {speedup:.2f}x, with quartiles {lower:.2f} to {upper:.2f} over {rounds} rounds.{noisy}"


def _slowest(layers: Sequence[LayerTime], roofs: Roofs, count: int) -> Table:
    table, total = plain_table(["layer", "kind", "kernel"], LAYER_FIGURES), sum(x.ms for x in layers)
    for layer in sorted(layers, key=lambda layer: -layer.ms)[:count]:
        kernel = layer.algorithm if layer.processor == "cpu" else f"{layer.algorithm} on {layer.processor}"
        table.add_row(layer.name, layer.kind, kernel, *layer_figures([layer], total, roofs))
    return table


def _kinds(layers: Sequence[LayerTime], roofs: Roofs) -> Table:
    table, total = plain_table(["kind"], ["layers", *LAYER_FIGURES]), sum(x.ms for x in layers)
    groups = {kind: [x for x in layers if x.kind == kind] for kind in dict.fromkeys(x.kind for x in layers)}
    rows = sorted(groups.items(), key=lambda group: -sum(layer.ms for layer in group[1]))
    if others := [layer for _, members in rows[_MOST_KINDS:] for layer in members]:
        rows[_MOST_KINDS:] = [("others", others)]
    for kind, members in [*rows, ("all", list(layers))]:
        table.add_row(kind, str(len(members)), *layer_figures(members, total, roofs))
    return table
