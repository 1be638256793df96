"""The forward pass's input transform: a tile of the image becomes its points."""

from collections.abc import Callable
from typing import NamedTuple

from tvm import tirx

from slicewright.schedules.cpu.integer.instructions import seen_as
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


class Plane(NamedTuple):
    """Where a tile's image lies."""

    start: Index
    row_stride: int
    pitch: int
    vectors: int  # of channels


def transform_input(
    layout: ForwardLayout,
    nest: Nest,
    source: tirx.Buffer,
    pixel: Pixel,
    tile: Index,
    target: tirx.Buffer,
    slot: Index,
    plane: Plane | None = None,
) -> None:
    """Read the tile in place. Outside the image, a row is skipped and a column is multiplied by zero."""
    conv, config, micro = layout.conv, layout.config, layout.micro_kernel
    lanes = conv.lanes * micro.depth  # of a vector of transformed values
    (_, _, height, width), strides, (down, across) = (
        conv.source.shape,
        conv.source.strides,
        conv.window.dilations,
    )
    vertical, horizontal = layout.definition.matrices("input")
    image, y, x = layout.locate(nest, tile)
    y, x = (nest.let(index(at)) for at in layout.definition.corner("input", y, x))
    start, row_stride, pitch, vectors = plane or (image * strides[0], *strides[2:], layout.channel_vectors)
    slot, start = nest.let(slot), nest.let(start)
    columns = range(0, config.t * across, across)
    # Those of the next tile that this one does not read.
    ahead = (
        range(config.t, config.t + layout.definition.steps[1]) if across == 1 else [j + 1 for j in columns]
    )
    with nest.loop(vectors) as vector:
        patch = Patch(nest, config.height, config.t, lanes, micro.left)

        def transform_rows(inside: bool) -> None:
            with nest.loop(config.height) as i:
                with nest.when(tirx.all(y + i * down >= 0, y + i * down < height)):
                    row = nest.let(start + (y + i * down) * row_stride + vector * lanes)
                    values = []
                    for j in columns:
                        column = x + j if inside else minimum(maximum(x + j, 0), width - 1)
                        value = pixel(nest, source, row + column * pitch, vector)
                        values.append(
                            value if inside else value * splat((column == x + j).astype(micro.left), lanes)
                        )
                    if config.prefetch & 4:
                        for j in ahead:
                            nest.prefetch(source, row + (x + j) * pitch + layout.origin, 2)
                    for j, value in enumerate(multiply(nest, horizontal, values)):
                        patch[i, j] = value
                with nest.otherwise():
                    for j in range(config.t):
                        patch[i, j] = splat(0, lanes, micro.left)

        with nest.when(tirx.all(x >= 0, x + columns[-1] < width)):
            transform_rows(inside=True)
        with nest.otherwise():
            transform_rows(inside=False)
        at = nest.let(slot + vector * (config.rows * conv.lanes))
        transform_columns(
            nest,
            vertical,
            config.t,
            lambda i, j: patch[i, j],
            lambda i, j, value: nest.store(
                target, at + (j + i * config.t) * layout.tile_pitch, seen_as(value, micro.sums)
            ),
        )
