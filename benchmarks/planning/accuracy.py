"""Plans real models over `cpu,ort`, and times the plan against its prediction and against each alone.

python -m benchmarks.planning.accuracy resnet50 mobilenetv2 model.onnx [--bundles FOLDER]
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import slicewright
from slicewright.pipeline.frontend.zoo import NETWORKS
from slicewright.pipeline.planning.plan import Plan, Request, Slice
from slicewright.pipeline.profiling.again import made_up_inputs, profile_bundle
from slicewright.pipeline.profiling.statistics import repeat
from slicewright.pipeline.runtime.loaded import LoadedBundle


def forced(bundle: Path, processor: str, folder: Path) -> Path | None:
    """A copy that runs everything on `processor`, if that can."""
    (variant,) = LoadedBundle(bundle).variants
    if not all(variant.record(processor).supported):
        return None
    copy = shutil.copytree(bundle, folder / processor)
    Plan(slices=[Slice(processor=processor, start=0, end=len(variant.units))]).write(copy / "plan.json")
    return copy


def median_seconds(bundles: dict[str, Path], inputs: dict[str, np.ndarray], rounds: int) -> dict[str, float]:
    """Through the public interface, in turns."""
    models = {label: slicewright.load(bundle) for label, bundle in bundles.items()}
    samples: dict[str, list[float]] = {label: [] for label in models}
    for _ in range(rounds):
        for label, model in models.items():

            def run(model: slicewright.Model = model) -> float:
                began = time.perf_counter()
                model.run(inputs)
                return time.perf_counter() - began

            run()
            samples[label] += repeat(run, 0.05, least=2)
    return {label: statistics.median(seconds) for label, seconds in samples.items()}


def measure(bundle: Path, rounds: int) -> str:
    loaded = LoadedBundle(bundle)
    ((_, plan),) = profile_bundle(loaded, Request(), None, [], False, lambda line: None)
    inputs = made_up_inputs(loaded.variants[0], loaded.processors)
    with tempfile.TemporaryDirectory() as folder:
        alone = {name: copy for name in ("cpu", "ort") if (copy := forced(bundle, name, Path(folder)))}
        seconds = median_seconds({"plan": bundle, **alone}, inputs, rounds)
    used = ", ".join(dict.fromkeys(part.processor for part in plan.slices))
    cells = [
        bundle.name,
        f"{used} ({len(plan.slices)})",
        f"{(plan.seconds or 0) * 1e3:.2f}",
        f"{seconds['plan'] * 1e3:.2f}",
        f"{(plan.seconds or 0) / seconds['plan'] - 1:+.1%}",
        *(f"{seconds[name] * 1e3:.2f}" if name in alone else "-" for name in ("cpu", "ort")),
        f"{seconds['plan'] / min(seconds[name] for name in alone):.3f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(
    models: Annotated[list[str], typer.Argument(help="Built-in networks, or ONNX files of fixed shapes.")],
    bundles: Annotated[Path | None, typer.Option(help="Keep the bundles here, and reuse them.")] = None,
    rounds: int = 8,
) -> None:
    print("| model | plan (slices) | predicted ms | measured ms | error | cpu ms | ort ms | plan / better |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            bundle = (bundles or Path(scratch)) / Path(model).stem
            if not bundle.exists():
                source = NETWORKS[model]() if model in NETWORKS else model
                slicewright.compile(source, "cpu,ort", bundle)
            print(measure(bundle, rounds), flush=True)


if __name__ == "__main__":
    typer.run(main)
