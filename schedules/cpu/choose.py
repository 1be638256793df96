"""Picks a convolution's kernel: the tuned one if there is a record, or else the candidate of least f."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from slicewright.schedules.cpu import direct_search
from slicewright.schedules.cpu.direct import DirectConfig, DirectConv
from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.winograd import search
from slicewright.schedules.winograd.forward import WinogradConfig, WinogradConv

Config = DirectConfig | WinogradConfig


def choose_convolution(
    problem: Problem, tuned: Callable[[str], Mapping[str, Any] | None]
) -> tuple[DirectConv | WinogradConv, bool]:
    """The kernel, and whether it is a tuned one. `tuned` gives the fields of a config, by the problem's key."""
    if fields := tuned(problem.key):
        config = WinogradConfig(**fields) if "t" in fields else DirectConfig(**fields)
        if isinstance(config, DirectConfig) or max(config.t, config.height) <= problem.largest_tile:
            return make_kernel(problem, config), True
    return make_kernel(problem, default_config(problem)), False


def make_kernel(problem: Problem, config: Config) -> DirectConv | WinogradConv:
    return (
        search.kernel(problem, config)
        if isinstance(config, WinogradConfig)
        else DirectConv(problem.conv, config)
    )


@lru_cache(maxsize=1024)
def default_config(problem: Problem) -> Config:
    direct = min(direct_search.candidates(problem), key=lambda candidate: candidate.f)
    winograd = search.search(problem) if problem.largest_tile else None
    return winograd.config if winograd and winograd.f < direct.f else direct.config
