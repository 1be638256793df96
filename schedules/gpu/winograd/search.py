"""The (t, q) search for GPUs: the least time f among the candidates whose registers g fit a thread."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from slicewright.schedules.gpu.spec import MOST_ELEMENTS, GpuSpec
from slicewright.schedules.gpu.tiling import Tiling
from slicewright.schedules.gpu.tiling_search import tilings
from slicewright.schedules.gpu.winograd import costs
from slicewright.schedules.gpu.winograd.tiles import Local, Problem, Tiles
from slicewright.schedules.sizes import typical
from slicewright.schedules.winograd.search import Option
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.schedules.workloads import Conv

LARGEST_TILE = 8
_SPLITS = (1, 2, 4, 8, 16, 32, 64, 256, 1024)
_UNLISTED = ("q", "micro_kernel")  # fields of a config that are not among an option's parameters


def applies(conv: Conv) -> bool:
    window = conv.window
    plain = window.strides == window.dilations == (1, 1) and conv.groups == 1
    return plain and min(window.size) > 1 and max(window.size) < LARGEST_TILE


def candidates(problem: Problem, spec: GpuSpec, largest_tile: int = LARGEST_TILE) -> list[Option]:
    """Every t, with every q, with every configuration of either mapping that fits shared memory.

    One is not eligible if it is too inexact, larger than was asked for, or too large for 32-bit indices.
    """
    found, problem = [], typical(problem)
    for t in range(max(problem.conv.window.size) + 1, LARGEST_TILE + 1):
        typed = {dtype: Tiles(problem, t, dtype) for dtype in ("float32", "float16")}
        for q in spec.block_sizes():
            exact = typed["float32"]
            configs: list[Tiling | Local] = [*_broadcast(exact, spec, q), *_local(exact, spec, q)]
            for config in configs:
                tiles = typed[config.micro_kernel.left]
                limit = spec.layer_error if config.micro_kernel.rounds_to else ERROR_LIMIT
                error, partial_sums = costs.error(tiles, config), problem.gradient * config.splits
                addressable = max(*tiles.elements, partial_sums * tiles.elements[1]) <= MOST_ELEMENTS
                found.append(
                    Option(
                        t,
                        q,
                        "broadcast" if isinstance(config, Tiling) else "channel-local",
                        costs.seconds(tiles, config, spec),
                        costs.registers(tiles, config),
                        spec.capacity(q),
                        error,
                        error <= limit and t <= largest_tile and addressable,
                        {name: value for name, value in vars(config).items() if name not in _UNLISTED},
                        config,
                    )
                )
    return found


def search(problem: Problem, spec: GpuSpec, largest_tile: int = LARGEST_TILE) -> Option | None:
    """The winner, or None if nothing fits the registers and the accuracy limit."""
    usable = [option for option in candidates(problem, spec, largest_tile) if option.usable]
    return min(usable, key=lambda option: option.f, default=None)


def _broadcast(tiles: Tiles, spec: GpuSpec, q: int) -> Iterator[Tiling]:
    """The forward pass has t * t products to fill the device with, so only backward-weights is split."""
    for tiling in tilings(tiles.size, spec, q, tiles.conv.types):
        for splits in _SPLITS if tiles.problem.gradient else (1,):
            if splits == 1 or tiles.count >= 2 * splits * tiling.step:
                yield replace(tiling, splits=splits)


def _local(tiles: Tiles, spec: GpuSpec, q: int) -> Iterator[Local]:
    for columns, splits in itertools.product((1, 2, 4), _SPLITS):
        local = Local(q, columns, splits)
        shared_out = tiles.count if tiles.problem.gradient else tiles.filters // columns
        if (
            q % 4 == 0
            and splits <= shared_out
            and costs.local_shared_bytes(tiles, local) <= spec.block_shared
        ):
            yield local
