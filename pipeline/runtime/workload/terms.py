"""Checks the streams against a scheduler before anything is played."""

from slicewright.pipeline.runtime.engine.scheduler import Scheduler
from slicewright.pipeline.runtime.engine.settings import request_terms
from slicewright.pipeline.runtime.workload.file import Workload, WorkloadError
from slicewright.targets.errors import SlicewrightError


def check_terms(workload: Workload, scheduler: Scheduler) -> None:
    for stream in workload.streams:
        try:
            request_terms(scheduler, stream.policy, stream.deadline_ms, stream.processor)
        except SlicewrightError as error:
            raise WorkloadError(f"In the stream {stream.name!r}: {error}") from None
