"""Holds predicted latency against measured, and the plan over `cpu,ort` against each of the two alone.

python -m benchmarks.planning.accuracy resnet50 mobilenetv2 model.onnx [--trials N] [--bundles FOLDER]

A shared host's speed can halve for many seconds. Fixed placements are therefore timed in turns with
`slicewright profile`, which leaves the prediction's own error. Timing the plan afterwards adds the host's.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

import slicewright
from benchmarks.zoo import NETWORKS
from slicewright.pipeline.planning.plan import Plan, Request, Slice
from slicewright.pipeline.planning.planner import Planner
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.profiling.reprofile import made_up_inputs
from slicewright.pipeline.profiling.statistics import repeat
from slicewright.pipeline.runtime.loaded import LoadedBundle

# Each entry takes an equal number of consecutive units.
PLACEMENTS = {"cpu": ["cpu"], "ort": ["ort"], "mixed": ["cpu", "ort", "cpu", "ort"]}


class Trial(NamedTuple):
    processors: str  # of the chosen plan
    seconds: float
    errors: dict[str, float]  # by placement, timed in turns with the profile
    later_error: float  # of the chosen plan
    over_better: float  # its time over that of the better processor alone


class Timer:
    """Times bundles in turns through the public interface. The order changes from round to round."""

    def __init__(self, bundles: dict[str, Path], inputs: dict[str, np.ndarray]) -> None:
        self._models = {label: slicewright.load(bundle) for label, bundle in bundles.items()}
        self._inputs, self._random = inputs, np.random.default_rng(0)
        self.turns: dict[str, list[float]] = {label: [] for label in bundles}

    def round(self) -> None:
        for label in self._random.permutation(list(self._models)):
            _, *warm = repeat(partial(self._run, label), 0.05, least=2, most=8)
            self.turns[label].append(float(np.median(warm)))

    def median(self, label: str) -> float:
        return float(np.median(self.turns[label]))

    def _run(self, label: str) -> float:
        began = time.perf_counter()
        self._models[label].run(self._inputs)
        return time.perf_counter() - began


def spread(processors: list[str], units: int) -> list[str]:
    return [processors[index * len(processors) // units] for index in range(units)]


def forced(bundle: Path, placement: list[str], copy: Path) -> Path:
    slices: list[Slice] = []
    for processor, units in groupby(placement):
        start = slices[-1].end if slices else 0
        slices.append(Slice(processor=processor, start=start, end=start + len(list(units))))
    Plan(slices=slices).write(shutil.copytree(bundle, copy) / "plan.json")
    return copy


def predicted(profile: Profile, placement: list[str]) -> float:
    planner = Planner(profile, Request())
    return planner.describe(np.array([planner.costs.on(name).argmax() for name in placement])).seconds


@contextmanager
def stopped(process: subprocess.Popen[str]) -> Iterator[None]:
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def profile_in_turns(bundle: Path, timer: Timer, seconds: float) -> None:
    """While `profile` times whole runs, it and the timer have the machine for equally long by turns."""
    command = [sys.executable, "-m", "slicewright", "profile", bundle, "--seconds", str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            ends = time.monotonic() + seconds * line.startswith("Timing whole runs")
            while (began := time.monotonic()) < ends:
                with stopped(process):
                    timer.round()
                time.sleep(time.monotonic() - began)
    if process.returncode:
        sys.exit("".join(lines))


def trial(bundle: Path, seconds: float, folder: Path) -> Trial:
    loaded = LoadedBundle(bundle)
    (variant,) = loaded.variants
    inputs = made_up_inputs(variant, loaded.processors)
    placements = {label: spread(processors, len(variant.units)) for label, processors in PLACEMENTS.items()}
    copies = {label: forced(bundle, placement, folder / label) for label, placement in placements.items()}
    planned = shutil.copytree(bundle, folder / "planned")
    profile_in_turns(planned, during := Timer(copies, inputs), seconds)
    profile, plan = Profile.read(planned / "profile.json"), Plan.read(planned / "plan.json")

    later = Timer({"plan": planned, "cpu": copies["cpu"], "ort": copies["ort"]}, inputs)
    repeat(later.round, seconds / 2, most=sys.maxsize)
    better = min("cpu", "ort", key=later.median)
    return Trial(
        "+".join(dict.fromkeys(part.processor for part in plan.slices)),
        later.median("plan"),
        {label: predicted(profile, placements[label]) / during.median(label) - 1 for label in placements},
        plan.seconds / later.median("plan") - 1,
        float(np.median(np.divide(later.turns["plan"], later.turns[better]))),
    )


def row(model: str, trials: list[Trial]) -> str:
    cells = [
        model,
        ", ".join(dict.fromkeys(one.processors for one in trials)),
        f"{np.median([one.seconds for one in trials]) * 1e3:.3g}",
        f"{max(one.over_better for one in trials):.2f}",
        *(" ".join(f"{one.errors[label] * 100:+.0f}" for one in trials) for label in PLACEMENTS),
        " ".join(f"{one.later_error * 100:+.0f}" for one in trials),
    ]
    return f"| {' | '.join(cells)} |"


def main(
    models: Annotated[
        list[str], typer.Argument(help="Built-in networks, or ONNX files of fixed shapes that `cpu` can run.")
    ],
    bundles: Annotated[Path | None, typer.Option(help="Keep the bundles here, and reuse them.")] = None,
    trials: Annotated[int, typer.Option(min=1)] = 3,
    seconds: Annotated[float, typer.Option(min=1, help="For `profile`, which gets half of them.")] = 20,
) -> None:
    print("| Model | Plan | ms | Plan / the better | Error %, `cpu` | `ort` | Mixed | The plan, later |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            bundle = (bundles or Path(scratch)) / Path(model).stem
            if not bundle.exists():
                slicewright.compile(NETWORKS[model]() if model in NETWORKS else model, "cpu,ort", bundle)
            results = []
            for _ in range(trials):
                with tempfile.TemporaryDirectory() as folder:
                    results.append(trial(bundle, seconds, Path(folder)))
            print(row(bundle.name, results), flush=True)


if __name__ == "__main__":
    typer.run(main)
