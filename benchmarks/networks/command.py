"""The benchmark's command line."""

import importlib.metadata
import importlib.util
import math
import platform
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from networks.cases import NAMES, Case, Sizes, check_source, make_case
from networks.chart import draw_chart
from networks.engines import ENGINES
from networks.prepare import compile_times, prepare
from networks.results import Entry, Results, read_results
from networks.tables import all_tables, cores_text, machine_line
from slicewright.pipeline.benchmark.engines import OURS
from slicewright.pipeline.benchmark.layers import time_layers
from slicewright.pipeline.benchmark.measure import first_cores
from slicewright.pipeline.benchmark.processes import EngineFailure
from slicewright.pipeline.benchmark.race import Entrant, race
from slicewright.pipeline.benchmark.results import QUANTISED_TOLERANCE
from slicewright.pipeline.benchmark.roofs import measure_roofs
from slicewright.pipeline.cli.console import output, progress
from slicewright.schedules.workloads import Shape
from slicewright.targets.cpu import host_instruction_set
from slicewright.targets.devices import cpu_model
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import write_file

DEFAULT_MODELS = ["resnet18", "vgg16", "resnet50", "mobilenetv2", "unet", "minilm"]

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@dataclass(frozen=True)
class Settings:
    engines: list[str]
    seconds: float
    prepare_only: bool
    keep_bundles: bool
    compile_time: bool
    layers: bool


@app.command(epilog=f"Models by name: {', '.join(NAMES)}. Add _int8 to a seeded one to quantise it.")
def benchmark(
    models: Annotated[
        list[str] | None, Argument(help=f"Names or ONNX files. By default {', '.join(DEFAULT_MODELS)}.")
    ] = None,
    threads: Annotated[str, Option(help="Core counts, such as 1,2. The first cores allowed are used.")] = "1",
    batch: Annotated[str, Option(help="Batch sizes, such as 1,8.")] = "1",
    tokens: Annotated[int, Option(min=1, help="The length of a sequence that a model leaves open.")] = 128,
    input_shape: Annotated[list[str] | None, Option(metavar="NAME=1,3,224,224", help="Fix a shape.")] = None,
    engines: Annotated[str, Option(help="The engines to run.")] = ",".join(ENGINES),
    seconds: Annotated[float, Option(min=0.01, help="Time each model and core count this long.")] = 4.0,
    prepare_only: Annotated[bool, Option("--prepare", help="Only build, convert and compile.")] = False,
    keep_bundles: Annotated[
        bool, Option("--keep-bundles", help="Do not compile again when Slicewright's source has changed.")
    ] = False,
    compile_time: Annotated[bool, Option("--compile-time", help="Time compiling, cold and warm.")] = False,
    layers: Annotated[bool, Option("--layers", help="Time each layer against the machine's peaks.")] = False,
    json_file: Annotated[Path | None, Option("--json", help="Write the results here.")] = None,
    results_files: Annotated[
        list[Path] | None, Option("--results", help="Report what --json wrote, in place of measuring.")
    ] = None,
    markdown: Annotated[Path | None, Option(help="Write the tables here.")] = None,
    chart: Annotated[Path | None, Option(help="Write an SVG chart here.")] = None,
) -> None:
    """Time Slicewright (--strict) and its peers in float32, interleaved on the same cores, and check results.

    The exit code is 1 if Slicewright fails on a model. A peer that fails is only reported.
    """
    for file in (json_file, markdown, chart):
        if file and not file.parent.is_dir():
            raise SlicewrightError(f"Cannot write {file}: there is no folder {file.parent}.")
    if results_files:
        if models:
            raise SlicewrightError("Give either models or --results. Repeat --results for each file.")
        results = read_results(results_files)
    else:
        settings = Settings(_engines(engines), seconds, prepare_only, keep_bundles, compile_time, layers)
        shapes = dict(map(_shape, input_shape or []))
        sizes = [Sizes(count, tokens, shapes) for count in _numbers("--batch", batch)]
        core_sets = [first_cores(count) for count in _numbers("--threads", threads)]
        results = _measure(models or DEFAULT_MODELS, sizes, core_sets, settings, json_file)
    if not prepare_only:
        _report(results, json_file, markdown, chart)
    if any(OURS in comparison.failures for comparison in results.comparisons):
        raise typer.Exit(1)


