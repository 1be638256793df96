"""PyTorch modules that train through Slicewright's Winograd kernels. They need the extra `torch`."""

from slicewright.targets.installation import naming_what_to_install

with naming_what_to_install():
    from slicewright.pipeline.standalone.torch_modules import Conv2d

__all__ = ["Conv2d"]
