"""f and g of the blocked product, and its candidates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.blocked.kernel import BlockedProduct
from slicewright.schedules.cpu.blocked.layout import BlockedConfig, Layout
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.loops import LINE
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.sizes import at_sizes, symbols_in
from slicewright.targets.micro_kernels import FMA

_DEPTHS = range(4 * LINE, 24 * LINE + 1, LINE)
_LEAST_DEPTH = 1024  # channels of all taps. With fewer, the direct kernel's whole panels fit the cache
_LEAST_STRIDED_DEPTH = 512  # the direct kernel cannot prefetch such pixels, and they share cache sets
_LEAST_PIXELS = 24
# Strassen reads 7/4 of the filters for half as many rows each, and adds up the pixels again for each task.
# With less than these it gained nothing on a Skylake. The filters are those of one task.
_STRASSEN_PIXELS, _STRASSEN_CHANNELS, _STRASSEN_FILTERS = 1024, 384, 288


def kernel(problem: Problem, config: BlockedConfig) -> BlockedProduct:
    return BlockedProduct(problem.conv, config)


def open_kernel(problem: Problem, model: Problem, config: BlockedConfig) -> BlockedProduct:
    """Tasks of the size that `config` gives them in `model`."""
    strips, usual = (Layout(each.conv, config).strips for each in (problem, model))
    most = -(-usual // config.pixel_parts)
    threads = -(-problem.spec.threads // config.panel_parts)
    return kernel(problem, replace(config, pixel_parts=costs.parts_for_requests(strips, most, threads)))


def may_be_too_few(conv: Convolution) -> bool:
    """Whether a request can give a product so few pixels that reading Strassen's filters takes the time."""
    pixels = _pixels(conv)
    least = {symbol.number: max(symbol.low, 1) for symbol in symbols_in(pixels)}
    return bool(least) and conv.window.size == (1, 1) and at_sizes(pixels, least) < _STRASSEN_PIXELS


def candidates(problem: Problem) -> list[Candidate[BlockedConfig]]:
    conv, registers = problem.conv, problem.spec.isa.registers
    if conv.groups > 1 or conv.source.strides[1] != 1 or set(conv.operand_types) != {"float32"}:
        return []
    return [
        Candidate(x, f(problem, x), costs.product_registers(FMA, x.rows, x.q // conv.lanes), registers)
        for x in _configs(problem)
    ]


def _configs(problem: Problem) -> Iterator[BlockedConfig]:
    conv, spec, pixels = problem.conv, problem.spec, _pixels(problem.conv)
    channels, filters = conv.group_channels, conv.group_filters
    taps = math.prod(conv.window.size)
    least_depth = _LEAST_DEPTH if conv.window.strides == (1, 1) else _LEAST_STRIDED_DEPTH
    sides = [1] if taps * channels >= least_depth and pixels >= _LEAST_PIXELS else []
    if problem.largest_tile and taps == 1 and pixels >= _STRASSEN_PIXELS and channels >= _STRASSEN_CHANNELS:
        sides.append(2)
    for side, vectors in product(sides, (2, 3, 4)):
        q, most = vectors * conv.lanes, min(costs.most_unrolled_rows(FMA, vectors, spec), 14)
        heights = costs.row_counts(-(-pixels // side), most)[-2:]
        depths = [depth for depth in _DEPTHS if channels % (side * depth) == 0]
        widths = [width for width in range(1, 33) if filters % (side * q * width) == 0]
        widths = [width for width in widths if side == 1 or side * q * width >= _STRASSEN_FILTERS]
        for rows, depth, width in product(heights, depths, widths):
            strips, panel_parts = -(-pixels // (side * rows)), filters // (side * q * width)
            for parts in costs.part_counts(strips, spec.threads):
                work = side * side * -(-strips // parts) * rows * vectors * width * taps * channels
                needed = parts * panel_parts <= 4 * spec.threads
                if work <= 2 * costs.LONGEST_TASK and (needed or work >= costs.LONGEST_TASK / 8):
                    yield BlockedConfig(rows, q, depth, parts, panel_parts, side > 1)


def _pixels(conv: Convolution) -> int:
    batch, _, height, width = conv.output.shape
    return batch * height * width


def f(problem: Problem, config: BlockedConfig) -> float:
    """Sizes are in vectors."""
    conv, spec, rates, layout = problem.conv, problem.spec, problem.spec.rates, Layout(problem.conv, config)
    products, vectors, pixels = layout.scheme.products, config.q // conv.lanes, layout.pixels.size
    rows, columns = -(-pixels // layout.scheme.side), layout.panels * config.panel_parts * vectors
    tile = config.rows * vectors
    passes, l2 = len(products) * layout.chunks, spec.l2 * rates.l2_share / spec.isa.vector_bytes
    covered = conv.source.shape[0] * math.prod(conv.reach) * conv.group_channels
    image = min(covered, pixels * layout.direct.taps.size) / conv.lanes
    results = pixels * conv.group_filters / conv.lanes
    filters, sums = passes * config.depth * columns, passes * rows * columns
    left_sums = passes * rows * config.depth / conv.lanes * config.panel_parts
    left_reads = left_sums * sum(sign != 0 for x in products for sign in x.left) / len(products)
    computing = passes * costs.product_slots(FMA, rows, config.rows, vectors, columns, config.depth, spec)
    computing -= costs.unrolling_gain(sums / tile * config.depth, tile, config.unroll, spec)
    computing += results * (costs.epilogue_slots(conv.epilogue, spec) + rates.store)
    computing += left_sums * rates.store + left_reads + sums
    from_l2 = layout.strips * filters + left_reads + 2 * sums
    # A task keeps two passes' filters and its sums in the second cache, and its pixels if there is room.
    kept = (2 * layout.pass_filters + layout.scratch) / conv.lanes
    reread = (left_reads - image) * costs.missed(kept + image / config.pixel_parts, l2)
    far = costs.missed((image + results * len(conv.results) + filters) / spec.threads, l2)
    from_l3 = filters * (config.pixel_parts - 1) * costs.missed(kept + filters, l2) + reread
    from_l3 += (image + results * len(conv.results)) * far + from_l2 * costs.missed(kept, l2)
    fetching = filters * (rates.l3 if problem.cached else costs.memory_rate(spec)) + rates.l3 * from_l3
    slots = costs.overlapped(computing + rates.l2 * from_l2, fetching, spec)
    if config.panel_parts > 1 and config.pixel_parts < spec.threads:
        slots += rates.crossing * image * (spec.threads - 1)
    splits = (layout.strips, config.pixel_parts), (config.panel_parts, config.panel_parts)
    copying = layout.direct.temporary / spec.isa.vector_bytes * (rates.store + rates.l3) / spec.threads
    return costs.in_parallel(slots, spec, *splits) + copying
