"""CPU kernels for every operator that has no schedule of its own."""

from slicewright.schedules.cpu.generic.kernel import generic_kernel

__all__ = ["generic_kernel"]
