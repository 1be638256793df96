"""A played workload in Chrome's trace format, which Perfetto opens: a track a processor or stream."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from slicewright.pipeline.runtime.workload.timeline import Timeline
from slicewright.targets.files import write_file

_PROCESSORS, _REQUESTS = 1, 2  # the format's process numbers, which Perfetto shows as groups


def write_trace(path: Path, timeline: Timeline, processors: Sequence[str], simulated: bool) -> None:
    label = "simulated" if simulated else "measured"
    trace = {
        "traceEvents": list(_events(timeline, processors, label)),
        "displayTimeUnit": "ms",
        "otherData": {"figures": label},
    }
    write_file(path, json.dumps(trace))


def _events(timeline: Timeline, processors: Sequence[str], label: str) -> Iterator[dict[str, Any]]:
    for group, name in ((_PROCESSORS, "Processors"), (_REQUESTS, "Requests")):
        yield {
            "ph": "M",
            "name": "process_name",
            "pid": group,
            "tid": 0,
            "args": {"name": f"{name} ({label})"},
        }
    tracks = {name: number for number, name in enumerate(processors, _REQUESTS + 1)}
    for name, track in tracks.items():
        yield {"ph": "M", "name": "thread_name", "pid": _PROCESSORS, "tid": track, "args": {"name": name}}
    for span in timeline.spans:
        yield {
            "ph": "X",
            "cat": "subgraph",
            "name": span.stream,
            "pid": _PROCESSORS,
            "tid": tracks[span.processor],
            "ts": _microseconds(span.began),
            "dur": _microseconds(span.ended) - _microseconds(span.began),
            "args": {"processor": span.processor, "start": span.start, "end": span.end},
        }
    for number, record in enumerate(timeline.records):
        common = {
            "cat": "request",
            "name": record.stream.name,
            "id": number,
            "pid": _REQUESTS,
            "tid": _REQUESTS,
        }
        late = record.fate == "completed" and record.ended > record.deadline
        details = {"number": record.number, "fate": "late" if late else record.fate}
        yield {"ph": "b", "ts": _microseconds(record.arrival), "args": details} | common
        yield {"ph": "e", "ts": _microseconds(record.ended)} | common


def _microseconds(seconds: float) -> int:
    """Whole ones, so that rounding never makes two neighbours on a track overlap."""
    return round(seconds * 1e6)
