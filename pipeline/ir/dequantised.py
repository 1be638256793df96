"""The 8-bit values that a float32 constant was made from, which integer kernels read in its place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

BYTES = ("int8", "uint8")


@dataclass(frozen=True, eq=False)
class Dequantised:
    """The constant is `(steps - zero) * scale`. All three have its rank."""

    steps: np.ndarray
    zero: np.ndarray
    scale: np.ndarray

    def rearranged(self, view: Callable[[np.ndarray], np.ndarray]) -> "Dequantised":
        """For a transpose or a reshape of the constant."""

        def follow(parameter: np.ndarray) -> np.ndarray:
            spread = view(np.broadcast_to(parameter, self.steps.shape))
            return spread[tuple(slice(None) if stride else slice(1) for stride in spread.strides)]

        return Dequantised(view(self.steps), follow(self.zero), follow(self.scale))

    def varies_only_along(self, axis: int) -> bool:
        return self.scale.size == self.scale.shape[axis] and self.zero.size == self.zero.shape[axis]

    def centred(self) -> np.ndarray:
        """The steps less their zero points: int8 if they fit in it, else int16."""
        if self.steps.dtype == np.int8 and not self.zero.any():
            return self.steps
        wide = self.steps.astype(np.int16) - self.zero
        return wide.astype(np.int8) if wide.min() >= -128 and wide.max() <= 127 else wide
