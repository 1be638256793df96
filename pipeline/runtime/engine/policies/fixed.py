"""Oldest first, on the processor that the request names. Others only get what that one cannot run."""

from slicewright.pipeline.runtime.engine.policies.latency import Latency


class Fixed(Latency):
    """A request that names a processor is offered no other while that one can go on, under any policy."""
