"""A convolution as CPU kernels see it: a workload whose tensors have their places in memory."""

from dataclasses import dataclass, field

from slicewright.schedules.cpu.output import result_types
from slicewright.schedules.workloads import Epilogue, Ranges, Shape, View, Window


@dataclass(frozen=True)
class Convolution:
    """Operands: the image, the filters (K, C/groups, R, S), the epilogue's tensors, the output.

    The output's shape, not the bottom and right pads, says how far the window goes.

    With `ranges`, the image's zero point is one more operand, after the filters. Those come less their own
    zero points, and `filter_type` is int16 if they then no longer fit in int8.
    """

    source: View
    output: View  # channels lie next to each other here and in `residuals`
    lanes: int
    window: Window
    groups: int = 1
    epilogue: Epilogue = field(default_factory=Epilogue)
    residuals: tuple[View, ...] = ()  # the epilogue's "full" operands
    filter_type: str = "float32"
    ranges: Ranges | None = None

    @property
    def operand_types(self) -> list[str]:
        zero_point = [self.source.dtype] if self.ranges else []
        return [self.source.dtype, self.filter_type, *zero_point, *result_types(self.epilogue, self.results)]

    @property
    def results(self) -> tuple[View, ...]:
        return (*self.residuals, self.output)

    @property
    def group_channels(self) -> int:
        return self.source.shape[1] // self.groups

    @property
    def group_filters(self) -> int:
        return self.output.shape[1] // self.groups

    @property
    def padded_filters(self) -> int:
        """A group's filters, rounded up to whole vectors."""
        return -(-self.group_filters // self.lanes) * self.lanes

    @property
    def reach(self) -> Shape:
        """The height and width that the windows cover, padding included."""
        window = self.window
        axes = zip(self.output.shape[2:], window.strides, window.size, window.dilations, strict=True)
        return tuple(
            (count - 1) * stride + (size - 1) * dilation + 1 for count, stride, size, dilation in axes
        )
