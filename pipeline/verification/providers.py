"""Tells a provider's rounding from a fault of our own, so that no layer is repaired in vain."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from slicewright.pipeline.runtime.route import LocalSlice
from slicewright.pipeline.verification.compare import Difference
from slicewright.pipeline.verification.errors import VerificationError

_REFERENCE = "CPUExecutionProvider"


def blame_providers(
    route: Sequence[LocalSlice], found: Difference, try_route: Callable[[Sequence[LocalSlice]], Difference]
) -> None:
    """For a route that has failed. Raises if it passes once the providers' slices run on the CPU."""
    suspects = {part.processor for part in route if part.processor.provider not in (None, _REFERENCE)}
    on_cpu = [
        part._replace(processor=replace(part.processor, provider=_REFERENCE))
        if part.processor in suspects
        else part
        for part in route
    ]
    if suspects and try_route(on_cpu).passed:
        names = " or ".join(sorted(processor.name for processor in suspects))
        raise VerificationError(
            f"{names} is not exact enough: output {found}, and is right with the same layers on the CPU. "
            "Ask for float32 in its `options` in the --platform file, or leave it out of the --targets."
        )
