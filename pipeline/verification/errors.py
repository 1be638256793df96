"""Verification's error."""

from slicewright.targets.errors import SlicewrightError


class VerificationError(SlicewrightError):
    """The compiled model differs from ONNX Runtime beyond repair, or the given samples are unusable."""
