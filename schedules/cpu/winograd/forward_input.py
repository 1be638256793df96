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
    phase: tuple[Index, Index] = (0, 0),
) -> None:
    """Read the tile in place. Outside the image, a row is skipped and a column is multiplied by zero.

    Of a strided convolution's image, only the channels of one `phase` are read.
    """
    conv, config, micro = layout.conv, layout.config, layout.micro_kernel
    lanes = conv.lanes * micro.depth  # of a vector of transformed values
    vertical, horizontal = layout.definition.matrices("input")
    image, y, x = layout.locate(nest, tile)
    y, x = layout.definition.corner("input", y, x)
    view, (down, across), vectors = conv.source, conv.window.dilations, layout.channel_vectors
    phases, live_rows, live_columns = layout.phases if layout.in_place else None, config.height, config.t
    if phases:
        view, window = phases.strided.source, phases.strided.window
        (down, across), vectors = window.strides, view.shape[1] // lanes
        y, x = y * down + phase[0] - window.pads[0], x * across + phase[1] - window.pads[1]
        live_rows, live_columns = (
            nest.let(n - (index(phase[axis]) >= phases.count(axis, n, n - 1)).astype("int64"))
            for axis, n in enumerate(layout.definition.tile)
        )
    (_, _, height, width), y, x = view.shape, nest.let(index(y)), nest.let(index(x))
    start, row_stride, pitch, vectors = plane or (image * view.strides[0], *view.strides[2:], vectors)
    slot, start = nest.let(slot), nest.let(start)
    columns = range(0, config.t * across, across)
    # Those of the next tile that this one does not read.
    ahead = (
        [j + 1 for j in columns]
        if conv.window.dilations[1] > 1
        else [(config.t + j) * across for j in range(layout.definition.steps[1])]
    )
    with nest.loop(vectors) as vector:
        patch = Patch(nest, config.height, config.t, lanes, micro.left)

        def transform_rows(inside: bool) -> None:
            with nest.loop(live_rows) as i:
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

        def store(i: int, j: Index, value: Value) -> None:
            before = (phase[0] * phases.count(1, config.t, j) + phase[1]) * vectors if phases else 0
            at = slot + (before + vector) * (config.rows * conv.lanes) + j * layout.tile_pitch
            with nest.when(i < config.height - 1 or i < live_rows):
                nest.store(target, at + i * config.t * layout.tile_pitch, seen_as(value, micro.sums))

        transform_columns(nest, vertical, live_columns, lambda i, j: patch[i, j], store)
