"""`slicewright compile`."""

import re
from collections import defaultdict
from collections.abc import Sequence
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
from slicewright.schedules.workloads import Promise
from slicewright.targets.errors import SlicewrightError


def command(
    model: Annotated[
        Path | None,
        typer.Argument(help="An ONNX file. Without one, a built-in ResNet-18 with seeded weights."),
    ] = None,
    targets: Annotated[
        str, typer.Option(help="Processors, with commas: cpu, cpu@0, gpu, opencl, ort, ort:PROVIDER.")
    ] = "cpu",
    output: Annotated[Path, typer.Option("--output", "-o", help="The bundle to write, a folder.")] = Path(
        "out"
    ),
    input_shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=1,3,224,224",
            help="An input's shape, with LOW:HIGH for a range. Give a name again for another set of shapes.",
        ),
    ] = None,
    sample_inputs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.npz", help="Real inputs to verify and measure with, one file a set."),
    ] = None,
    objective: ObjectiveOption = None,
    deadline_ms: DeadlineOption = None,
    pin: PinOption = None,
    platform: PlatformOption = None,
    set_clocks: SetClocksOption = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse a model that needs ONNX Runtime, unless ort is a target.")
    ] = False,
    no_winograd: Annotated[
        bool, typer.Option("--no-winograd", help="Use direct convolutions, which do not spread NaN.")
    ] = False,
    records: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tuning records that `tune --records` exported.")
    ] = None,
    dump_ir: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Write the module after each pass, and the kernels' source."),
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(
            metavar="float32|tf32|float16|int8", help="What kernels may round to. Default: the file's own."
        ),
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The most that an output may differ by, as a share of its peak."),
    ] = None,
) -> None:
    """Compile an ONNX model into a bundle: kernels for each target, and the plan that costs least."""
    from slicewright.pipeline import api
    from slicewright.pipeline.cli.summary import print_summary
    from slicewright.pipeline.runtime.npz import read_npz

    api.compile(
        model,
        targets,
        output,
        strict,
        input_shapes=parse_shape_sets(input_shape or []),
        sample_inputs=[read_npz(path) for path in sample_inputs or []],
        objective=objective,
        deadline_ms=deadline_ms,
        pins=pin or (),
        platform=platform,
        winograd=not no_winograd,
        set_clocks=set_clocks,
        records=records,
        dump_ir=dump_ir,
        precision=precision,
        max_error=max_error,
    )
    print_summary(output)


def parse_shape_sets(flags: Sequence[str]) -> list[dict[str, Promise]]:
    """A name's first shape goes to the first set, its second to the second. One given once goes to all."""
    shapes = defaultdict(list)
    for flag in flags:
        name, _, text = flag.rpartition("=")
        text = text.strip().strip("()[]").strip().removesuffix(",")
        sizes = re.split(r"\s*[,xX]\s*", text) if text else []
        if not name.strip() or not all(
            re.fullmatch(r"[0-9]{1,18}(\s*:\s*[0-9]{1,18})?", size) for size in sizes
        ):
            raise SlicewrightError(
                f"--input-shape {flag!r} is not an input's name and its sizes. Write it as NAME=1,3,224,224, "
                "or with ranges as NAME=1:8,3,224,224."
            )
        shapes[name.strip()].append(tuple(map(_extent, sizes)))
    count = max(map(len, shapes.values()), default=0)
    for name, given in shapes.items():
        if len(given) not in (1, count):
            raise SlicewrightError(
                f"--input-shape gives {name!r} {len(given)} shapes, but there are {count} sets. "
                f"Give it {count}, or one for all of them."
            )
    return [{name: given[number % len(given)] for name, given in shapes.items()} for number in range(count)]


def _extent(text: str) -> int | tuple[int, int]:
    low, _, high = text.partition(":")
    return (int(low), int(high)) if high else int(low)
