"""Plans real models over `cpu,ort`, and times the plan against its prediction and against each alone.

python -m benchmarks.planning.accuracy resnet50 mobilenetv2 model.onnx [--trials N] [--bundles FOLDER]
"""

import shutil
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

import slicewright
from slicewright.pipeline.frontend.zoo import NETWORKS
from slicewright.pipeline.planning.plan import Plan, Request, Slice
from slicewright.pipeline.profiling.again import made_up_inputs, profile_bundle
from slicewright.pipeline.profiling.statistics import repeat
from slicewright.pipeline.runtime.loaded import LoadedBundle

WATCHES = {"profile": None, "brief": 0.0}  # `--seconds`: the default, and as short as in `compile`


class Outcome(NamedTuple):
    processors: str
    seconds: float
    error: float  # of the prediction
    over_better: float  # the plan's time over that of the better processor alone


def forced(bundle: Path, processor: str, folder: Path) -> Path | None:
    """A copy that runs everything on `processor`, if that can."""
    (variant,) = LoadedBundle(bundle).variants
    if not all(variant.record(processor).supported):
        return None
    copy = shutil.copytree(bundle, folder / processor)
    Plan(slices=[Slice(processor=processor, start=0, end=len(variant.units))]).write(copy / "plan.json")
    return copy


def timed(model: slicewright.Model, inputs: dict[str, np.ndarray]) -> float:
    began = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - began


def in_turns(
    bundles: dict[str, Path], inputs: dict[str, np.ndarray], seconds: float
) -> dict[str, np.ndarray]:
    """Each turn's median, through the public interface. The order changes from round to round."""
    models = {label: slicewright.load(bundle) for label, bundle in bundles.items()}
    turns: dict[str, list[float]] = {label: [] for label in models}
    random, ends = np.random.default_rng(0), time.monotonic() + seconds
    while time.monotonic() < ends:
        for label in random.permutation(list(models)):
            _, *warm = repeat(partial(timed, models[label], inputs), 0.04, least=2, most=8)
            turns[label].append(statistics.median(warm))
    return {label: np.array(medians) for label, medians in turns.items()}


def trial(bundle: Path, seconds: float) -> dict[str, Outcome]:
    """Plans afresh with each watch. The timing that follows shares no run with the planning."""
    loaded = LoadedBundle(bundle)
    inputs = made_up_inputs(loaded.variants[0], loaded.processors)
    with tempfile.TemporaryDirectory() as name:
        alone = {kind: copy for kind in ("cpu", "ort") if (copy := forced(bundle, kind, Path(name)))}
        copies = {label: shutil.copytree(bundle, Path(name, label)) for label in WATCHES}
        plans = {}
        for label, watch in WATCHES.items():
            ((_, plans[label]),) = profile_bundle(
                LoadedBundle(copies[label]), Request(), None, [], False, lambda line: None, watch
            )
        turns = in_turns(copies | alone, inputs, seconds)
    medians = {label: float(np.median(series)) for label, series in turns.items()}
    better = turns[min(alone, key=medians.__getitem__)]
    return {
        label: Outcome(
            "+".join(dict.fromkeys(part.processor for part in plan.slices)),
            medians[label],
            (plan.seconds or 0) / medians[label] - 1,
            float(np.median(turns[label] / better)),
        )
        for label, plan in plans.items()
    }


def row(model: str, trials: list[dict[str, Outcome]]) -> str:
    outcomes = [outcome for one in trials for outcome in one.values()]
    cells = [
        model,
        ", ".join(dict.fromkeys(outcome.processors for outcome in outcomes)),
        f"{statistics.median(one['profile'].seconds for one in trials) * 1e3:.3g}",
        *(", ".join(f"{one[label].error:+.0%}" for one in trials) for label in WATCHES),
        f"{max(outcome.over_better for outcome in outcomes):.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(
    models: Annotated[list[str], typer.Argument(help="Built-in networks, or ONNX files of fixed shapes.")],
    bundles: Annotated[Path | None, typer.Option(help="Keep the bundles here, and reuse them.")] = None,
    trials: int = 3,
    seconds: Annotated[float, typer.Option(min=1, help="How long each trial times the plans.")] = 15,
) -> None:
    print("| Model | Plans | Measured ms | Errors, `profile` | Errors, brief | Worst plan / better |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            bundle = (bundles or Path(scratch)) / Path(model).stem
            if not bundle.exists():
                source = NETWORKS[model]() if model in NETWORKS else model
                slicewright.compile(source, "cpu,ort", bundle)
            print(row(bundle.name, [trial(bundle, seconds) for _ in range(trials)]), flush=True)


if __name__ == "__main__":
    typer.run(main)
