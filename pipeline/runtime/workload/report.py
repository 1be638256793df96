"""The figures of a played workload, as `slicewright workload --json` prints them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from slicewright.pipeline.runtime.workload.file import Stream
from slicewright.pipeline.runtime.workload.timeline import Fate, RequestRecord, Timeline

VERSION = 1
FATES: tuple[Fate, ...] = ("completed", "dropped", "refused", "failed", "skipped")


def summarise(timeline: Timeline, processors: Sequence[str], simulated: bool) -> dict[str, Any]:
    """Rates and use cover `duration_s` alone. Latencies and deadlines also count what finished after it."""
    seconds = timeline.workload.duration_s or max((record.ended for record in timeline.records), default=0.0)
    by_stream = defaultdict(list)
    for record in timeline.records:
        by_stream[record.stream.name].append(record)
    busy = dict.fromkeys(processors, 0.0)
    for span in timeline.spans:
        busy[span.processor] += max(min(span.ended, seconds) - span.began, 0.0)
    return {
        "version": VERSION,
        "figures": "simulated" if simulated else "measured",
        "seconds": seconds,
        "streams": {
            stream.name: _figures(stream, by_stream[stream.name], seconds)
            | {"error": timeline.errors.get(stream.name)}
            for stream in timeline.workload.streams
        },
        "processors": {name: {"use": time / seconds if seconds else 0.0} for name, time in busy.items()},
    }


def _figures(stream: Stream, records: Sequence[RequestRecord], seconds: float) -> dict[str, Any]:
    fates = Counter(record.fate for record in records)
    completed = [record for record in records if record.fate == "completed"]
    latencies = [(record.ended - record.arrival) * 1e3 for record in completed]
    figures: dict[str, Any] = {"requests": len(records)} | {fate: fates[fate] for fate in FATES}
    for rank in (50, 95, 99):
        figures[f"p{rank}_ms"] = (
            float(np.percentile(latencies, rank, method="inverted_cdf")) if completed else None
        )
    met = sum(record.ended <= record.deadline for record in completed)
    # Over all requests, so that one which was dropped, refused or skipped is a miss.
    figures["deadlines_met"] = met / len(records) if stream.deadline_ms and records else None
    figures["per_second"] = sum(record.ended <= seconds for record in completed) / seconds if seconds else 0.0
    return figures
