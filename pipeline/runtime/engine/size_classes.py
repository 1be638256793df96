"""A model's estimates by the size of the request. Requests of about the same work share theirs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.size_profiles import profile_at
from slicewright.pipeline.runtime.engine.analyser import Analysis
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.seeds import seed_costs
from slicewright.pipeline.runtime.engine.work import ProcessorState, Progress
from slicewright.pipeline.runtime.inputs import MOST_REMEMBERED, Tensors
from slicewright.pipeline.runtime.loaded import LoadedVariant

_CLASSES_A_DOUBLING = 12  # so the work within one differs by under 6%


class _SizeClass(NamedTuple):
    start: Progress
    profiled: ModelCosts  # the profile's times, which learn nothing


class SizeClasses:
    """Safe from any thread. A model with fixed sizes has only the typical class."""

    def __init__(self, loaded: LoadedVariant, analysis: Analysis, states: Sequence[ProcessorState]) -> None:
        self._loaded, self._analysis, self._states = loaded, analysis, states
        self._sizes = sizes = loaded.variant.sizes
        self._typical = self._from_profile(loaded.profile)
        self.typical = self._typical.start
        self._classes = {_number(sizes.evaluate(sizes.typical)[sizes.work]): self._typical} if sizes else {}
        self._by_symbols: dict[tuple[int, ...], Progress] = {}

    def start_for(self, inputs: Tensors) -> Progress:
        if self._sizes is None:
            return self.typical
        symbols = read_symbols(self._loaded, inputs)
        if (start := self._by_symbols.get(symbols)) is None:
            number = _number(self._sizes.evaluate(symbols)[self._sizes.work])
            found = self._classes.get(number) or self._classes.setdefault(number, self._new(number, symbols))
            if len(self._by_symbols) >= MOST_REMEMBERED:
                self._by_symbols.clear()
            start = self._by_symbols[symbols] = found.start
        return start

    def _new(self, number: int, symbols: Sequence[int]) -> _SizeClass:
        """The profile may be of another machine, so it is corrected as in the nearest class that has run."""
        new = self._from_profile(profile_for(self._loaded, symbols))
        known = [item for item in self._classes.copy().items() if item[1].start.model.last_run]
        _, nearest = min(known, key=lambda item: abs(item[0] - number), default=(0, self._typical))
        for name, state in new.start.model.processors.items():
            if learned := nearest.start.model.times[name].rows.get(state.clock_bin):
                factor = learned.time_to[-1] / (nearest.profiled.row(state).time_to[-1] or math.inf)
                new.start.model.times[name].scale(factor)
        return new

    def _from_profile(self, profile: Profile) -> _SizeClass:
        learning, profiled = (seed_costs(profile, self._analysis, self._states) for _ in range(2))
        return _SizeClass(Progress(learning), profiled)


def read_symbols(loaded: LoadedVariant, inputs: Tensors) -> tuple[int, ...]:
    """The values of the open sizes in checked inputs."""
    if (sizes := loaded.variant.sizes) is None:
        return ()
    return tuple(sizes.read({x.tensor: inputs[x.tensor].shape for x in sizes.symbols if x.tensor in inputs}))


def profile_for(loaded: LoadedVariant, symbols: Sequence[int]) -> Profile:
    if (sizes := loaded.variant.sizes) is None or not symbols:
        return loaded.profile
    values = sizes.evaluate(symbols)
    work = [max(values[slot], 0) for slot in sizes.unit_work]
    return profile_at(loaded.profile, work, sizes.tensor_bytes(values, sizes.types))


def plan_cuts(loaded: LoadedVariant) -> list[int]:
    """Where the plan changes processor, at any size."""
    routes = [loaded.plan.slices, *(other.slices for other in loaded.plan.by_size)]
    return [part.end for slices in routes for part in slices]


def _number(work: int) -> int:
    return round(_CLASSES_A_DOUBLING * math.log2(max(work, 1)))
