"""f and g of the channel-local mapping on a CPU. Only its product differs from the broadcast mapping's."""

import math
from dataclasses import fields
from itertools import product

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.cpu.winograd import search
from slicewright.schedules.cpu.winograd.channel_local import LocalConfig, LocalConv
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig

ROWS = (1, 2, 4, 6, 8, 12)
_FILTERS = 4
_STALL = 2.0  # how much longer a fetch of cold filters takes without prefetching; measured


def kernel(problem: Problem, config: LocalConfig) -> LocalConv:
    plain = search.kernel(problem, config.transforms(problem.conv.lanes))
    return LocalConv(**{field.name: getattr(plain, field.name) for field in fields(plain)}, local=config)


def may_pay(problem: Problem) -> bool:
    """Whether the broadcast mapping leaves lanes idle. Only then does compiling a model try this one."""
    conv = problem.conv
    return search.applies(problem) and conv.group_filters < conv.lanes and conv.ranges is None


class LocalModel:
    def __init__(self, model: search.TileModel) -> None:
        self.model, self.conv, self.lanes = model, model.conv, model.conv.lanes

    def g(self, q: int, rows: int, filters: int) -> int:
        """Accumulators, the filters of the channels in flight, and a tile's element."""
        held = min(filters, self.conv.group_filters)
        further_filters = held * (q // self.lanes - 1) * self.model.micro.right_registers
        return max(costs.product_registers(self.model.micro, rows, held) + further_filters, self.model.live)

    def extra_slots(self, q: int, rows: int, filters: int) -> float:
        """How much longer the product takes than the broadcast mapping's, with the same rows."""
        model, vectors, total = self.model, self.model.shape.channel_vectors, self.conv.group_filters
        spec, rates, micro, channels = model.spec, model.rates, model.micro, self.conv.group_channels
        slots = -costs.product_slots(micro, model.tiles, rows, 1, model.columns, channels, spec)
        for (height, down), (width, across) in product(
            costs.blocks(model.tiles, rows), costs.blocks(total, filters)
        ):
            step = costs.step_slots(micro, height, width, spec)
            # Summing across lanes: two shuffles and an add for each accumulator, and the tree's latency.
            summing = 3 * rates.operation * height * 2 ** (width - 1).bit_length()
            summing += rates.latency * math.log2(self.lanes) + rates.store * height
            looping = rates.tile + -(-vectors * self.lanes // q)
            slots += down * across * (vectors * step + summing + looping)
        # The filters are read with a stride and no prefetch, so their first fetch stalls the product.
        fetch = rates.l3 if model.problem.cached else costs.memory_rate(model.spec)
        return model.points * (slots + _STALL * fetch * vectors * total)

    def f(self, split: WinogradConfig, extra: float) -> float:
        model = self.model
        parts = (-(-model.tiles // split.rows), split.tile_parts), (model.columns, split.panel_parts)
        return model.f(split) + extra * (
            costs.in_parallel(1.0, model.spec, *parts) - costs.in_parallel(0.0, model.spec, *parts)
        )


def candidates(problem: Problem) -> list[Candidate[LocalConfig]]:
    found, lanes = [], problem.conv.lanes
    filters = min(1 << (problem.conv.group_filters - 1).bit_length(), _FILTERS)
    for model in search.tile_models(problem):
        local = LocalModel(model)
        for rows in sorted({min(rows, model.tiles) for rows in ROWS}):
            split = min(model.splits(lanes, rows), key=model.f)
            for q in range(lanes, (min(model.shape.channel_vectors, 2) + 1) * lanes, lanes):
                config = LocalConfig(
                    model.t, q, rows, model.height, filters, split.tile_parts, split.panel_parts
                )
                f, g = local.f(split, local.extra_slots(q, rows, filters)), local.g(q, rows, filters)
                found.append(Candidate(config, f, g, problem.spec.isa.registers, model.eligible))
    return found
