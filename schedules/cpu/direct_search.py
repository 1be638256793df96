"""f and g of the direct kernel, and its candidates."""

from collections.abc import Iterator
from itertools import product

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.costs import RATES
from slicewright.schedules.cpu.direct import DirectConfig, DirectConv
from slicewright.schedules.cpu.problem import Candidate, Problem

_MOST_POINTERS = 8  # pixels at uneven distances each need a general register


class DirectModel:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.conv, self.spec = problem, problem.conv, problem.spec
        kernel = DirectConv(problem.conv, DirectConfig(1, problem.conv.lanes))
        self.pixels, self.depth, self.runs = (
            kernel.pixels,
            kernel.taps.size,
            kernel.taps.size // kernel.taps.extents[-1],
        )
        self.columns = self.conv.padded_filters // self.conv.lanes
        self.copied = kernel.temporary / (4 * self.conv.lanes)

    def configs(self, widest: int = 6) -> Iterator[DirectConfig]:
        """Those within the registers, and with tasks short enough wherever the layer can be cut so finely."""
        lanes, registers, threads = self.conv.lanes, self.spec.isa.registers, self.spec.threads
        tasks = self.pixels.size * self.depth * self.columns / costs.LONGEST_TASK
        tasks = max(tasks, self.depth * self.columns * RATES.memory / costs.LONGEST_TASK)
        for vectors in range(1, min(self.columns, widest) + 1):
            most = min((registers - vectors - 1) // vectors, 16)
            even = [rows for rows in range(most // 2, most + 1) if rows and self.pixels.evenly_spaced(rows)][
                -2:
            ]
            limit = most if len(self.pixels.extents) == 1 else min(most, _MOST_POINTERS)
            for rows in {
                *costs.row_counts(self.pixels.size, limit),
                *(min(n, self.pixels.size) for n in even),
            }:
                blocks, panels = -(-self.pixels.size // rows), -(-self.columns // vectors)
                for parts in product(costs.part_counts(blocks, threads), costs.part_counts(panels, threads)):
                    if min(tasks, blocks * panels) <= parts[0] * parts[1] <= 16 * max(tasks, 2 * threads):
                        yield DirectConfig(rows, vectors * lanes, *parts, panels_outer=True)
                        if panels > parts[1] and blocks > parts[0]:
                            yield DirectConfig(rows, vectors * lanes, *parts, panels_outer=False)

    def g(self, config: DirectConfig) -> int:
        return costs.product_registers(config.rows, config.q // self.conv.lanes)

    def f(self, config: DirectConfig) -> float:
        conv, spec, pixels, vector = self.conv, self.spec, self.pixels.size, 4 * self.conv.lanes
        vectors, l2 = config.q // conv.lanes, spec.l2 * RATES.l2_share
        blocks, panels = -(-pixels // config.rows), -(-self.columns // vectors)
        computing = costs.product_slots(pixels, config.rows, vectors, self.columns, self.depth)
        computing += pixels * self.columns * costs.epilogue_slots(conv.epilogue)
        computing += blocks * panels * (self.runs - 1) * RATES.tile / 8

        # All in vectors, for one group.
        filters, results = self.depth * self.columns, pixels * self.columns * len(conv.results)
        image = min(
            conv.source.shape[0] * conv.reach[0] * conv.reach[1] * conv.group_channels, pixels * self.depth
        )
        image /= conv.lanes
        panel, block = self.depth * vectors, self.depth * config.rows / conv.lanes
        if config.panels_outer:
            swept = (image + results / panels) / config.pixel_parts
            from_l2 = blocks * filters * costs.missed((panel + block) * vector, spec.l1) + panels * image
            again = costs.missed((swept + 2 * panel) * vector, l2)
            image_reads, filter_reads = (
                config.panel_parts + (panels - config.panel_parts) * again,
                config.pixel_parts,
            )
        else:
            swept = filters / config.panel_parts
            from_l2 = blocks * filters * costs.missed(swept * vector, spec.l1)
            from_l2 += panels * image * costs.missed((panel + block) * vector, spec.l1)
            again = costs.missed((swept + 2 * block) * vector, l2)
            image_reads, filter_reads = (
                config.panel_parts,
                config.pixel_parts + (blocks - config.pixel_parts) * again,
            )
        # What a thread's last task read may still be in its cache.
        task = (image + results) / config.pixel_parts + filters
        if costs.missed(task * vector, l2) < 1:
            kept = 1 - costs.missed(task * vector, l2)
            sharers = min(spec.threads, config.pixel_parts)
            filter_reads -= kept * (filter_reads - sharers)
            image_reads -= kept * (image_reads - 1)
        far = costs.missed((image + results + filters) * conv.groups * vector / spec.threads, l2)
        first = RATES.l3 if self.problem.cached else costs.memory_rate(spec)
        fetching = filters * first + RATES.l3 * (
            filters * (filter_reads - 1) + image * (image_reads - 1 + far) + results * far
        )
        # Short pieces of many rows are fetched at a worse rate than whole rows.
        if config.panels_outer and panels > 1:
            computing += results * far * RATES.l3 / (2 * vectors)
        slots = conv.groups * costs.overlapped(computing + RATES.l2 * from_l2, fetching)
        splits = (blocks, config.pixel_parts), (panels, config.panel_parts), (conv.groups, conv.groups)
        return costs.in_parallel(slots, spec, *splits) + self.copied * (RATES.store + RATES.l3) / spec.threads


def candidates(problem: Problem) -> list[Candidate[DirectConfig]]:
    model, capacity = DirectModel(problem), problem.spec.isa.registers
    return [Candidate(config, model.f(config), model.g(config), capacity) for config in model.configs()]
