"""`slicewright benchmark`."""

from pathlib import Path
from typing import Annotated

import typer

from slicewright.pipeline.cli.compile import parse_shape_sets
from slicewright.targets.errors import SlicewrightError


def command(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    bundle: Annotated[
        Path | None, typer.Option(help="What `compile` made of it. Without one, it is compiled for cpu.")
    ] = None,
    sample_inputs: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Real inputs. Without them, some are made up.")
    ] = None,
    input_shape: Annotated[
        list[str] | None, typer.Option(metavar="NAME=1,3,224,224", help="The shape of a made-up input.")
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Use only this many cores: the first that are allowed.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long the two take turns.")] = 4.0,
    layers: Annotated[int, typer.Option(min=0, help="How many of the slowest to list. 0 times none.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every layer.")] = False,
) -> None:
    """Time a model on Slicewright and on ONNX Runtime, in turns, and show where the time goes."""
    from slicewright.pipeline.benchmark.measure import (
        choose_sample,
        compile_for_benchmark,
        first_cores,
        measure,
    )
    from slicewright.pipeline.cli.benchmark_report import print_json, print_report, warn_of_error
    from slicewright.pipeline.runtime.npz import read_npz

    promised, *more = parse_shape_sets(input_shape or []) or [{}]
    shapes = {name: tuple(n for n in shape if isinstance(n, int)) for name, shape in promised.items()}
    if more or shapes != promised:
        raise SlicewrightError("A benchmark runs at one size. Give each --input-shape once, with no range.")
    cores = first_cores(threads)
    inputs = read_npz(sample_inputs) if sample_inputs else None
    bundle = bundle or compile_for_benchmark(model, shapes, inputs, threads)
    sample = choose_sample(model, bundle, shapes, inputs)
    comparison = measure(model, bundle, sample, cores, seconds, by_layer=layers > 0)
    if as_json:
        print_json(comparison, sample.inputs)
    else:
        print_report(comparison, sample.inputs, made_up=inputs is None, slowest=layers)
    warn_of_error(comparison, bundle)
