"""The frontend's error."""

from slicewright.targets.errors import SlicewrightError


class ModelError(SlicewrightError):
    """The model, or what the user said about its inputs, cannot be used."""


def brief(error: BaseException) -> str:
    """A library's message on one line of readable length."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else f"{text[:150]} ... {text[-250:]}"
