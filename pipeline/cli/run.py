"""`slicewright run`."""

from pathlib import Path
from typing import Annotated

import typer

from slicewright.pipeline.cli.console import output
from slicewright.targets.errors import SlicewrightError


def command(
    bundle: Annotated[Path, typer.Argument(help="A folder that `compile` wrote.")],
    inputs: Annotated[
        list[Path],
        typer.Option(
            "--inputs",
            metavar="FILE.npz",
            help="Arrays by ONNX name. Repeat it, with an -o each, to pipeline inputs over the slices.",
        ),
    ],
    outputs: Annotated[
        list[Path], typer.Option("--output", "-o", metavar="FILE.npz", help="Where the outputs go.")
    ],
    set_clocks: Annotated[
        bool, typer.Option("--set-clocks", help="Run each slice at its planned frequency, then restore them.")
    ] = False,
) -> None:
    """Run a bundle on arrays from an .npz file."""
    from slicewright.pipeline.runtime.model import load
    from slicewright.pipeline.runtime.npz import read_npz, write_npz

    if len(inputs) != len(outputs):
        raise SlicewrightError(f"Give one -o for each --inputs: got {len(outputs)} for {len(inputs)}.")
    read = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in read:
            raise SlicewrightError(f"{path} is an input, and would be overwritten. Choose another -o.")
    model = load(bundle, set_clocks=set_clocks)
    for path, result in zip(outputs, model.stream(map(read_npz, inputs)), strict=True):
        write_npz(path, result)
        for name, array in result.items():
            output().print(f"{path}: {name} {array.dtype} {array.shape}", soft_wrap=True)
