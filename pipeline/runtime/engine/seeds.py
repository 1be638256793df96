"""A model's first estimates, from its profile, also for processors that the profile does not name."""

from collections.abc import Sequence
from itertools import accumulate

from slicewright.pipeline.planning.profile import FrequencyLevel, ModelSummary, ProcessorProfile, Profile
from slicewright.pipeline.runtime.engine.analyser import Analysis
from slicewright.pipeline.runtime.engine.costs import ModelCosts
from slicewright.pipeline.runtime.engine.estimator import Row, UnitTimes
from slicewright.pipeline.runtime.engine.work import ProcessorState

FALLBACK_SUFFIX = "/ort"  # `cpu@0/ort` is ONNX Runtime on the cores of `cpu@0`
_UNMEASURED_SECONDS = 20e-6  # low on purpose, so that no request is dropped on a guess
_SCALING = 0.85  # n cores are taken to be n ** _SCALING times as fast as one


def seed_costs(profile: Profile, analysis: Analysis, processors: Sequence[ProcessorState]) -> ModelCosts:
    times, links = {}, {}
    for state in processors:
        if state.name in analysis.able:
            source = nearest_profile(profile, state) or ProcessorProfile(name=state.name)
            times[state.name] = UnitTimes(_rows(profile, source, state))
            links[state.name] = source
    return ModelCosts(analysis, processors, times, links, live_bytes(profile.model))


def nearest_profile(profile: Profile, state: ProcessorState) -> ProcessorProfile | None:
    """The measured processor of the same kind that is most like this one."""

    def likeness(other: ProcessorProfile) -> tuple[bool, bool, int]:
        overlaps = not state.resources.isdisjoint(other.resources)
        return other.name == state.name, overlaps, -abs(len(other.resources) - len(state.resources))

    alike = [other for other in profile.processors if other.levels and kind(other.name) == kind(state.name)]
    return max(alike, key=likeness, default=None)


def kind(name: str) -> str:
    """Each provider of ONNX Runtime is a kind of its own here."""
    return "ort" if name.endswith(FALLBACK_SUFFIX) else name.partition("@")[0]


def live_bytes(model: ModelSummary) -> list[int]:
    """What is live before each unit, and after the last."""
    count = len(model.units)
    born = dict.fromkeys(model.inputs, 0)
    last_use = {}
    for number, unit in enumerate(model.units):
        born.update(dict.fromkeys(unit.outputs, number + 1))
        last_use.update(dict.fromkeys(unit.inputs, number))
    last_use.update(dict.fromkeys(model.outputs, count))
    changes = [0] * (count + 2)
    for name in born.keys() & last_use.keys():
        changes[born[name]] += model.tensor_bytes[name]
        changes[last_use[name] + 1] -= model.tensor_bytes[name]
    return list(accumulate(changes))[:-1]


def _rows(profile: Profile, source: ProcessorProfile, state: ProcessorState) -> list[Row]:
    cores, their_cores = _cores(state.resources), _cores(source.resources)
    share = cores / their_cores if cores and their_cores else 1.0

    def row(level: FrequencyLevel, mhz: float | None) -> Row:
        seconds = [_UNMEASURED_SECONDS if time is None else time / share**_SCALING for time in level.seconds]
        if level.watts is None:  # energy then counts the time of each core or device that is kept busy
            return Row(mhz, seconds, [len(state.resources)] * len(seconds))
        return Row(mhz, seconds, [watts * share + profile.idle_watts for watts in level.watts])

    if not source.levels:
        return [row(FrequencyLevel(seconds=[None] * len(profile.model.units)), state.mhz)]
    clocked = [level for level in source.levels if level.mhz is not None]
    if state.mhz is None or not clocked:
        return [row(source.levels[source.current], state.mhz)]
    return [row(level, level.mhz) for level in clocked]


def _cores(resources: Sequence[str] | frozenset[str]) -> int:
    return sum(resource.startswith("core ") for resource in resources)
