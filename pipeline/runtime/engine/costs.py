"""A model's candidate next subgraphs, each with what it and the rest of the request would cost."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slicewright.pipeline.planning.profile import ProcessorProfile, Transfer
from slicewright.pipeline.runtime.engine.analyser import Analysis
from slicewright.pipeline.runtime.engine.estimator import Row, UnitTimes
from slicewright.pipeline.runtime.engine.work import ProcessorState, Progress, Subgraph

_DRIFT = 1.1  # routes are worked out again when a processor's time for the model has moved by this factor


class _RestOfRoute(NamedTuple):
    """The best way to finish a request, from the end of a segment that a processor has just run."""

    seconds: float
    joules: float
    quickest_end: int  # where the quickest route leaves that processor
    cheapest_end: int


_Routes = dict[tuple[int, str], _RestOfRoute]


class ModelCosts:
    """`links` hold the transfer costs, and `live_bytes` what crosses the cut before each unit."""

    def __init__(
        self,
        analysis: Analysis,
        processors: Sequence[ProcessorState],
        times: Mapping[str, UnitTimes],
        links: Mapping[str, ProcessorProfile],
        live_bytes: Sequence[int],
    ) -> None:
        self.analysis = analysis
        self.units = analysis.units
        self.processors = {state.name: state for state in processors if state.name in analysis.able}
        self.times = dict(times)
        self.last_run = 0.0
        self._links = links
        self._live_bytes = live_bytes
        self._one_memory = len({state.memory for state in self.processors.values()}) == 1
        self._any_can_finish = self._one_memory and len(analysis.ends) == 1
        self._states = list(self.processors.values())
        taken: set[str] = set()
        self.side_by_side = 0  # how many of its requests can run at once
        for state in sorted(self._states, key=lambda state: len(state.resources)):
            self.side_by_side += taken.isdisjoint(state.resources)
            taken |= state.resources
        self._routes: dict[frozenset[str], tuple[dict[str, float], _Routes]] = {}
        self._finished = {
            (self.units, name): _RestOfRoute(
                self.hand_over(self.units, name, None), 0.0, self.units, self.units
            )
            for name in self.processors
        }

    def row(self, processor: ProcessorState) -> Row:
        return self.times[processor.name].at(processor.mhz, processor.clock_bin)

    def subgraphs(self, progress: Progress) -> list[Subgraph]:
        """Empty if the working processors cannot finish the request.

        A processor offers up to three: to where the quickest route and the cheapest route leave it, and as
        far as it can go.
        """
        if self._any_can_finish and not progress.avoid:
            states = (
                [self.processors[progress.wanted]] if progress.wanted in self.processors else self._states
            )
            ending = self._finished
            if found := [
                self._subgraph(state, progress, self.units, ending[self.units, state.name].seconds, 0.0)
                for state in states
                if state.failure is None
            ]:
                return found
        usable = {
            name: state
            for name, state in self.processors.items()
            if state.failure is None and name not in progress.avoid
        }
        routes = self._finished if len(self.analysis.ends) == 1 else self._current_routes(usable)
        found = []
        for name, state in usable.items():
            if self.analysis.reach(name, progress.unit) == progress.unit:
                continue
            if (
                progress.midway
                and progress.last_processor
                and state.memory != self.processors[progress.last_processor].memory
            ):
                continue
            found += self._on_processor(state, progress, routes, progress.wanted in usable)
        found = [subgraph for subgraph in found if subgraph.rest < math.inf]
        if progress.wanted not in usable:
            return found
        hardware = usable[progress.wanted].resources
        on_it = [subgraph for subgraph in found if subgraph.processor == progress.wanted]
        return on_it or [other for other in found if usable[other.processor].resources == hardware] or found

    def least_seconds(self, progress: Progress) -> float:
        """To finish on an idle machine. Zero if there is nothing to run, or nowhere to run it."""
        options = self.subgraphs(progress) if self.units else []
        return min((option.seconds + option.rest for option in options), default=0.0)

    def hand_over(self, unit: int, source: str | None, target: str | None) -> float:
        """Seconds to move a request before `unit`. None is the caller."""
        size = self._live_bytes[unit]
        if source == target:
            return 0.0
        if source and target and self.processors[source].memory == self.processors[target].memory:
            return _seconds(self._links[target].handover, size)
        down = _seconds(self._links[source].download, size) if source else 0.0
        up = _seconds(self._links[target].upload, size) + self._links[target].slice_seconds if target else 0.0
        return down + up + (_seconds(self._links[target].arrival, size) if source and target else 0.0)

    def _on_processor(
        self, state: ProcessorState, progress: Progress, routes: _Routes, pinned: bool
    ) -> list[Subgraph]:
        name, start = state.name, progress.unit
        first_end = self.analysis.segment_end(start)
        if pinned:
            ends = {self.analysis.reach(name, start) if name == progress.wanted else first_end}
        elif first_end == self.units:
            ends = {first_end}
        else:
            onward = routes[first_end, name]
            ends = {onward.quickest_end, onward.cheapest_end, self.analysis.reach(name, start)}
        found = [self._subgraph(state, progress, end, *routes[end, name][:2]) for end in sorted(ends)]
        if progress.midway and not pinned and not self._one_memory and start + 1 < first_end:
            # Finishing just this unit frees the request to move to another kind of processor.
            after = self.subgraphs(progress._replace(unit=start + 1, last_processor=name, midway=False))
            elsewhere = [other for other in after if self.processors[other.processor].memory != state.memory]
            if elsewhere:
                rest = min(other.seconds + other.rest for other in elsewhere)
                joules = min(other.joules for other in elsewhere)
                found.append(self._subgraph(state, progress, start + 1, rest, joules))
        return found

    def _subgraph(
        self, state: ProcessorState, progress: Progress, end: int, rest: float, joules: float
    ) -> Subgraph:
        seconds, own_joules = self._run(state, progress.unit, end)
        seconds += self.hand_over(progress.unit, progress.last_processor, state.name)
        return Subgraph(state.name, progress.unit, end, seconds, rest, own_joules + joules)

    def _run(self, state: ProcessorState, start: int, end: int) -> tuple[float, float]:
        row, slowdown = self.row(state), state.pace.slowdown
        seconds = row.time_to[end] - row.time_to[start]
        return seconds * slowdown, (row.energy_to[end] - row.energy_to[start]) * slowdown

    def _current_routes(self, usable: Mapping[str, ProcessorState]) -> _Routes:
        totals = {name: self._run(state, 0, self.units)[0] for name, state in usable.items()}
        key = frozenset(usable)
        if key in self._routes:
            before, routes = self._routes[key]
            if all(1 / _DRIFT < totals[name] / before[name] < _DRIFT for name in usable):
                return routes
        routes = self._find_routes(usable)
        self._routes[key] = totals, routes
        return routes

    def _find_routes(self, usable: Mapping[str, ProcessorState]) -> _Routes:
        """Backwards over the segments, as if every processor were free when its turn came."""
        routes = dict(self._finished)
        ends = self.analysis.ends
        for start, end in zip(ends[-2::-1], ends[:0:-1], strict=True):
            through = {}
            for name, state in usable.items():
                if self.analysis.reach(name, start) > start:
                    seconds, joules = self._run(state, start, end)
                    through[name] = seconds + routes[end, name].seconds, joules + routes[end, name].joules
            for name in usable:
                routes[start, name] = self._best_step(start, name, through, routes[end, name])
        return routes

    def _best_step(
        self, unit: int, source: str, through: Mapping[str, tuple[float, float]], staying: _RestOfRoute
    ) -> _RestOfRoute:
        seconds, joules = through.get(source, (math.inf, math.inf))
        stays = source in through
        quickest_end, cheapest_end = (staying.quickest_end, staying.cheapest_end) if stays else (unit, unit)
        for target, (other_seconds, other_joules) in through.items():
            moving = self.hand_over(unit, source, target)
            if moving + other_seconds < seconds:
                seconds, quickest_end = moving + other_seconds, unit
            moving_joules = moving * self.row(self.processors[target]).watts[unit]
            if moving_joules + other_joules < joules:
                joules, cheapest_end = moving_joules + other_joules, unit
        return _RestOfRoute(seconds, joules, quickest_end, cheapest_end)


def _seconds(transfer: Transfer, size: int) -> float:
    return transfer.seconds + transfer.seconds_per_byte * size
