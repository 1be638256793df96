"""The forward pass's input transform: a tile of the image becomes its points."""

from collections.abc import Callable

from tvm import tirx

from slicewright.schedules.cpu.loops import (
    Index,
    Nest,
    Value,
    index,
    maximum,
    minimum,
    splat,
)
from slicewright.schedules.cpu.winograd.forward_layout import ForwardLayout
from slicewright.schedules.cpu.winograd.tiles import Patch, multiply, transform_columns

# Loads a vector of channels, given the image, its offset there and the vector's number.
Pixel = Callable[[Nest, tirx.Buffer, Index, Index], Value]


def transform_input(
    layout: ForwardLayout,
    nest: Nest,
    source: tirx.Buffer,
    pixel: Pixel,
    tile: Index,
    target: tirx.Buffer,
    slot: Index,
) -> None:
    """Read the tile in place. Outside the image, a row is skipped and a column is multiplied by zero."""
    conv, config, lanes = layout.conv, layout.config, layout.conv.lanes
    (_, _, height, width), (image_stride, _, row_stride, pitch) = conv.source.shape, conv.source.strides
    vertical, horizontal = layout.definition.matrices("input")
    image, y, x = layout.locate(nest, tile)
    y, x = (nest.let(index(at)) for at in layout.definition.corner("input", y, x))
    slot = nest.let(slot)
    with nest.loop(layout.channel_vectors) as vector:
        patch = Patch(nest, config.height, config.t, lanes)

        def transform_rows(inside: bool) -> None:
            with nest.loop(config.height) as i:
                with nest.when(tirx.all(y + i >= 0, y + i < height)):
                    row = nest.let(image * image_stride + (y + i) * row_stride + vector * lanes)
                    values = []
                    for j in range(config.t):
                        column = x + j if inside else minimum(maximum(x + j, 0), width - 1)
                        value = pixel(nest, source, row + column * pitch, vector)
                        values.append(
                            value if inside else value * splat((column == x + j).astype("float32"), lanes)
                        )
                    if config.prefetch & 4:
                        for j in range(config.t, config.t + layout.definition.steps[1]):
                            nest.prefetch(source, row + (x + j) * pitch + layout.origin, 2)
                    for j, value in enumerate(multiply(nest, horizontal, values)):
                        patch[i, j] = value
                with nest.otherwise():
                    for j in range(config.t):
                        patch[i, j] = splat(0.0, lanes)

        with nest.when(tirx.all(x >= 0, x + config.t <= width)):
            transform_rows(inside=True)
        with nest.otherwise():
            transform_rows(inside=False)
        at = nest.let(slot + vector * (config.rows * lanes))
        transform_columns(
            nest,
            vertical,
            config.t,
            lambda i, j: patch[i, j],
            lambda i, j, value: nest.store(target, at + (j + i * config.t) * layout.tile_pitch, value),
        )
