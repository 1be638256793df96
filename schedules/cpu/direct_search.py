"""f and g of the direct kernel, and its candidates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from slicewright.schedules.cpu import costs, paired_costs
from slicewright.schedules.cpu.direct import DirectConfig, DirectConv
from slicewright.schedules.cpu.integer.direct import IntegerConv
from slicewright.schedules.cpu.loops import LINE
from slicewright.schedules.cpu.paired_direct import PairedConv
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.sizes import greatest, indicator

_MOST_POINTERS = 8  # pixels at uneven distances each need a general register
_LEAST_UNROLLED_DEPTH = 64


def kernel(problem: Problem, config: DirectConfig) -> DirectConv:
    if config.paired:
        return PairedConv(problem.conv, config)
    return (IntegerConv if problem.conv.ranges else DirectConv)(problem.conv, config, problem.micro_kernel)


def open_kernel(problem: Problem, model: Problem, config: DirectConfig) -> DirectConv:
    """Tasks of the size that `config` gives them in `model`. Too few pixels to share go panel by panel."""
    blocks, usual = (-(-kernel(each, config).pixels.size // config.rows) for each in (problem, model))
    threads, panels = problem.spec.threads, -(-problem.conv.group_filters // config.q)
    pixel_parts = costs.parts_for_requests(blocks, -(-usual // config.pixel_parts), threads)
    shared = min(panels, threads, config.pixel_parts * config.panel_parts)
    panel_parts = greatest(config.panel_parts, shared * indicator(pixel_parts < threads))
    made = kernel(problem, replace(config, pixel_parts=pixel_parts, panel_parts=panel_parts))
    if isinstance(made, PairedConv):
        return replace(made, most_blocks=-(-usual // config.pixel_parts))
    return made


class DirectModel:
    """Sizes are in vectors, for one group."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.conv, self.spec = problem, problem.conv, problem.spec
        self.rates, self.micro = problem.spec.rates, problem.micro_kernel
        conv, shape = problem.conv, kernel(problem, DirectConfig(1, problem.conv.lanes))
        self.pixels, self.depth = shape.pixels, shape.taps.size
        self.runs = self.depth // shape.taps.extents[-1]
        self.columns = conv.padded_filters // conv.lanes
        self.lines = self.runs * -(-shape.taps.extents[-1] // LINE)  # of a pixel's copy, if it is paired
        self.can_pair = (
            paired_costs.applies(conv, self.depth)
            and shape.taps.strides[-1] == (1,)
            and problem.largest_tile > 0
        )
        self.copied = shape.temporary / self.spec.isa.vector_bytes
        self.left = costs.lane_share(self.micro.left)
        self.right = costs.lane_share("int8" if conv.ranges else self.micro.right)
        self.widened = shape.steps * self.columns if conv.ranges and self.micro.right == "int16" else 0
        self.filters = self.depth * self.columns * self.right
        self.results = (
            self.pixels.size * self.columns * sum(costs.lane_share(view.dtype) for view in conv.results)
        )
        covered = conv.source.shape[0] * conv.reach[0] * conv.reach[1] * conv.group_channels
        self.image = min(covered, self.pixels.size * self.depth) * self.left / conv.lanes
        everything = (self.image + self.results + self.filters) * conv.groups
        self.far = costs.missed(
            everything * self.spec.isa.vector_bytes / self.spec.threads, self.spec.l2 * self.rates.l2_share
        )

    def configs(self, widest: int = 6) -> Iterator[DirectConfig]:
        """Those within the registers, and with tasks short enough wherever the layer can be cut so finely."""
        for vectors in range(1, min(self.columns, widest) + 1):
            for rows in self._row_counts(vectors):
                yield from self._splits(rows, vectors, self._unroll(rows, vectors))

    def paired_configs(self) -> Iterator[DirectConfig]:
        """Those whose copy of the pixels fits the second cache."""
        for rows, vectors in (
            paired_costs.register_tiles(self.pixels.size, self.spec) if self.can_pair else ()
        ):
            for config in self._splits(rows, vectors, 1):
                held = self.pixels.size / config.pixel_parts if config.panels_outer else rows
                if held * self.lines * self.spec.isa.vector_bytes <= self.spec.l2:
                    prefetch = 3 if config.panels_outer else config.prefetch  # later panels read the copy
                    yield replace(config, prefetch=prefetch, paired=True)

    def _splits(self, rows: int, vectors: int, unroll: int) -> Iterator[DirectConfig]:
        threads, prefetch = self.spec.threads, 7 if self.far and self.image > self.filters else 3
        tasks = self.filters * max(self.pixels.size, self.rates.memory) / costs.LONGEST_TASK
        blocks, panels = -(-self.pixels.size // rows), -(-self.columns // vectors)
        for parts in product(costs.part_counts(blocks, threads), costs.part_counts(panels, threads)):
            if min(tasks, blocks * panels) <= parts[0] * parts[1] <= 6 * max(tasks, 2 * threads):
                for outer in (True, False) if panels > parts[1] and blocks > parts[0] else (True,):
                    yield DirectConfig(rows, vectors * self.conv.lanes, *parts, outer, unroll, prefetch)

    def _unroll(self, rows: int, vectors: int) -> int:
        """Only the long single loop of a float32 product gains from it."""
        plain = self.conv.window.size == (1, 1) and len(self.pixels.extents) == 1 and not self.conv.ranges
        spare = rows <= costs.most_unrolled_rows(self.micro, vectors, self.spec)
        return 2 if plain and spare and self.depth >= _LEAST_UNROLLED_DEPTH else 1

    def _row_counts(self, vectors: int) -> set[int]:
        most = min(costs.most_rows(self.micro, vectors, self.spec), 14, self.pixels.size)
        even = [rows for rows in range(most // 2 + 1, most + 1) if self.pixels.evenly_spaced(rows)]
        limit = most if len(self.pixels.extents) == 1 else min(most, _MOST_POINTERS)
        return {*costs.row_counts(self.pixels.size, limit), *(() if self.problem.open else even[-2:])}

    def g(self, config: DirectConfig) -> int:
        registers = paired_costs.registers if config.paired else partial(costs.product_registers, self.micro)
        return registers(config.rows, config.q // self.conv.lanes)

    def _multiplying(self, config: DirectConfig, blocks: int, panels: int) -> float:
        spec, pixels, rows, vectors = self.spec, self.pixels.size, config.rows, config.q // self.conv.lanes
        if config.paired:
            slots = paired_costs.product_slots(pixels, rows, vectors, self.columns, self.lines, spec)
            return slots + config.panel_parts * paired_costs.scaling_slots(pixels, self.lines, spec)
        slots = costs.product_slots(self.micro, pixels, rows, vectors, self.columns, self.depth, spec)
        unroll = self._unroll(rows, vectors)
        slots -= costs.unrolling_gain(blocks * panels * self.depth, rows * vectors, unroll, spec)
        return slots + blocks * (
            panels * (self.runs - 1) * self.rates.run + self.widened * self.rates.operation
        )

    def f(self, config: DirectConfig) -> float:
        conv, spec, pixels, vectors = self.conv, self.spec, self.pixels.size, config.q // self.conv.lanes
        blocks, panels = -(-pixels // config.rows), -(-self.columns // vectors)
        computing = self._multiplying(config, blocks, panels)
        computing += pixels * self.columns * costs.epilogue_slots(conv.epilogue, spec)
        from_l2, from_l3 = self._traffic(config, blocks, panels)
        first = self.rates.l3 if self.problem.cached else costs.memory_rate(spec)
        computing += self.rates.l2 * from_l2
        # Only a task that keeps a panel prefetches the next. Otherwise the first block meets all the filters.
        hiding = 1.0 if config.panels_outer else 1 / blocks
        if config.paired:  # only a thread's first task waits for the filters, and no copying is prefetched
            hiding *= min(spec.threads / config.pixel_parts, 1)
            computing += config.panels_outer * self.rates.l3 * self.image * self.far
        slots = sum(
            costs.overlapped(share * computing, share * self.rates.l3 * from_l3 + filters, spec)
            for share, filters in ((hiding, self.filters * first), (1 - hiding, 0.0))
        )
        # Short pieces of many rows move at a worse rate than whole rows.
        sweeps = panels if config.panels_outer else config.panel_parts
        slots += self.rates.piece * pixels * (sweeps - 1) * len(conv.results) * self.far
        if config.panel_parts > 1 and config.pixel_parts < spec.threads:
            slots += self.rates.crossing * self.image * (spec.threads - 1)
        splits = (pixels / config.rows, config.pixel_parts), (self.columns / vectors, config.panel_parts)
        copying = self.copied * (self.rates.store + self.rates.l3) / spec.threads
        return costs.in_parallel(slots * conv.groups, spec, *splits, (conv.groups, conv.groups)) + copying

    def _traffic(self, config: DirectConfig, blocks: int, panels: int) -> tuple[float, float]:
        """What is read from the second cache and from the last, the filters' first reading left out."""
        spec, image, filters, vector = self.spec, self.image, self.filters, self.spec.isa.vector_bytes
        image = self.pixels.size * self.lines if config.paired else image
        l1, l2 = spec.l1 / vector, spec.l2 * self.rates.l2_share / vector
        panel = self.depth * config.q * self.right / self.conv.lanes
        block = self.depth * config.rows * self.left / self.conv.lanes
        image_reads, filter_reads = float(config.panel_parts), float(config.pixel_parts)
        if config.panels_outer:
            from_l2 = blocks * filters * costs.missed(panel + block, l1) + panels * image
            swept = (image + self.results / panels) / config.pixel_parts + 2 * panel
            image_reads += (panels - config.panel_parts) * costs.missed(swept, l2)
        else:
            swept = filters / config.panel_parts
            from_l2 = blocks * filters * costs.missed(swept, l1) + panels * image * costs.missed(
                panel + block, l1
            )
            filter_reads += (blocks - config.pixel_parts) * costs.missed(swept + 2 * block, l2)
        # What a thread's last task read may still be in its cache.
        kept = 1 - costs.missed((image + self.results) / config.pixel_parts + filters, l2)
        filter_reads -= kept * (filter_reads - min(spec.threads, config.pixel_parts))
        image_reads -= kept * (image_reads - 1)
        return from_l2, filters * (filter_reads - 1) + image * (
            image_reads - 1 + self.far
        ) + self.results * self.far


def candidates(problem: Problem) -> list[Candidate[DirectConfig]]:
    model, capacity = DirectModel(problem), problem.spec.isa.registers
    configs = [*model.configs(), *(model.paired_configs() if paired_costs.may_pay(problem.spec) else ())]
    return [Candidate(config, model.f(config), model.g(config), capacity) for config in configs]
