"""Workloads that stand for several layers. A back end has a kernel for one, or else runs its parts."""

from dataclasses import dataclass

from slicewright.schedules.workloads import Epilogue


@dataclass(frozen=True)
class PooledConv:
    """Parts: a convolution, and the 2x2 maximum of its output, which nothing else reads."""


@dataclass(frozen=True)
class NormalisedConv:
    """Parts: a convolution, its InstanceNormalization and, if it has any operations, the activation."""

    epsilon: float
    parameters: tuple[int, int]  # where the scale and shift are among the normalisation's inputs
    activation: Epilogue


Composite = PooledConv | NormalisedConv
