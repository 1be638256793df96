"""Results a second over two cores as a pipeline, against one core, in turns within one run.

python benchmarks/pipelining.py [MODEL.onnx] [--bundles FOLDER]
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from zoo import NETWORKS

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle


def one_after_another(model: slicewright.Model, inputs: dict[str, np.ndarray], count: int) -> None:
    for _ in range(count):
        model.run(inputs)


def as_a_stream(model: slicewright.Model, inputs: dict[str, np.ndarray], count: int) -> None:
    for _ in model.stream([inputs] * count):
        pass


def race(source: Path | None, folder: Path, rounds: int, count: int) -> None:
    first, second = (f"cpu@{core}" for core in sorted(os.sched_getaffinity(0))[:2])
    for name, targets, objective in (("one", first, "latency"), ("two", [first, second], "throughput")):
        if not (folder / name).exists():
            model = source or NETWORKS["resnet50"]()
            slicewright.compile(model, targets, folder / name, strict=True, objective=objective)
    (variant,) = LoadedBundle(folder / "two").variants
    print("plan:", ", ".join(f"units {x.start}-{x.end - 1} on {x.processor}" for x in variant.plan.slices))

    random = np.random.default_rng(0)
    types = {name: variant.types[name] for name in variant.inputs}
    inputs = {name: random.random(tensor.shape).astype(tensor.dtype) for name, tensor in types.items()}
    one, two = slicewright.load(folder / "one"), slicewright.load(folder / "two")
    expected = one.run(inputs)
    for outputs in two.stream([inputs] * 8):
        for name, wanted in expected.items():
            np.testing.assert_allclose(outputs[name], wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())

    single, piped = [], []
    for _ in range(rounds):
        for rates, play, loaded in ((single, one_after_another, one), (piped, as_a_stream, two)):
            began = time.perf_counter()
            play(loaded, inputs, count)
            rates.append(count / (time.perf_counter() - began))
    ratios = [fast / slow for fast, slow in zip(piped, single, strict=True)]
    print(f"measured: {first} gives {statistics.median(single):.1f} results a second")
    print(f"measured: {first},{second} gives {statistics.median(piped):.1f}, filling and draining included")
    print(f"ratio: {statistics.median(ratios):.2f}x (from {min(ratios):.2f} to {max(ratios):.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="by default ResNet-50 with seeded weights")
    parser.add_argument("--bundles", type=Path, help="keep the bundles here, and use those that it holds")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--count", type=int, default=60, help="inputs in a round")
    arguments = parser.parse_args()
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("this benchmark needs two cores")
    with tempfile.TemporaryDirectory() as scratch:
        race(arguments.model, arguments.bundles or Path(scratch), arguments.rounds, arguments.count)


if __name__ == "__main__":
    main()
