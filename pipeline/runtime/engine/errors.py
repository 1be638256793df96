"""How a request, or a call to the engine, can fail."""

from slicewright.targets.errors import SlicewrightError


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
    cause = "it was not finished by then"
    if left > 0:
        cause = f"it needed an estimated {need * 1e3:.3g} ms more, with {left * 1e3:.3g} ms left"
    return DeadlineMissed(
        f"A request for {model!r} missed its deadline of {allowed * 1e3:.4g} ms: {cause}. "
        "Pass run_late=True to get the result anyway."
    )
