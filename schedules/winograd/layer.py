"""One pass of one convolution, as a stand-alone kernel computes it on any target. No TVM is imported here."""

import math
from dataclasses import dataclass
from typing import Literal

from slicewright.schedules.winograd.transforms import LARGEST_TILE
from slicewright.schedules.workloads import Shape, TensorType, View
from slicewright.targets.errors import SlicewrightError

Pass = Literal["forward", "backward-data", "backward-weights"]
Layout = Literal["nchw", "nhwc"]
Normalisation = Literal["batch", "instance"]

MOST_ELEMENTS = 2**31 - 1  # of one tensor


@dataclass(frozen=True)
class Argument:
    name: str
    role: Literal["input", "output"]
    view: View  # without gaps


@dataclass(frozen=True)
class KernelLayer:
    """A float32 convolution with stride 1 and one group. The shapes are the forward pass's, in every pass."""

    input: Shape  # N, C, H, W
    filter: Shape  # K, C, R, S; it always lies in this order
    pad: tuple[int, int] = (0, 0)  # above and below, left and right
    direction: Pass = "forward"
    layout: Layout = "nchw"  # how the images lie
    bias: bool = False
    normalise: Normalisation | None = None
    epsilon: float = 1e-5
    fixed_filters: bool = False  # a call without filters uses the last ones, so f leaves their transform out

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise SlicewrightError(problem)

    def _problem(self) -> str | None:
        if len(self.input) != 4 or len(self.filter) != 4 or min(*self.input, *self.filter) < 1:
            return f"The input {self.input} and the filter {self.filter} must each be four positive numbers."
        if self.input[1] != self.filter[1]:
            return f"The input has {self.input[1]} channels, but the filter has {self.filter[1]}."
        if not 1 < max(self.size) < LARGEST_TILE:
            return f"Winograd kernels are for filters whose longer side is 2 to {LARGEST_TILE - 1}."
        if min(self.pad) < 0:
            return "The padding must not be negative."
        if min(self.output) < 1:
            return f"The filter {self.size} is larger than the padded image."
        if max(map(math.prod, (self.input, self.filter, self.output))) > MOST_ELEMENTS:
            return f"A tensor may have at most {MOST_ELEMENTS:,} elements."
        if self.direction != "forward" and (self.bias or self.normalise):
            return "Only the forward pass takes a bias or normalises."
        if self.fixed_filters and (self.direction == "backward-weights" or self.normalise):
            return "Fixed filters are for the forward and backward-data passes, without normalisation."
        if not 0 <= self.epsilon < math.inf:
            return "Epsilon must be a finite number that is not negative."
        return None

    @property
    def size(self) -> tuple[int, int]:
        return self.filter[2], self.filter[3]

    @property
    def output(self) -> Shape:
        axes = zip(self.input[2:], self.pad, self.size, strict=True)
        return self.input[0], self.filter[0], *(extent + 2 * pad - size + 1 for extent, pad, size in axes)

    def tile(self, t: int) -> tuple[int, int]:
        """The height and width of input tiles of `t`, cut down where the image or the filter needs less."""
        height, width = (
            min(t, max(extent, 2) + size - 1) if size > 1 else 1
            for extent, size in zip(self.output[2:], self.size, strict=True)
        )
        return height, width

    @property
    def arguments(self) -> list[Argument]:
        """Inputs, then outputs, in the order of a call."""
        order = (0, 2, 3, 1) if self.layout == "nhwc" else None
        source, result = (View.dense(TensorType(shape), order) for shape in (self.input, self.output))
        filters, channels = View.dense(TensorType(self.filter)), View(self.filter[:1], (1,))
        if self.direction == "backward-data":
            inputs, outputs = {"output_gradient": result, "filters": filters}, {"input_gradient": source}
        elif self.direction == "backward-weights":
            inputs, outputs = {"input": source, "output_gradient": result}, {"filter_gradient": filters}
        else:
            inputs, outputs = {"input": source, "filters": filters}, {"output": result}
        if self.bias:
            inputs["bias"] = channels
        if self.normalise:
            moments = channels if self.normalise == "batch" else View.dense(TensorType(self.output[:2]))
            inputs |= {"scale": channels, "shift": channels}
            outputs |= {"mean": moments, "variance": moments}  # the variance is the biased one
        return [
            *(Argument(name, "input", view) for name, view in inputs.items()),
            *(Argument(name, "output", view) for name, view in outputs.items()),
        ]
