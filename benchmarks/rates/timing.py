"""A folder of kernels that are built and then timed. Only the timing needs a quiet machine."""

import ctypes
import os
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from rates.layers import Layer
from slicewright.pipeline.runtime import pages
from slicewright.targets.cpu import CpuSpec

_INDEX = "trials.json"
_VISIT = 5  # rounds of one layer in a row


class Trial(BaseModel):
    """One layer's kernels, as the functions `run0`, `run1` and so on of one library."""

    group: str
    layer: Layer
    spec: CpuSpec
    cores: tuple[int, ...]
    configs: list[dict[str, Any]]
    picks: list[int]  # the kernel that f picks, for each set of rates
    filter_bytes: list[int]  # by kernel
    buffer_bytes: list[int]  # the image, the bias, the output, the temporary and the scratch
    library: str
    seconds: list[float] = []  # by kernel


class Trials(BaseModel):
    trials: list[Trial]


def load(folder: Path) -> list[Trial]:
    return Trials.model_validate_json((folder / _INDEX).read_bytes()).trials


def save(folder: Path, trials: list[Trial]) -> None:
    (folder / _INDEX).write_text(Trials(trials=trials).model_dump_json(indent=1), encoding="utf-8")


def time_trials(folder: Path, rounds: int) -> None:
    """Geometric means. A shared host's speed comes and goes, so each layer is visited several times."""
    trials, allowed = load(folder), os.sched_getaffinity(0)
    filters = _filled(max(3 * trial.spec.l3 + 2 * max(trial.filter_bytes) for trial in trials))
    libraries = [ctypes.CDLL(str((folder / trial.library).absolute())) for trial in trials]
    try:
        visits = [
            [
                _time(*pair, filters, min(_VISIT, rounds - done))
                for pair in zip(trials, libraries, strict=True)
            ]
            for done in range(0, rounds, _VISIT)
        ]
    finally:
        os.sched_setaffinity(0, allowed)  # the libraries pin their caller
    for trial, *seconds in zip(trials, *visits, strict=True):
        trial.seconds = np.exp(np.log(np.concatenate(seconds)).mean(axis=0)).tolist()
    save(folder, trials)


def _time(trial: Trial, library: ctypes.CDLL, filters: np.ndarray, rounds: int) -> np.ndarray:
    """By round and kernel. As in a network, the image is warm, and each run has filters of its own."""
    buffers = [_filled(nbytes) for nbytes in trial.buffer_bytes]
    image, *others = (buffer.ctypes.data for buffer in buffers)
    end = (
        4 * trial.spec.l2 * len(trial.cores) + max(trial.filter_bytes) if trial.layer.cached else filters.size
    )
    seconds, start, generator = np.zeros((rounds + 1, len(trial.configs))), 0, np.random.default_rng(0)
    filters[:end:64].max()  # leaves the start of `filters` in the cache that it is meant to come from
    for row in seconds:
        for number in generator.permutation(len(row)).tolist():
            run, nbytes = library[f"run{number}"], trial.filter_bytes[number]
            start = start if start + nbytes <= end else 0
            run.restype = ctypes.c_double
            row[number] = run(*map(ctypes.c_void_p, (image, filters.ctypes.data + start, *others)))
            start += nbytes + -nbytes % 4096
    return seconds[1:]


def _filled(nbytes: int) -> np.ndarray:
    """A kernel's time does not depend on its values, as long as none is denormal."""
    memory = pages.allocate(nbytes + -nbytes % 4)
    memory.view(np.float32)[:] = 0.01
    return memory