def _measure(
    models: list[str],
    sizes: list[Sizes],
    core_sets: list[list[int]],
    settings: Settings,
    json_file: Path | None,
) -> Results:
    for source in models:
        check_source(source)
    installed = [engine for engine in settings.engines if importlib.util.find_spec(engine)]
    versions = {engine: importlib.metadata.version(engine) for engine in installed}
    results = Results(cpu=_cpu_name(), versions=versions)
    for case in (make_case(source, size) for source in models for size in sizes):
        for cores in core_sets:
            comparison = _compare(case, cores, settings)
            for engine, cause in comparison.failures.items():
                progress(f"{comparison.label}: {ENGINES[engine].title} cannot run it: {cause}")
            results.comparisons.append(comparison)
            if json_file and not settings.prepare_only:
                _write_json(results, json_file)  # an interrupted run keeps what it has measured
    return results


def _compare(case: Case, cores: list[int], settings: Settings) -> Entry:
    prepared, failures = {}, {}
    for engine in settings.engines:
        try:
            prepared[engine] = prepare(engine, case, cores, refresh=not settings.keep_bundles)
        except EngineFailure as failure:
            failures[engine] = str(failure)
    if settings.prepare_only:
        return Entry(model=case.name, batch=case.batch, cores=cores, failures=failures)
    progress(f"{case.name}: timing batch {case.batch} on {cores_text(len(cores))}")
    tolerances = {name: engine.tolerance for name, engine in ENGINES.items()}
    if case.quantised:  # the peers saturate, by any amount
        tolerances = dict.fromkeys(ENGINES, math.inf) | {OURS: QUANTISED_TOLERANCE}
    entrants = {name: Entrant(ENGINES[name].load, path, tolerances[name]) for name, path in prepared.items()}
    sample = case.sample()
    timings, failed = race(entrants, sample, cores, settings.seconds)
    comparison = Entry(
        model=case.name, batch=case.batch, cores=cores, timings=timings, failures=failed | failures
    )
    if settings.layers and OURS in comparison.timings:
        comparison.roofs = measure_roofs(tuple(cores))
        comparison.layers = time_layers(
            case.model, prepared[OURS], sample.inputs, cores, settings.seconds / 4
        )
    if settings.compile_time and OURS in prepared:
        progress(f"{case.name}: compiling with a cold cache, then a warm one")
        comparison.compile_seconds = compile_times(case, cores)
    return comparison


def _report(results: Results, json_file: Path | None, markdown: Path | None, chart: Path | None) -> None:
    tables = all_tables(results)
    console = output()
    for table in tables:
        console.print(table.for_terminal())
    console.print(machine_line(results))
    if json_file:
        _write_json(results, json_file)
    if markdown:
        parts = [f"{machine_line(results)}\n", *(table.as_markdown() for table in tables)]
        write_file(markdown, "\n".join(parts))
    if chart:
        write_file(chart, draw_chart(results))


def _write_json(results: Results, file: Path) -> None:
    write_file(file, results.model_dump_json(indent=1))


def _numbers(flag: str, text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise SlicewrightError(f"{flag} takes positive numbers with commas between them, not {text!r}.")
    return [int(part) for part in parts]


def _shape(text: str) -> tuple[str, Shape]:
    name, _, extents = text.rpartition("=")
    if not name:
        raise SlicewrightError(f"--input-shape takes NAME=1,3,224,224, not {text!r}.")
    return name, tuple(_numbers("--input-shape", extents))


def _engines(text: str) -> list[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in ENGINES]:
        raise SlicewrightError(f"There is no engine {unknown[0]!r}. Choose from {', '.join(ENGINES)}.")
    return names


def _cpu_name() -> str:
    return f"{cpu_model() or platform.machine()} ({host_instruction_set(integers=True).name})"


def main() -> None:
    try:
        app()
    except (SlicewrightError, EngineFailure, OSError) as error:
        sys.exit(f"error: {error}")
