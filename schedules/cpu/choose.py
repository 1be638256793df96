"""Picks a convolution's kernel: the tuned one if there is a record, or else the candidate of least f."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from slicewright.schedules.cpu import direct_search
from slicewright.schedules.cpu.direct import DirectConfig, DirectConv
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.cpu.problem_key import problem_key
from slicewright.schedules.cpu.winograd import local_search, search
from slicewright.schedules.cpu.winograd.channel_local import LocalConfig
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig

_LEAST_GAIN = 0.92  # the direct kernel is more exact and its filters are smaller, so it wins a near tie

Config = DirectConfig | WinogradConfig | LocalConfig


def choose_convolution(
    problem: Problem, tuned: Callable[[str], Mapping[str, Any] | None]
) -> tuple[DirectConv | WinogradConv, bool]:
    """The kernel, and whether it is tuned. `tuned` gives the fields of a config, by the problem's key."""
    if fields := tuned(problem_key(problem)):
        kind = DirectConfig if "t" not in fields else LocalConfig if "filters" in fields else WinogradConfig
        config: Config = kind(**fields)
        if isinstance(config, DirectConfig) or max(config.t, config.height) <= problem.largest_tile:
            return make_kernel(problem, config), True
    return make_kernel(problem, default_config(problem)), False


def make_kernel(problem: Problem, config: Config) -> DirectConv | WinogradConv:
    if isinstance(config, LocalConfig):
        return local_search.kernel(problem, config)
    return (
        search.kernel(problem, config)
        if isinstance(config, WinogradConfig)
        else DirectConv(problem.conv, config)
    )


@lru_cache(maxsize=1024)
def default_config(problem: Problem) -> Config:
    direct = min(direct_search.candidates(problem), key=lambda candidate: candidate.f)
    winograd = search.search(problem) if problem.largest_tile else None
    local = local_search.candidates(problem) if problem.largest_tile and local_search.may_pay(problem) else []
    found: list[Candidate | None] = [
        replace(direct, f=_LEAST_GAIN * direct.f),
        winograd,
        *(one for one in local if one.usable),
    ]
    return min(filter(None, found), key=lambda candidate: candidate.f).config
