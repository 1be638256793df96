"""Fits the rates of the GPU's f to measured layers, and judges the fit on layers that it has not seen."""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from slicewright.schedules.gpu.spec import GpuSpec, cuda_spec
from slicewright.schedules.gpu.tiling import Size, Tiling
from slicewright.schedules.gpu.winograd import costs
from slicewright.schedules.gpu.winograd.tiles import Problem, Tiles
from slicewright.schedules.workloads import Conv, Epilogue, Window

FITTED = ("launch", "latency", "cache_rate", "clock")
MEASURED = Path(__file__).with_name("h100.jsonl")

Layer = tuple[Callable[[GpuSpec], float], float]  # f, and the measured seconds


def read_layers(path: Path) -> list[Layer]:
    """A line has microseconds, a `Tiling`'s fields, and a `Size`'s or else a Winograd convolution."""
    layers: list[Layer] = []
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        tiling = Tiling(*row["tiling"])
        if "size" in row:
            layers.append((partial(tiling.seconds, Size(*row["size"])), row["us"] / 1e6))
        else:
            window, epilogue = Window(tuple(row["window"])), Epilogue(("full",) * row["residuals"])
            conv = Conv(tuple(row["input"]), tuple(row["output"]), window, 1, epilogue)
            layers.append((partial(costs.seconds, Tiles(Problem(conv), row["t"]), tiling), row["us"] / 1e6))
    return layers


def error(layers: Sequence[Layer], spec: GpuSpec) -> float:
    """The root mean square of log(f / measured)."""
    return float(np.sqrt(np.mean([np.log(f(spec) / seconds) ** 2 for f, seconds in layers])))


def fit(layers: Sequence[Layer], spec: GpuSpec) -> GpuSpec:
    """One rate at a time, in ever smaller steps."""
    for step in (1.4, 1.4, 1.2, 1.2, 1.1, 1.1, 1.05, 1.05, 1.02, 1.02):
        for name in FITTED:
            near = (replace(spec, **{name: getattr(spec, name) * factor}) for factor in (1, step, 1 / step))
            spec = min(near, key=partial(error, layers))
    return spec


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=Path, nargs="?", default=MEASURED)
    parser.add_argument("--capability", type=int, default=90)
    options = parser.parse_args()
    layers, spec = read_layers(options.layers), cuda_spec(options.capability)
    halves = layers[::2], layers[1::2]
    unseen = np.mean([error(other, fit(own, spec)) for own, other in (halves, halves[::-1])])
    fitted = fit(layers, spec)
    print(f"{len(layers)} layers. f is off by {error(layers, spec):.1%} with the rates in use.")
    print(f"Fitted again, by {error(layers, fitted):.1%}, and by {unseen:.1%} on a half that is left out:")
    print(", ".join(f"{name}={getattr(fitted, name):.3g}" for name in FITTED))


if __name__ == "__main__":
    main()
