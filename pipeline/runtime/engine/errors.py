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
