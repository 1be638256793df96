"""How a request, or a call to the engine, can fail."""

from slicewright.targets.errors import SlicewrightError

_RUN_LATE = "Pass run_late=True to get the result anyway."


class DeadlineMissed(SlicewrightError):
    """The request could no longer finish by its deadline, and was dropped."""


class QueueFull(SlicewrightError):
    """The policy's queue holds as many unfinished requests as it may."""


class EngineClosed(SlicewrightError, RuntimeError):
    """The engine was closed, or the model was unregistered."""


class ProcessorFailed(SlicewrightError):
    """A processor failed, and no other can finish the request."""


class SettingError(SlicewrightError, ValueError):
    """A wrong argument to the engine."""


def deadline_missed(model: str, allowed: float, left: float, need: float) -> DeadlineMissed:
    """Times are seconds."""
    if allowed <= 0:
        return DeadlineMissed(f"A request for {model!r} had no time left when it arrived. {_RUN_LATE}")
    cause = "it was not finished by then"
    if left > 0:
        cause = f"it needed an estimated {need * 1e3:.3g} ms more, with {left * 1e3:.3g} ms left"
    return DeadlineMissed(
        f"A request for {model!r} missed its deadline of {allowed * 1e3:.4g} ms: {cause}. {_RUN_LATE}"
    )


def chain_missed(chain: str, allowed: float, stage: str) -> DeadlineMissed:
    return DeadlineMissed(
        f"The chain {chain} could not keep its deadline of {allowed * 1e3:.4g} ms, and was dropped at "
        f"{stage!r}. {_RUN_LATE}"
    )
