"""The ranker against random search on one layer: `python -m benchmarks.tuning.ranker TABLE.json`.

Every kernel in the layer's space is checked and timed once, into TABLE. The searches look times up there.
"""

import json
import tempfile
from collections.abc import Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer

from slicewright.pipeline.cli.console import progress
from slicewright.pipeline.frontend.load import load_graph
from slicewright.pipeline.tuning.search import BATCH
from slicewright.pipeline.tuning.trials import UnitTrials
from slicewright.pipeline.tuning.tunable import TunableModel
from slicewright.pipeline.tuning.worker import MODULE
from slicewright.schedules.cpu.choose import Config, make_kernel
from slicewright.schedules.cpu.objects import compile_kernels
from slicewright.schedules.tuning.ranker import Ranker
from slicewright.schedules.tuning.space import SETTINGS, Space
from slicewright.schedules.tuning.study import Study
from slicewright.targets.resolve import resolve_targets
from slicewright.targets.workers.link import LocalLink

_BATCH = 24
_AGAIN = 0.1  # the share of fastest kernels that are timed four times more, so that the best is not luck


def layer(size: int, channels: int, filters: int, extent: int) -> onnx.ModelProto:
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        layer (float[1, {channels}, {extent}, {extent}] x) => (float y) {{
            image = Relu(x)
            y = Conv <pads = {[size // 2] * 4}> (image, w, b)
        }}"""
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    model.graph.output[0].ClearField("type")
    for name, shape in (("w", (filters, channels, size, size)), ("b", (filters,))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, "f"), name))
    return model


def measure(tunable: TunableModel, configs: Sequence[Config]) -> dict[Config, float]:
    (problem,), ratios, random = tunable.units_of, dict[Config, list[float]](), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, closing(LocalLink(MODULE)) as link:
        trials = UnitTrials(tunable, problem, 1e-3, Path(folder))
        for _ in range(5):
            shuffled = [configs[number] for number in random.permutation(len(configs))]
            for start in range(0, len(configs), _BATCH):
                batch = trials.prepare(shuffled[start : start + _BATCH])
                link.share(batch.files)
                for config, result in batch.measure(link).items():
                    assert not isinstance(result, str), f"{config} {result}"
                    ratios.setdefault(config, []).append(result)
                batch.folder.cleanup()
            progress(f"Timed {len(configs)} kernels")
            configs = sorted(ratios, key=lambda config: np.median(ratios[config]))[
                : int(_AGAIN * len(ratios))
            ]
    return {config: float(np.median(times)) for config, times in ratios.items()}


def ranker_trials(space: Space, ratios: dict[Config, float], goal: float, seed: int, blind: bool) -> int:
    """The default counts as the first. A `blind` search has no f, and starts from a random kernel."""
    study = Study(space.problem)
    if blind:
        space = copy(space)
        space.candidates = [replace(candidate, f=1.0) for candidate in space.candidates]
        study.default = list(ratios)[np.random.default_rng(seed).integers(len(ratios))]
        study.asked = {study.default}
    study.space, ranker = space, Ranker([study], seed)
    tried = [study.default]
    while not any(ratios[config] <= goal for config in tried):
        for config in ranker.propose(study, BATCH):
            study.tell(config, ratios[config] / ratios[study.default])
            tried.append(config)
    return 1 + next(number for number, config in enumerate(tried) if ratios[config] <= goal)


def main(
    table: Path,
    shape: Annotated[
        str, typer.Option(help="Filter size, channels, filters and image size.")
    ] = "1,192,32,28",
    targets: str = "cpu@0",
    seeds: int = 20,
    knobs: Annotated[bool, typer.Option(help="Include every unrolling and prefetching.")] = True,
    blind: Annotated[bool, typer.Option(help="Hide f, to see what the trees do alone.")] = False,
    compile_only: Annotated[bool, typer.Option(help="Fill the cache, and time nothing.")] = False,
) -> None:
    graph = load_graph(layer(*map(int, shape.split(","))), {})
    tunable = TunableModel(graph, resolve_targets(targets), winograd=True)
    (problem,) = tunable.units_of
    space = Space(problem, SETTINGS if knobs else {kind: [{}] for kind in SETTINGS})
    configs = list(space)
    if compile_only:
        compile_kernels((make_kernel(problem, config) for config in configs), tunable.spec.isa)
        return
    if not table.exists():
        table.write_text(
            json.dumps({repr(c): ratio for c, ratio in measure(tunable, configs).items()}, indent=0)
        )
    by_name = json.loads(table.read_text())
    ratios = {config: by_name[repr(config)] for config in configs}
    times = np.array(list(ratios.values()))
    print(f"{len(times)} kernels; over the default: best {times.min():.3f}, median {np.median(times):.2f}")
    print("within  kernels  ranker: mean, median, most  random: mean, median, most")
    for margin in (0.05, 0.02) if seeds else ():
        goal = (1 + margin) * times.min()
        ranked = [ranker_trials(space, ratios, goal, seed, blind) for seed in range(seeds)]
        drawn = [
            1 + np.argmax(np.random.default_rng(seed).permutation(times) <= goal) for seed in range(1000)
        ]
        figures = (
            f"{np.mean(counts):14.1f} {np.median(counts):7.0f} {max(counts):5}" for counts in (ranked, drawn)
        )
        print(f"{margin:6.0%} {np.sum(times <= goal):8}", *figures)


if __name__ == "__main__":
    typer.run(main)
