"""Picks a convolution's kernel: the tuned one if there is a record, or else the candidate of least f."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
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
from slicewright.schedules.sizes import is_open

Config = DirectConfig | WinogradConfig | LocalConfig


@dataclass(frozen=True)
class Rule:
    """One way to convolve."""

    config: type[Config]
    candidates: Callable[[Problem], Iterable[Candidate]]  # none where it does not apply
    kernel: Callable[[Problem, Any], DirectConv | WinogradConv]
    weight: float = 1.0  # its f is multiplied by this before it is compared with the others'
    # Given a problem with open sizes, its fixed model, and the config for that. None: it takes no open sizes.
    open_kernel: Callable[[Problem, Problem, Any], DirectConv | WinogradConv] | None = None


def _broadcast_candidates(problem: Problem) -> Iterable[Candidate]:
    return search.candidates(problem, only_usable=True) if problem.largest_tile else ()


def _local_candidates(problem: Problem) -> Iterable[Candidate]:
    return local_search.candidates(problem) if problem.largest_tile and local_search.may_pay(problem) else ()


# Of equal candidates the first wins. So does the direct kernel in a near tie, as it is more exact and its
# filters are smaller.
RULES = (
    Rule(DirectConfig, direct_search.candidates, direct_search.kernel, 0.92, direct_search.open_kernel),
    Rule(WinogradConfig, _broadcast_candidates, search.kernel, open_kernel=search.open_kernel),
    Rule(LocalConfig, _local_candidates, local_search.kernel),
)


def choose_convolution(
    problem: Problem, tuned: Callable[[str], Mapping[str, Any] | None]
) -> tuple[DirectConv | WinogradConv, bool]:
    """The kernel, and whether it is tuned. `tuned` gives the fields of a config, by the problem's key."""
    values = tuned(problem_key(problem.model))
    if values and max(values.get("t", 0), values.get("height", 0)) <= problem.largest_tile:
        rule = next(rule for rule in RULES if values.keys() <= {field.name for field in fields(rule.config)})
        if rule.open_kernel or not problem.model.open:
            return make_kernel(problem, rule.config(**values)), True
    return make_kernel(problem, default_config(problem)), False


def make_kernel(problem: Problem, config: Config) -> DirectConv | WinogradConv:
    rule = next(rule for rule in RULES if rule.config is type(config))
    if rule.open_kernel and is_open(problem.conv):
        return rule.open_kernel(problem, problem.model, config)
    return rule.kernel(problem, config)


@lru_cache(maxsize=1024)
def default_config(problem: Problem) -> Config:
    """Of all that the rules offer, the least f whose g fits."""
    rules = [rule for rule in RULES if rule.open_kernel or not problem.model.open]
    offers = ((rule, found) for rule in rules for found in rule.candidates(problem.model) if found.usable)
    return min(offers, key=lambda offer: offer[0].weight * offer[1].f)[1].config
