"""What a GPU kernel is: launches, one after the other, over flat buffers that someone else allocates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from slicewright.schedules.gpu.block import Block
from slicewright.targets.micro_kernels import MicroKernel


class UnsupportedError(Exception):
    """No GPU kernel can be made for a layer, which then stays on the other processors."""


@dataclass(frozen=True)
class Stage:
    """One launch of `blocks` blocks of `threads` threads, which run what `write` puts in a `Block`."""

    name: str
    blocks: int
    threads: int
    write: Callable[[Block], None]


class Kernel(Protocol):
    """A frozen dataclass. Its buffers are numbered: the inputs, the outputs, then the temporaries.

    Every buffer is aligned to 16 bytes, and nothing outside it is read.
    """

    @property
    def temporaries(self) -> tuple[int, ...]:
        """The bytes of each buffer that only the stages use."""

    def stages(self) -> Sequence[Stage]: ...

    def pack(self, operand: int, constant: np.ndarray) -> np.ndarray:
        """The constant input number `operand` as the kernel reads it."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def rounded_weights(weights: np.ndarray, micro: MicroKernel) -> np.ndarray:
    """As `sums.rounded` makes them, for a kernel that copies them to shared memory unseen."""
    if micro.rounds_to != "tf32":
        return weights
    nearest = ((weights.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return np.where(np.isfinite(weights), nearest, weights)


def padded_columns(matrices: np.ndarray, dtype: str) -> np.ndarray:
    """Zeros after the last axis, up to a multiple of four, so that every row is read in whole quads."""
    padding = [(0, 0)] * (matrices.ndim - 1) + [(0, -matrices.shape[-1] % 4)]
    return np.pad(matrices.astype(dtype, copy=False), padding)
