"""The tables that `compile` ends with, read back from the finished bundle."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rich.table import Table

from slicewright.pipeline.bundle.manifest import QuantisationRecord
from slicewright.pipeline.cli.console import output, plain_table
from slicewright.pipeline.planning.report.page import unit_times
from slicewright.pipeline.runtime.kinds import KINDS
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.pipeline.runtime.unit_labels import kernel_name, label_unit
from slicewright.schedules.sizes import LARGEST

_SLOWEST = 5


def print_summary(folder: Path) -> None:
    console, bundle = output(), LoadedBundle(folder)
    for variant in bundle.variants:
        known = [(name, tensor) for name in variant.inputs if (tensor := variant.variant.declared(name))]
        shapes = [f"{name} ({', '.join(map(str, x.shape))}{',' * (len(x.shape) == 1)})" for name, x in known]
        console.print(f"{bundle.manifest.name}: {', '.join(shapes)}", style="bold", soft_wrap=True)
        if open_sizes := _open_sizes(variant):
            console.print(
                f"Open sizes, with the typical one that is timed below: {open_sizes}", soft_wrap=True
            )
        for table in (_convolutions(variant), _slices(variant), _slowest(variant)):
            if table.row_count:
                console.print(table)
        console.print("\n".join(_results(variant)), end="\n\n", soft_wrap=True)
    if record := bundle.manifest.quantisation:
        console.print("\n".join(_quantisation(record)), end="\n\n", soft_wrap=True)
    console.print(f"Wrote {folder}", soft_wrap=True)


def _open_sizes(variant: LoadedVariant) -> str:
    symbols = variant.variant.sizes.symbols if variant.variant.sizes else []
    return ", ".join(
        f"{x.name} {x.low}:{x.high if x.high < LARGEST else ''} ({x.typical})"
        for x in symbols
        if x.tensor in variant.inputs
    )


def _convolutions(variant: LoadedVariant) -> Table:
    programs = {
        kind: program for kind, program in variant.variant.programs.items() if KINDS[kind].has_our_kernels
    }
    algorithms = [f"{kind} algorithm (t, q)" for kind in programs]
    table = plain_table(["unit", "convolution", "runs on", *algorithms], ["unit ms"])
    times = unit_times(variant.profile, variant.plan)
    for part in variant.plan.slices if programs else ():
        for number in range(part.start, part.end):
            seconds = times[part.processor][number] if part.processor in times else None
            for layer in variant.units[number].layers:
                if layer.ops[0] in ("Conv", "ConvTranspose"):
                    choices = [program.choices.get(layer.name) for program in programs.values()]
                    kernels = [kernel_name(choice) if choice else "-" for choice in choices]
                    table.add_row(str(number), layer.shown, part.processor, *kernels, _milliseconds(seconds))
    return table


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1e3:.3f}"


def _slices(variant: LoadedVariant) -> Table:
    table = plain_table(["slice", "processor", "units", "first layer", "last layer"], ["predicted ms"])
    for number, part in enumerate(variant.plan.slices):
        table.add_row(
            str(number),
            part.processor + (f" at {part.mhz:.0f} MHz" if part.mhz else ""),
            f"{part.start}-{part.end - 1}",
            variant.units[part.start].layers[0].shown,
            variant.units[part.end - 1].layers[-1].shown,
            _milliseconds(part.seconds),
        )
    return table


class _UnitTime(NamedTuple):
    name: str
    kind: str
    processor: str
    kernel: str
    seconds: float
    share: float


def _slowest_first(variant: LoadedVariant) -> list[_UnitTime]:
    """As profiled on the processors of the plan. Empty unless all were measured."""
    times = unit_times(variant.profile, variant.plan)
    placed = [part.processor for part in variant.plan.slices for _ in range(part.start, part.end)]
    if not times.keys() >= set(placed):
        return []
    seconds = [times[processor][number] or 0.0 for number, processor in enumerate(placed)]
    choices = {each.name: variant.variant.programs[each.kind].choices for each in variant.processors}
    rows, total = [], sum(seconds) or 1.0
    for unit, processor, time in zip(variant.units, placed, seconds, strict=True):
        label = label_unit(unit, choices[processor])
        rows.append(_UnitTime(unit.name, label.kind, processor, label.kernel, time, time / total))
    return sorted(rows, key=lambda row: -row.seconds)


def _slowest(variant: LoadedVariant) -> Table:
    table = plain_table(["slowest layers", "kind", "runs on", "kernel"], ["ms", "share"])
    for row in _slowest_first(variant)[:_SLOWEST]:
        table.add_row(
            row.name, row.kind, row.processor, row.kernel, _milliseconds(row.seconds), f"{row.share:.1%}"
        )
    return table


def _shares(variant: LoadedVariant) -> Iterator[str]:
    shares: dict[str, float] = defaultdict(float)
    for row in _slowest_first(variant):
        shares[row.kind] += row.share
    largest = sorted(shares.items(), key=lambda item: -item[1])[:_SLOWEST]
    if parts := [f"{kind} {share:.0%}" for kind, share in largest if share >= 0.005]:
        yield f"Where the time goes: {', '.join(parts)}"


def _quantised_layers(variant: LoadedVariant) -> Iterator[str]:
    """Says where the plan computes in float32 what the file has in 8 bits."""
    kinds, places = {x.name: x.kind for x in variant.processors}, Counter[str]()
    for part in variant.plan.slices:
        choices = variant.variant.programs[kinds[part.processor]].choices
        layers = (layer for unit in variant.units[part.start : part.end] for layer in unit.layers)
        for layer in (layer for layer in layers if layer.quantised):
            integer = layer.ops[0].endswith("Integer") or (
                layer.name in choices and choices[layer.name].integer
            )
            places[f"in {'integers' if integer else 'float32'} on {part.processor}"] += 1
    if places:
        yield f"Quantised layers: {', '.join(f'{count} {place}' for place, count in places.items())}"


def _quantisation(record: QuantisationRecord) -> Iterator[str]:
    total = record.layers + len(record.kept)
    yield f"Quantised to int8: {record.layers} of {total} layers. Calibration samples: {record.calibrating}"
    if record.kept:
        yield f"Kept in float32: {', '.join(record.kept)}"
    where = f"held-out samples ({record.held_out})" if record.held_out else "the calibration sample itself"
    yield f"Error against the float32 model: {record.error:.1e} of the output's peak, measured on {where}"
    yield f"Speed-up over float32: {f'{record.speedup:.2f}x, measured' if record.speedup else 'not measured'}"


def _results(variant: LoadedVariant) -> Iterator[str]:
    plan, verification = variant.plan, variant.variant.verification
    yield from _shares(variant)
    times = [
        f"{label} {seconds * 1e3:.3f} ms"
        for label, seconds in (("predicted", plan.seconds), ("measured", plan.measured_seconds))
        if seconds is not None
    ]
    yield f"Time: {', '.join(times) or 'not measured'}"
    for processor in variant.processors:
        if processor.kind == "opencl" and processor.cores:
            yield f"{processor.name} is a CPU here, so its times say nothing about a GPU"
    if plan.request.objective == "throughput" and plan.period_seconds:
        measured = (
            f", measured {1 / plan.measured_period_seconds:.1f}" if plan.measured_period_seconds else ""
        )
        yield f"Results a second, pipelined: predicted {1 / plan.period_seconds:.1f}{measured}"
    if plan.joules is not None:
        yield f"Energy: predicted {plan.joules * 1e3:.3f} mJ, from {plan.power_source} power"
    if verification.error is None:
        yield f"Error against ONNX Runtime: unverified, as {verification.note}"
    elif verification.difference:
        yield f"Error against ONNX Runtime: output {verification.difference}"
        yield f"Its layers agree to {verification.error:.1e} of their peaks: {verification.note}"
    else:
        note = f" ({verification.note})" if verification.note else ""
        yield f"Error against ONNX Runtime: {verification.error:.1e} of the output's peak{note}"
    yield from _quantised_layers(variant)
    if ours := [program for kind, program in variant.variant.programs.items() if KINDS[kind].has_our_kernels]:
        yield f"Tuned layers: {sum(choice.tuned for program in ours for choice in program.choices.values())}"
    for kind, program in variant.variant.programs.items():
        if lower := [x.precision for x in program.choices.values() if x.precision != "float32"]:
            yield f"Layers in {lower[0]} on {kind}: {len(lower)} of {len(program.choices)}"
    yield from verification.repairs
    yield from plan.notes
