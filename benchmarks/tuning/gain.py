"""Times two bundles of one model in turns: `python -m benchmarks.tuning.gain DEFAULT TUNED`."""

import time
from pathlib import Path

import numpy as np
import typer

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.pipeline.tuning.worker import made_up


def main(default: Path, tuned: Path, seconds: float = 10.0) -> None:
    variant, random = LoadedBundle(default).variants[0], np.random.default_rng(0)
    types = {name: variant.types[name] for name in variant.inputs}
    inputs = {name: made_up(tensor.shape, tensor.dtype, random) for name, tensor in types.items()}

    def turn(model: slicewright.Model) -> float:
        """The first runs bring the model's weights into the caches."""
        times = []
        for _ in range(5):
            began = time.perf_counter()
            model.run(inputs)
            times.append(time.perf_counter() - began)
        return float(np.median(times[2:]))

    models, turns, ends = [slicewright.load(default), slicewright.load(tuned)], [], time.monotonic() + seconds
    while len(turns) < 5 or time.monotonic() < ends:
        turns.append([turn(model) for model in models])
    before, after = np.array(turns).T * 1e3
    low, middle, high = np.quantile(after / before - 1, [0.25, 0.5, 0.75])
    print(
        f"default {np.median(before):.2f} ms, tuned {np.median(after):.2f} ms: {middle:+.1%} "
        f"(quartiles {low:+.1%} and {high:+.1%} over {len(turns)} turns)"
    )


if __name__ == "__main__":
    typer.run(main)
