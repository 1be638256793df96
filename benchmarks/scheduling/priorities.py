"""Finds the traffic's best fixed priorities, by trying every order on ideal threads and a virtual clock."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

from scheduling.traffic import CORE_COUNT, STREAMS, Arrival

THREADS_A_STREAM = CORE_COUNT  # so that a burst can use every core
_MARGINS = (1.0, 1.5)


class Priorities(NamedTuple):
    order: tuple[str, ...]  # the streams, highest first
    margin: float  # a thread skips a request that has less than this many times its model's time left


def best_priorities(loads: Sequence[Sequence[Arrival]], alone: Mapping[str, float]) -> Priorities:
    """Those that finish the most requests of all `loads` in time."""
    choices = (Priorities(order, margin) for order in permutations(STREAMS) for margin in _MARGINS)
    return max(choices, key=lambda choice: sum(in_time(load, alone, choice) for load in loads))


def in_time(load: Sequence[Arrival], alone: Mapping[str, float], priorities: Priorities) -> int:
    """The highest threads always run, and switching or moving between cores costs nothing."""
    coming, now, met = deque(load), 0.0, 0
    waiting = {name: deque[Arrival]() for name in priorities.order}
    threads: dict[str, list[list[float]]] = {name: [] for name in priorities.order}  # work left, deadline
    while True:
        running = []
        for name, own in threads.items():
            time = alone[STREAMS[name].model]
            while waiting[name] and len(own) < THREADS_A_STREAM and len(running) + len(own) < CORE_COUNT:
                if (deadline := waiting[name].popleft().deadline) - now >= priorities.margin * time:
                    own.append([time, deadline])
            running += [(own, work) for work in own][: CORE_COUNT - len(running)]
        steps = [work[0] for _, work in running] + ([coming[0].due - now] if coming else [])
        if not steps:
            return met
        step = min(steps)
        now += step
        for own, work in running:
            work[0] -= step
            if work[0] <= 1e-12:
                own.remove(work)
                met += now <= work[1]
        while coming and coming[0].due <= now + 1e-12:
            waiting[coming[0].stream].append(coming.popleft())
