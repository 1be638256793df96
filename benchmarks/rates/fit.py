"""Least squares on the logarithms of f and of the measured time."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from rates.kernels import problem_of
from rates.timing import Trial
from slicewright.schedules.cpu.blocked import search as blocked
from slicewright.schedules.cpu.blocked.layout import BlockedConfig
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.direct_search import DirectModel
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.cpu.winograd.search import TileModel
from slicewright.targets.rates import Rates

_BETWEEN_LAYERS = 0.3  # the weight of an error that all of a layer's kernels share, which changes no pick
_PULL = 0.12  # towards the first guess, so that a rate which the timings say little about stays where it was
_SHARES = "exposed", "l2_share", "chunked", "streamed"  # which cannot be above 1
_OUTLIER = 0.1  # an error beyond this counts linearly, not squared


def estimates(trial: Trial, rates: Rates) -> np.ndarray:
    """f of each of its kernels."""
    problem = problem_of(trial.layer, replace(trial.spec, rates=rates))
    direct, tiles = DirectModel(problem), cache(partial(TileModel, problem))

    def f(config: dict[str, Any]) -> float:
        if "t" in config:
            return tiles(config["height"], config["t"]).f(WinogradConfig(**config))
        if "depth" in config:
            return blocked.f(problem, BlockedConfig(**config))
        return direct.f(DirectConfig(**config))

    return np.array([f(config) for config in trial.configs])


def errors(trials: Sequence[Trial], rates: Rates) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's error against the others of its layer, and its layer's against the other layers."""
    logs = [np.log(estimates(trial, rates) / trial.seconds) for trial in trials]
    shared = np.concatenate([np.full(len(log), log.mean()) for log in logs])
    return np.concatenate(logs) - shared, shared - shared.mean()


def fit(trials: Sequence[Trial], guess: Rates) -> Rates:
    def scaled(logs: np.ndarray) -> Rates:
        pairs = zip(asdict(guess).items(), np.exp(logs).tolist(), strict=True)
        return Rates(**{name: value * factor for (name, value), factor in pairs})

    # It matters little how slow a slow kernel is.
    weights = np.concatenate([min(trial.seconds) / np.array(trial.seconds) for trial in trials]) ** 2

    def residuals(logs: np.ndarray) -> np.ndarray:
        within, between = errors(trials, scaled(logs))
        return np.concatenate([weights * within, _BETWEEN_LAYERS * between, _PULL * logs])

    start = np.zeros(len(asdict(guess)))
    most = [np.log(1.01 / value) if name in _SHARES else 4 for name, value in asdict(guess).items()]
    found = least_squares(residuals, start, bounds=(-4, most), loss="soft_l1", f_scale=_OUTLIER, ftol=1e-3)
    return Rates(**{name: float(f"{value:.2g}") for name, value in asdict(scaled(found.x)).items()})
