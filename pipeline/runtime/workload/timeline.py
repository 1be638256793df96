"""When each request of a workload arrives, and what became of it. Times are seconds from the start.

Arrivals are open-loop: a request is timed from when it was due, however late the engine or the player is.
"""

import heapq
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Literal, NamedTuple

from slicewright.pipeline.runtime.engine.errors import DeadlineMissed, QueueFull
from slicewright.pipeline.runtime.workload.file import MAX_REQUESTS, Stream, Workload, WorkloadError

Fate = Literal["pending", "completed", "dropped", "refused", "failed", "skipped"]

_RETRY_SECONDS = 1e-3  # or a back-to-back stream that fails at once would spin


@dataclass(eq=False, slots=True)
class RequestRecord:
    stream: Stream
    number: int
    arrival: float
    ended: float = math.inf
    fate: Fate = "pending"

    @property
    def deadline(self) -> float:
        return math.inf if self.stream.deadline_ms is None else self.arrival + self.stream.deadline_ms / 1e3

    def milliseconds_left(self, now: float) -> float | None:
        return None if self.stream.deadline_ms is None else (self.deadline - now) * 1e3


class Span(NamedTuple):
    """Units `start` to `end - 1` of a request on a processor. It may have stopped inside unit `end`."""

    processor: str
    stream: str
    start: int
    end: int
    began: float
    ended: float


class Timeline:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.records: list[RequestRecord] = []
        self.spans: list[Span] = []
        self.errors: dict[str, str] = {}  # the first of each stream
        self.outstanding = 0
        self._until = workload.duration_s or math.inf
        self._due: list[tuple[float, int, Stream, int]] = []
        self._order = count()
        self._followers = {
            stream.name: [other for other in workload.streams if stream.name in other.after]
            for stream in workload.streams
        }
        self._joining: dict[tuple[str, int], list[RequestRecord]] = {}
        self._random = {
            stream.name: random.Random(f"{workload.seed} {stream.name}") for stream in workload.streams
        }
        for stream in workload.streams:
            if not stream.after:
                first = self._gap(stream) if stream.arrival == "poisson" else 0.0
                self._plan(stream, 0, stream.start_ms / 1e3 + first)

    @property
    def next_arrival(self) -> float:
        return self._due[0][0] if self._due else math.inf

    @property
    def finished(self) -> bool:
        return not self._due and not self.outstanding

    def arrivals(self, now: float) -> Iterator[RequestRecord]:
        """The requests that are due. Each must be given to `end`, sooner or later."""
        while self._due and self._due[0][0] <= now:
            due, _, stream, number = heapq.heappop(self._due)
            if stream.arrival == "periodic":
                self._plan(stream, number + 1, stream.start_ms / 1e3 + (number + 1) * stream.period)
            elif stream.arrival == "poisson":
                self._plan(stream, number + 1, due + self._gap(stream))
            self.outstanding += 1
            yield self._record(stream, number, due)

    def end(self, record: RequestRecord, when: float, error: BaseException | None) -> None:
        self.outstanding -= 1
        record.ended, record.fate = when, _fate(error)
        stream = record.stream
        if record.fate == "failed":
            self.errors.setdefault(stream.name, str(error))
        if stream.arrival == "back-to-back":
            self._plan(stream, record.number + 1, when if error is None else when + _RETRY_SECONDS)
        ended = [record]
        while ended:
            ended += self._release_followers(ended.pop())

    def _release_followers(self, record: RequestRecord) -> Iterator[RequestRecord]:
        """Request n follows request n of each stream before it. Yields those that are skipped instead."""
        for stream in self._followers[record.stream.name]:
            if stream.count and record.number >= stream.count:
                continue
            before = self._joining.setdefault((stream.name, record.number), [])
            before.append(record)
            if len(before) < len(stream.after):
                continue
            del self._joining[stream.name, record.number]
            when = max(other.ended for other in before)
            if all(other.fate == "completed" for other in before):
                heapq.heappush(self._due, (when, next(self._order), stream, record.number))
            else:
                skipped = self._record(stream, record.number, when)
                skipped.ended, skipped.fate = when, "skipped"
                yield skipped

    def _record(self, stream: Stream, number: int, arrival: float) -> RequestRecord:
        if len(self.records) >= 1.01 * MAX_REQUESTS:  # Poisson streams vary about the number that was checked
            raise WorkloadError(f"The streams make over {MAX_REQUESTS:,} requests. Shorten `duration_s`.")
        self.records.append(RequestRecord(stream, number, arrival))
        return self.records[-1]

    def _plan(self, stream: Stream, number: int, due: float) -> None:
        if due < self._until - 1e-9 and number < (stream.count or math.inf):
            heapq.heappush(self._due, (due, next(self._order), stream, number))

    def _gap(self, stream: Stream) -> float:
        return self._random[stream.name].expovariate(1 / stream.period)


def _fate(error: BaseException | None) -> Fate:
    if error is None:
        return "completed"
    if isinstance(error, DeadlineMissed):
        return "dropped"
    return "refused" if isinstance(error, QueueFull) else "failed"
