"""Now and then a dropped request runs in the background after all, for its times alone.

An estimate that is too high would otherwise drop every request, and never be corrected.
"""

import math

from slicewright.pipeline.runtime.engine.future import RequestFuture
from slicewright.pipeline.runtime.engine.queues import Queue
from slicewright.pipeline.runtime.engine.work import Request
from slicewright.pipeline.runtime.engine.worker import Payload

_LEAST_GAP = 0.05


def is_due(dropped: Request, now: float) -> bool:
    variant = dropped.payload.variant
    if variant.probing or variant.removed or dropped.payload.future.processors or dropped.job:
        return False
    need = dropped.progress.model.least_seconds(dropped.progress)
    if not 0 < dropped.expires - dropped.arrival < need:  # then it was not the estimate that shut it out
        return False
    return now - dropped.progress.model.last_run >= max(5 * need, _LEAST_GAP)


def probe_for(dropped: Request, now: float, queue: Queue, future: RequestFuture) -> Request:
    variant = dropped.payload.variant
    variant.probing = True
    payload = Payload(variant, dropped.payload.inputs or variant.blank_inputs(), future, is_probe=True)
    return Request(variant.name, now, math.inf, dropped.progress, queue, payload=payload)
