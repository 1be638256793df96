"""PyTorch modules that train through Slicewright's Winograd kernels. They need the extra `torch`."""

from slicewright.pipeline.standalone.torch_modules import Conv2d

__all__ = ["Conv2d"]
