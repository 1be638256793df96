"""What running a bundle can raise, beside `BundleError`."""

from slicewright.targets.errors import SlicewrightError


class InputError(SlicewrightError, ValueError):
    """An input with a wrong name, shape or dtype."""


class IndexOutOfRange(InputError, IndexError):
    """An input whose values index past the end of a tensor."""


class DeviceError(SlicewrightError):
    """A GPU or an OpenCL device cannot run this bundle. The other processors still can."""


class OrtError(SlicewrightError):
    """ONNX Runtime cannot run some units on the provider that was asked for."""
