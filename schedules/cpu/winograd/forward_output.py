"""The forward pass's output transform: a tile's sums become pixels, which are finished and stored."""

from collections.abc import Sequence

from tvm import tirx

from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    divide,
    minimum,
)
from slicewright.schedules.cpu.output import Output
from slicewright.schedules.cpu.winograd.forward_layout import ForwardLayout
from slicewright.schedules.cpu.winograd.tiles import Patch, multiply, transform_columns
from slicewright.schedules.sizes import surely


def transform_output(
    layout: ForwardLayout,
    nest: Nest,
    products: tirx.Buffer,
    at: Index,
    output: Output,
    corner: Sequence[Index],
    channel: Index,
) -> None:
    """One vector of channels, whose sums lie `at` an offset. `corner` is what `layout.locate` gives."""
    conv, config, (image, y, x) = layout.conv, layout.config, corner
    down, across = layout.definition.steps
    vertical, horizontal = layout.definition.matrices("output")
    shrink = 2 if layout.pooled else 1
    height, width = (extent // shrink * shrink for extent in conv.output.shape[2:])
    patch = Patch(nest, down, config.t, conv.lanes, layout.micro_kernel.sums)
    transform_columns(
        nest,
        vertical,
        config.t,
        lambda i, j: nest.load(products, at + (j + i * config.t) * layout.product_pitch, conv.lanes),
        lambda i, j, value: patch.__setitem__((i, j), value),
    )
    row_step, column_step = conv.window.dilations  # 1 if it is pooled
    left = divide(height - y + (row_step - 1), row_step)[0]
    with nest.loop(divide(minimum(left, down), shrink)[0]) as band:
        rows = [
            multiply(nest, horizontal, [patch[band * shrink + i, j] for j in range(config.t)])
            for i in range(shrink)
        ]
        row, column = divide(y, shrink)[0] + band * row_step, divide(x, shrink)[0]
        starts = [
            nest.let(image * view.strides[0] + row * view.strides[2] + column * view.strides[3])
            for view in conv.results
        ]
        for j in range(across // shrink):
            shift = j * column_step
            offsets = [
                start + shift * view.strides[3] for start, view in zip(starts, conv.results, strict=True)
            ]
            always = column_step == 1 and surely(
                j * shrink < width - (layout.definition.grid[2] - 1) * across
            )
            with nest.when(always or x + shift * shrink < width):
                window = [value for values in rows for value in values[j * shrink : (j + 1) * shrink]]
                value, *others = (output.finish(value, offsets, channel) for value in window)
                for other in others:
                    value = nest.let(tirx.max(value, other))
                output.store_within(value, offsets[-1], channel, conv.group_filters)
            if config.prefetch & 2:
                steps = [(across // shrink if column_step == 1 else 1) * x.strides[3] for x in conv.results]
                output.prefetch([a + b for a, b in zip(offsets, steps, strict=True)], channel, 1, 2)
