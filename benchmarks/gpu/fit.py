"""Fits the rates of the GPU's f to what `gpu.sweep` measured, and judges it on layers it has not seen."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from gpu.layers import Layer
from slicewright.schedules.gpu.space import GpuConfig, GpuProblem
from slicewright.schedules.gpu.spec import GpuSpec, cuda_spec

FITTED = (
    *("launch", "latency", "cache_rate", "link_rate", "shared_speed", "tensor_speed", "bandwidth", "clock"),
    *("barrier", "stall", "starting", "fetching", "storing"),
)
MEASURED = Path(__file__).with_name("h100.jsonl")
_COMMON = 0.7  # an error that all of a layer's kernels share changes no choice, so this much is forgiven
_PULL = 0.5  # towards the rates that the fit starts from
_NUDGE = 0.02


@dataclass(frozen=True)
class Measured:
    problem: GpuProblem
    seconds: dict[GpuConfig, float]

    def errors(self, spec: GpuSpec) -> np.ndarray:
        """The logarithm of f over the time, for each kernel."""
        return np.log([self.problem.f(config, spec) / time for config, time in self.seconds.items()])

    def loss(self, spec: GpuSpec) -> float:
        """The time of f's pick over the least."""
        pick = min(self.seconds, key=lambda config: self.problem.f(config, spec))
        return self.seconds[pick] / min(self.seconds.values())


def read_layers(path: Path, spec: GpuSpec) -> list[Measured]:
    layers: dict[Layer, dict[GpuConfig, float]] = {}
    for layer, kernels in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        seconds = {GpuConfig(*fields): us / 1e6 for *fields, us in kernels if us}
        layers.setdefault(Layer(*layer), {}).update(seconds)
    return [Measured(layer.problem(spec), seconds) for layer, seconds in layers.items() if seconds]


def fit(layers: Sequence[Measured], start: GpuSpec) -> GpuSpec:
    """By Gauss-Newton steps on the logarithms. A kernel that is far off counts for less."""

    def spec_at(logs: np.ndarray) -> GpuSpec:
        return replace(
            start, **{x: getattr(start, x) * np.exp(log) for x, log in zip(FITTED, logs, strict=True)}
        )

    def residuals(logs: np.ndarray) -> np.ndarray:
        by_layer = (layer.errors(spec_at(logs)) for layer in layers)
        errors = np.concatenate([x - _COMMON * x.mean() * (len(x) > 1) for x in by_layer])
        return np.concatenate([np.arcsinh(5 * errors) / 5, _PULL * logs])

    logs = np.zeros(len(FITTED))
    for _ in range(6):
        now = residuals(logs)
        slopes = np.stack([residuals(logs + nudge) - now for nudge in _NUDGE * np.eye(len(logs))], 1) / _NUDGE
        logs -= np.linalg.lstsq(slopes, now)[0].clip(-0.4, 0.4)
    fitted = spec_at(logs)
    return replace(start, **{name: float(f"{getattr(fitted, name):.3g}") for name in FITTED})


def judge(pairs: Sequence[tuple[Measured, GpuSpec]]) -> str:
    error = np.sqrt(np.mean(np.concatenate([layer.errors(spec) for layer, spec in pairs]) ** 2))
    losses = [layer.loss(spec) for layer, spec in pairs if len(layer.seconds) > 1]
    choosing = f", and its pick takes {geometric_mean(losses):.3f} of the best's time" if losses else ""
    return f"f is off by {error:.1%}{choosing}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=Path, nargs="?", default=MEASURED)
    parser.add_argument("--capability", type=int, default=90)
    options = parser.parse_args()
    spec = cuda_spec(options.capability, fitted=False)
    layers = read_layers(options.layers, spec)
    print(f"{sum(len(layer.seconds) for layer in layers)} kernels of {len(layers)} layers.")
    for name, rates in (("declared rates", spec), ("rates in use", cuda_spec(options.capability))):
        print(f"With the {name},", judge([(layer, rates) for layer in layers]))
    halves = [fit(layers[1 - parity :: 2], spec) for parity in (0, 1)]
    print("Fitted to the other half,", judge([(x, halves[i % 2]) for i, x in enumerate(layers)]))
    fitted = fit(layers, spec)
    print("Fitted to all,", judge([(layer, fitted) for layer in layers]))
    print(", ".join(f"{name}={getattr(fitted, name):.3g}" for name in FITTED))


if __name__ == "__main__":
    main()
