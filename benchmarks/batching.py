"""Times a batch against single images, in turns: `python benchmarks/batching.py resnet18 --batch 8`."""

import argparse
import os
import statistics
import time

from networks.cases import Sizes, make_case
from networks.prepare import prepare

import slicewright
from slicewright.pipeline.benchmark.engines import OURS
from slicewright.pipeline.benchmark.processes import pinned


def seconds_an_image(model: str, batch: int, cores: list[int], rounds: int) -> list[tuple[float, float]]:
    """For each round: at batch 1, and at `batch`."""
    cases = [make_case(model, Sizes(size, shapes={})) for size in (1, batch)]
    bundles = [prepare(OURS, case, cores) for case in cases]
    with pinned(cores):
        loaded = [(slicewright.load(b), c.sample().inputs) for b, c in zip(bundles, cases, strict=True)]

        def turn(which: int, runs: int) -> float:
            runner, inputs = loaded[which]
            runner.run(inputs)  # refills the caches
            start = time.perf_counter()
            for _ in range(runs):
                runner.run(inputs)
            return (time.perf_counter() - start) / batch

        return [(turn(0, batch), turn(1, 1)) for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="as for scripts/benchmark.py")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9, help="0 only compiles")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: arguments.threads]
    for model in arguments.models:
        if rounds := seconds_an_image(model, arguments.batch, cores, arguments.rounds):
            single, batched = (1e3 * statistics.median(times) for times in zip(*rounds, strict=True))
            ratio = statistics.median(b / a for a, b in rounds)
            print(f"{model}: {single:.2f} ms alone, {batched:.2f} ms an image in a batch; ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
