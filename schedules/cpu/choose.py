"""Picks a convolution's kernel: the tuned one if there is a record, or else the candidate of least f."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

from slicewright.schedules.cpu import depthwise_search, direct_search
from slicewright.schedules.cpu.blocked import search as blocked
from slicewright.schedules.cpu.blocked.kernel import BlockedProduct
from slicewright.schedules.cpu.blocked.layout import BlockedConfig
from slicewright.schedules.cpu.direct import DirectConfig, DirectConv
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.cpu.problem_key import problem_key
from slicewright.schedules.cpu.window import WindowConfig, WindowKernel
from slicewright.schedules.cpu.winograd import local_search, search
from slicewright.schedules.cpu.winograd.channel_local import LocalConfig
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.sizes import is_open

Config = DirectConfig | WinogradConfig | LocalConfig | BlockedConfig | WindowConfig
ConvKernel = DirectConv | WinogradConv | BlockedProduct | WindowKernel
_SHARING_COSTS = 1.05  # the most by which f may grow to save storing a layer's filters once more
_TILE_FIELDS = "t", "height", "strassen", "paired"  # of the configs that round more than a plain product


@dataclass(frozen=True)
class Rule:
    """One way to convolve."""

    config: type[Config]
    candidates: Callable[[Problem], Iterable[Candidate]]  # none where it does not apply
    kernel: Callable[[Problem, Any], ConvKernel]
    weight: float = 1.0  # its f is multiplied by this before it is compared with the others'
    # Given a problem with open sizes, its fixed model, and the config for that. None: it takes no open sizes.
    open_kernel: Callable[[Problem, Problem, Any], ConvKernel] | None = None


def _broadcast_candidates(problem: Problem) -> Iterable[Candidate]:
    if not problem.largest_tile:
        return ()
    return *search.candidates(problem, only_usable=True), *search.paired_candidates(problem)


def _open_depthwise(problem: Problem, model: Problem, config: WindowConfig) -> WindowKernel:
    return depthwise_search.kernel(problem, config)


def _local_candidates(problem: Problem) -> Iterable[Candidate]:
    return local_search.candidates(problem) if problem.largest_tile and local_search.may_pay(problem) else ()


# Of equal candidates the first wins. So does the direct kernel in a near tie, as it is more exact and its
# filters are smaller.
RULES = (
    Rule(DirectConfig, direct_search.candidates, direct_search.kernel, 0.92, direct_search.open_kernel),
    Rule(WinogradConfig, _broadcast_candidates, search.kernel, open_kernel=search.open_kernel),
    Rule(LocalConfig, _local_candidates, local_search.kernel),
    Rule(BlockedConfig, blocked.candidates, blocked.kernel, 0.92, blocked.open_kernel),
    # Only tuning departs from its default.
    Rule(WindowConfig, lambda _: (), depthwise_search.kernel, open_kernel=_open_depthwise),
)


def choose_convolution(
    problem: Problem,
    tuned: Callable[[str], Mapping[str, Any] | None],
    stored: frozenset[Hashable] = frozenset(),
) -> tuple[ConvKernel, bool]:
    """The kernel, and whether it is tuned. `tuned` gives the fields of a config, by the problem's key.

    `stored` holds the packings in which the bundle has these filters already, for other sets of shapes.
    """
    values = tuned(problem_key(problem.model))
    if values and max(values.get(name, 0) for name in _TILE_FIELDS) <= problem.largest_tile:
        rule = next(rule for rule in RULES if values.keys() <= {field.name for field in fields(rule.config)})
        if rule.open_kernel or not problem.model.open:
            return make_kernel(problem, rule.config(**values)), True
    return make_kernel(problem, _sharing_config(problem, stored)), False


def make_kernel(problem: Problem, config: Config) -> ConvKernel:
    rule = next(rule for rule in RULES if rule.config is type(config))
    if rule.open_kernel and is_open(problem.conv):
        return rule.open_kernel(problem, problem.model, config)
    return rule.kernel(problem, config)


def default_config(problem: Problem) -> Config:
    """Of all that the rules offer, the least f whose g fits."""
    if depthwise_search.applies(problem):
        return depthwise_search.default_config(problem)
    return _best_offer(problem)[1]


def least_f(problem: Problem) -> float:
    """The default's, weighted. Not for a depthwise convolution."""
    return _best_offer(problem)[0]


@lru_cache(maxsize=1024)
def _best_offer(problem: Problem) -> tuple[float, Config]:
    return min(_offers(problem), key=lambda offer: offer[0])


def packing(config: Config) -> tuple[Any, ...]:
    """Configs with equal packings read the same packed filters."""
    if isinstance(config, BlockedConfig):  # without Strassen, it reads the direct kernel's
        return DirectConfig, config.q, 2 if config.strassen else None, None
    sizes = type(config), *(getattr(config, name, None) for name in ("q", "t", "height"))
    return (*sizes, "paired") if getattr(config, "paired", False) else sizes


def _sharing_config(problem: Problem, stored: frozenset[Hashable]) -> Config:
    """The default, unless one of its kind that reads `stored` filters is about as fast."""
    best = default_config(problem)
    if not stored or isinstance(best, WindowConfig) or packing(best) in stored:
        return best
    offers = [(f, config) for f, config in _offers(problem) if packing(config)[0] is packing(best)[0]]
    most = _SHARING_COSTS * min(f for f, _ in offers)
    sharing = [(f, config) for f, config in offers if f <= most and packing(config) in stored]
    return min(sharing, key=lambda offer: offer[0], default=(0, best))[1]


def _offers(problem: Problem) -> Iterator[tuple[float, Config]]:
    """Each config whose g fits, with its weighted f."""
    for rule in RULES:
        if rule.open_kernel or not problem.model.open:
            yield from ((rule.weight * x.f, x.config) for x in rule.candidates(problem.model) if x.usable)
