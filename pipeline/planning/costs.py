"""A profile as arrays: what it costs to give a unit to an option, which is a processor at a frequency.

A cost is a vector: time, energy, the time that each resource is busy, and the bytes held by each processor
that has a memory limit. A placement is an option for each unit, and its cost is a sum of such vectors.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from slicewright.pipeline.planning.crossings import find_crossings
from slicewright.pipeline.planning.profile import FrequencyLevel, ProcessorProfile, Profile, Transfer

TIME, ENERGY = 0, 1
_MOST_CELLS = 10_000_000  # rows times options


@dataclass(frozen=True)
class Option:
    processor: ProcessorProfile
    level: FrequencyLevel


def list_options(profile: Profile, any_frequency: bool) -> list[Option]:
    return [
        Option(processor, level)
        for processor in profile.processors
        for index, level in enumerate(processor.levels)
        if any_frequency or index == processor.current
    ]


class Costs:
    """Arrays are indexed by unit or by row of `crossings`, then by option, then by part of the cost."""

    def __init__(self, profile: Profile, options: Sequence[Option]) -> None:
        self.profile = profile
        self.options = list(options)
        self.count = len(profile.model.units)
        processors = [option.processor for option in options]
        seconds = np.array([option.level.seconds for option in options], float).T
        self.allowed = ~np.isnan(seconds)
        self.run = np.nan_to_num(seconds)

        self.same_processor = _equal(processor.name for processor in processors)
        self.same_memory = _equal(processor.memory or (processor.name,) for processor in processors)
        self.crossings = find_crossings(
            profile.model, bool(self.same_memory.all()), _MOST_CELLS // len(options)
        )
        upload = _rates(processor.upload for processor in processors)
        download = _rates(processor.download for processor in processors)
        unit_seconds = self.run + self.crossings.returned @ download
        self.slice_seconds = np.array([processor.slice_seconds for processor in processors])
        self.arriving = (
            unit_seconds + self.crossings.read @ upload + self.slice_seconds
        )  # from another memory
        arrival = _rates(processor.arrival for processor in processors)
        self.arriving[1:] += arrival[0] + np.outer(self.crossings.live_bytes[1:-1], arrival[1])
        self.staying = self.crossings.copied_in @ upload
        self.staying[: len(self.crossings.next_row)] += np.repeat(
            unit_seconds, np.diff(self.crossings.first_row[:-1]), axis=0
        )
        self.leaving = self.crossings.copied_out @ download

        handover = _rates(processor.handover for processor in processors)
        switch = np.array([processor.switch_seconds for processor in processors]) * ~np.eye(
            len(options), dtype=bool
        )
        self._change = np.where(self.same_processor, switch, self.slice_seconds + handover[0])
        self._change_per_byte = np.where(self.same_processor, 0.0, handover[1])
        self._lay_out_vectors(processors)

    def _lay_out_vectors(self, processors: list[ProcessorProfile]) -> None:
        busy = _resources(processors)
        limited = {
            processor.name: processor for processor in processors if processor.memory_limit is not None
        }
        self.loads = range(2, 2 + len(busy))
        self.limited = dict(enumerate(limited.values(), self.loads.stop))
        shape = (self.count, len(processors), self.loads.stop + len(limited))
        self.per_second = np.zeros(shape)
        self.per_second[..., TIME] = 1.0
        self.per_second[..., self.loads] = busy.T
        for index, option in enumerate(self.options):
            self.per_second[:, index, ENERGY] = np.add(option.level.watts or 0.0, self.profile.idle_watts)
        self.held = np.zeros(shape)
        self.start = np.zeros(shape[-1])
        self.start[[TIME, ENERGY]] = np.array([1.0, self.profile.idle_watts]) * self.profile.call_seconds
        for part, processor in self.limited.items():
            self.held[:, self.on(processor.name), part] = np.reshape(processor.weight_bytes or 0, (-1, 1))
            self.start[part] = processor.working_bytes

    def on(self, processor: str) -> np.ndarray:
        """Which options are that processor's."""
        return np.array([option.processor.name == processor for option in self.options])

    def only(self, allowed: np.ndarray) -> Self:
        narrowed = copy(self)
        narrowed.allowed = self.allowed & allowed
        return narrowed

    def with_slice_penalty(self, seconds: float) -> Self:
        dearer = copy(self)
        dearer.arriving = self.arriving + seconds
        dearer._change = self._change + seconds * ~self.same_processor
        return dearer

    def part(self, index: int) -> np.ndarray:
        """The weights that pick one part of a cost."""
        return np.eye(len(self.start))[index]

    def change(self, cut: int) -> np.ndarray:
        """Seconds to go from one option to another within a memory."""
        return self._change + self._change_per_byte * self.crossings.live_bytes[cut]

    def seconds(self, placement: np.ndarray) -> np.ndarray:
        """By unit, with the transfers and switches that fall to it."""
        seconds = np.zeros(self.count)
        row, previous = 0, None
        for unit, option in enumerate(placement.tolist()):
            if previous is not None and self.same_memory[previous, option]:
                seconds[unit] = self.staying[row, option]
                if previous != option:
                    seconds[unit] += self.change(unit)[previous, option]
                row = self.crossings.next_row[row]
            else:
                if previous is not None:
                    seconds[unit - 1] += self.leaving[row, previous]
                seconds[unit] = self.arriving[unit, option]
                row = self.crossings.first_row[unit + 2] - 1
            previous = option
        return seconds

    def total(self, placement: np.ndarray) -> np.ndarray:
        chosen = np.arange(self.count), placement
        return self.start + self.seconds(placement) @ self.per_second[chosen] + self.held[chosen].sum(axis=0)


def _equal(keys: Iterable[object]) -> np.ndarray:
    listed = list(keys)
    return np.array([[first == second for second in listed] for first in listed])


def _rates(transfers: Iterable[Transfer]) -> np.ndarray:
    return np.array([(transfer.seconds, transfer.seconds_per_byte) for transfer in transfers]).T


def _resources(processors: list[ProcessorProfile]) -> np.ndarray:
    """By resource and option, whether it is busy. One that is busy only when another is needs no row."""
    users: dict[str, set[int]] = {}
    for index, processor in enumerate(processors):
        for resource in processor.resources or [processor.name]:
            users.setdefault(resource, set()).add(index)
    groups = list(dict.fromkeys(map(frozenset, users.values())))
    widest = [group for group in groups if not any(group < other for other in groups)]
    return np.array([[index in group for index in range(len(processors))] for group in widest], float)
