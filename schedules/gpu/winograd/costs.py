"""f and g of each pass and mapping, counted from the code that the kernels write."""

import math
from functools import cache

import numpy as np

from slicewright.schedules.gpu.spec import WARP, GpuSpec
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.winograd.tiles import Local, Tiles
from slicewright.schedules.gpu.work import Work, streaming_seconds
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.winograd.transforms import estimated_error
from slicewright.targets.micro_kernels import LANE_BYTES

_ADDRESSES = 14  # registers of a transform for pointers, coordinates and a load's or a store's address
_LOOPS = 20  # registers of the channel-local forward pass for its loops and its filter's address
_ROUNDING = 3e-4  # the error of a direct product of operands with 11 bits, which TF32 and float16 both have
_LOCATING = 40  # instructions to find a thread's tile


def registers(tiles: Tiles, config: Tiling | Local) -> int:
    """g. A transform holds its tile and a line of sums. Residuals partly reuse the registers it frees."""
    problem, tile = tiles.problem, tiles.points + tiles.t + _ADDRESSES
    residuals = 0 if problem.normalised else tiles.conv.epilogue.operands.count("full")
    transform = tile + max(0, (4 * residuals - 3) * math.prod(tiles.definition.steps) // 4)
    if isinstance(config, Tiling):
        return max(transform, config.registers(tiles.size))
    if problem.gradient:  # the sums for each column, and that column's output gradient in flight
        return tile + 2 * config.columns * tiles.points
    return max(transform, tile + tiles.points + _LOOPS)  # one filter beside the tile


def error(tiles: Tiles, config: Tiling | Local) -> float:
    """As a share of the result's peak. Backward-weights adds up a split's tiles, and then the splits."""
    terms = (
        math.ceil(tiles.count / config.splits) + config.splits if tiles.problem.gradient else tiles.channels
    )
    vertical, horizontal = tiles.definition.transforms
    rounding = _ROUNDING * vertical.gain * horizontal.gain if config.micro_kernel.rounds_to else 0
    return estimated_error(vertical, horizontal, terms) + rounding


def seconds(tiles: Tiles, config: Tiling | Local, spec: GpuSpec) -> float:
    """f: the transforms that have launches of their own, and the products."""
    transforms = _transform_seconds(tiles, config.q, isinstance(config, Tiling), spec)
    if isinstance(config, Tiling):
        return transforms + config.seconds(tiles.size, spec)
    return transforms + (_local_gradient if tiles.problem.gradient else _local_forward)(tiles, config, spec)


def local_shared_bytes(tiles: Tiles, local: Local) -> int:
    return 0 if tiles.problem.gradient else LANE_BYTES * local.columns * tiles.points * local.pitch


def _instructions(vertical: np.ndarray, horizontal: np.ndarray) -> int:
    """Of one tile's transform: its sums, three for each load and two for each store."""
    (tall, rows), (wide, columns) = vertical.shape, horizontal.shape
    sums = rows * shared_sums(horizontal).operations + wide * shared_sums(vertical).operations
    return _LOCATING + sums + 3 * rows * columns + 2 * tall * wide


@cache
def _transform_instructions(tiles: Tiles) -> tuple[int, int, int]:
    """Of the input's, the second operand's and the result's."""
    down, across = tiles.definition.transforms
    first, second = _instructions(down.input, across.input), _instructions(down.filter, across.filter)
    return first, second, _instructions(down.output, across.output)


@cache
def _transform_seconds(tiles: Tiles, q: int, with_input: bool, spec: GpuSpec) -> float:
    problem, epilogue = tiles.problem, tiles.conv.epilogue
    inward, second, outward = _transform_instructions(tiles)
    points, taps, outputs = tiles.points, math.prod(tiles.conv.window.size), math.prod(tiles.definition.steps)
    pairs, results = tiles.channels * tiles.filters, tiles.count * tiles.filters
    finishing, streams = 1 + len(epilogue.operations), 1 + epilogue.operands.count("full")
    # Each launch's threads, and the instructions and the registers moved of each thread.
    launches = [(tiles.count * tiles.channels, inward, 2 * points)] * with_input
    launches += [(pairs, second, taps + points)] * problem.raw_filters
    if problem.gradient:
        launches += [(results, second, outputs + points), (pairs, outward, points + taps)]
    elif problem.normalised:
        launches += [
            (results, outward + 4 * outputs, points + outputs + 2),
            (results, 20, 3),
            (results * outputs, _LOCATING + finishing, 1 + streams),
        ]
    else:
        launches += [(results, outward + finishing * outputs, points + streams * outputs)]
    held = points + tiles.t + _ADDRESSES
    return sum(
        streaming_seconds(spec, count, q, held, work, LANE_BYTES * moved) for count, work, moved in launches
    )


def _local_forward(tiles: Tiles, local: Local, spec: GpuSpec) -> float:
    """No filter is used twice, so each product costs a load, a store to shared memory and a load from it."""
    chunks = math.ceil(tiles.channels / local.q)
    rounds = math.ceil(tiles.filters / (local.columns * local.splits))
    inward, products = _transform_instructions(tiles)[0], local.columns * tiles.points
    adding = math.ceil(products / local.q) * (5 * local.q // 4 + 20)
    waits = (local.columns + (chunks > 1)) * spec.latency + 2 * spec.barrier
    moved = tiles.channels * (local.splits + tiles.filters) + (2 * chunks - 1) * tiles.filters
    work = Work(
        tiles.count * local.splits,
        local.q,
        registers(tiles, local),
        local_shared_bytes(tiles, local),
        busy=chunks * (inward * WARP / spec.lanes + rounds * (3 * products + adding / 4)),
        alone=chunks * (spec.latency + 2 * inward + rounds * (waits + 2 * (3 * products + adding))),
        cache_bytes=LANE_BYTES * tiles.count * tiles.points * moved,
    )
    _, filters, sums = tiles.elements
    left, right, total = local.micro_kernel.operand_bytes
    return work.seconds(spec, right * filters, left * math.prod(tiles.conv.input) + total * sums)


def _local_gradient(tiles: Tiles, local: Local, spec: GpuSpec) -> float:
    """Threads exchange nothing, but each input tile is transformed again for every `columns` outputs."""
    threads = local.splits * tiles.channels * math.ceil(tiles.filters / local.columns)
    steps = math.ceil(tiles.count / local.splits)
    step = _transform_instructions(tiles)[0] + tiles.points * (local.columns - 1)
    stored = 8 * local.columns  # a thread's stores are a row apart from its neighbour's
    work = Work(
        math.ceil(threads / local.q),
        local.q,
        registers(tiles, local),
        0,
        busy=steps * step * WARP / spec.lanes,
        alone=(steps + 1) * (2 * spec.latency + 2 * step),
        cache_bytes=LANE_BYTES * threads * tiles.points * (steps + stored),
    )
    _, sums, gradients = tiles.elements
    left, right, sum_bytes = local.micro_kernel.operand_bytes
    moved = left * math.prod(tiles.conv.input) + right * gradients + sum_bytes * local.splits * sums
    total = work.seconds(spec, 0, moved)
    if local.splits > 1:
        total += streaming_seconds(spec, sums // 4, 128, 32, 8 * local.splits, 16 * (local.splits + 1))
    return total
