"""Single layers on which f is fitted and judged."""

from dataclasses import dataclass

from slicewright.pipeline.backends.device.lower import at_precision
from slicewright.pipeline.precision import PRECISIONS
from slicewright.schedules.gpu.space import GpuProblem
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.gpu.winograd.search import LARGEST_TILE
from slicewright.schedules.workloads import Conv, Epilogue, Operation, TensorType, View, Window


@dataclass(frozen=True)
class Layer:
    """A convolution of square images, with a bias and an activation. A dense layer is a pointwise one."""

    precision: str
    batch: int
    channels: int
    filters: int
    side: int
    size: int = 1
    stride: int = 1
    residual: bool = False

    def problem(self, spec: GpuSpec) -> GpuProblem:
        spec = at_precision(spec, self.precision, PRECISIONS[self.precision])
        image = (self.batch, self.channels, self.side, self.side)
        made = TensorType((self.batch, self.filters, *[self.side // self.stride] * 2))
        steps = [("Add", (0, 1)), ("Relu", (2,))]
        if self.residual:
            steps = [("Add", (0, 1)), ("Add", (3, 2)), ("Relu", (4,))]
        operations = tuple(Operation(op, inputs, (made,)) for op, inputs in steps)
        epilogue = Epilogue(("channel", "full")[: 1 + self.residual], operations)
        window = Window((self.size,) * 2, (self.stride,) * 2, pads=(self.size // 2,) * 4)
        given, output = (
            View.dense(TensorType(x, spec.weight_type), (0, 2, 3, 1)) for x in (image, made.shape)
        )
        if self.channels == 3:
            given = View.dense(TensorType(image))  # as the caller's array lies
        inputs = (given, *[output] * (2 + self.residual))
        return GpuProblem(Conv(image, made.shape, window, 1, epilogue), inputs, (output,), spec, LARGEST_TILE)


# Channels in and out, the input's side, the filter's, the stride, and whether there is a residual.
_SHAPES = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3),
    (64, 256, 56, 1, 1, True),
    (256, 64, 56),
    (128, 128, 28, 3, 1, True),
    (128, 128, 56, 3, 2),
    (128, 512, 28, 1, 1, True),
    (512, 1024, 28, 1, 2),
    (256, 256, 14, 3),
    (1024, 256, 14),
    (512, 512, 7, 3),
    (512, 2048, 7, 1, 1, True),
    (384, 1152, 14),
    (1536, 384, 14, 1, 1, True),
    (768, 3072, 11),
    (3072, 768, 11, 1, 1, True),
    (768, 768, 11, 1, 1, True),
    (256, 256, 56, 3),
    (96, 24, 56),
    (160, 960, 7),
    (2048, 1000, 1),
]
LAYERS = [Layer(p, batch, *x) for p in ("float16", "tf32", "float32") for batch in (16, 1) for x in _SHAPES]
