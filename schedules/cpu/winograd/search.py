"""The (t, q) search for the forward pass on a CPU: the least f among the candidates whose g fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from slicewright.schedules.cpu import costs, paired_costs
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.integer.winograd import IntegerWinograd
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.cpu.winograd.phases import Phases
from slicewright.schedules.sizes import greatest, least
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.winograd.transforms import ERROR_LIMIT, LARGEST_TILE, Transform, estimated_error

_CHUNK = 32  # channels
_MOST_CHUNKED_TILES = 32  # with more, their sums crowd the filters out of the first cache
_PAIRED_ERROR = 1.3  # over that of plain products


def applies(problem: Problem) -> bool:
    conv = _unstrided(problem.conv)
    return (
        conv.groups == 1
        and (conv.ranges is None or conv is problem.conv)
        and (conv is problem.conv or problem.conv.window.dilations == (1, 1))
        and 1 < max(conv.window.size) < LARGEST_TILE
    )


def _unstrided(conv: Convolution) -> Convolution:
    return conv if conv.window.strides == (1, 1) and conv.source.strides[1] == 1 else Phases(conv).conv


def kernel(problem: Problem, config: WinogradConfig) -> WinogradConv:
    conv = _unstrided(problem.conv)
    if conv.ranges:
        return IntegerWinograd(conv, config, micro_kernel=problem.spec.isa.micro_kernel("int16", "int16"))
    phases = None if conv is problem.conv else Phases(problem.conv)
    plain = WinogradConv(conv, config, phases=phases, micro_kernel=problem.micro_kernel)
    if (
        problem.pooled is None
        or conv.window.dilations != (1, 1)
        or any(n % 2 for n in plain.definition.steps)
    ):
        return plain
    return replace(
        plain, conv=replace(conv, output=replace(conv.output, strides=problem.pooled)), pooled=True
    )


def open_kernel(problem: Problem, model: Problem, config: WinogradConfig) -> WinogradConv:
    """A task holds as many tiles as `config` gives it in `model`, which is what suits the cache."""
    config = replace(config, paired=False)  # an open rest's tiles overlap, and would be scaled twice
    plain, most = kernel(problem, config), kernel(model, config).part_blocks
    parts = costs.parts_for_requests(plain.blocks, most, problem.spec.threads)
    if not plain.staged:  # only tiles can be shared out
        parts = greatest(parts, least(plain.blocks, min(config.tile_parts, problem.spec.threads)))
    return replace(plain, config=replace(config, tile_parts=parts), most_blocks=most)


@cache
def _sums(matrices: Transform) -> tuple[int, int, int]:
    """Operations of the 1-D input and output transforms, and the most values that either has alive."""
    first, last = shared_sums(matrices.input), shared_sums(matrices.output)
    return first.operations, last.operations, max(first.live, last.live)


class TileModel:
    """f and g for tiles of one height and width. Sizes are in vectors."""

    def __init__(self, problem: Problem, height: int, t: int) -> None:
        self.problem, self.spec, self.height, self.t = problem, problem.spec, height, t
        self.shape = kernel(problem, WinogradConfig(t, problem.conv.lanes, 1, height))
        self.conv = conv = self.shape.conv
        self.rates, self.micro = problem.spec.rates, self.shape.micro_kernel
        self.left, self.right = costs.lane_share(self.micro.left), costs.lane_share(self.micro.right)
        self.tiles, self.points = self.shape.tiles, self.shape.points
        self.columns = conv.padded_filters // conv.lanes
        down = self.shape.definition.steps[0]
        (in_down, out_down, live_down), (in_across, out_across, live_across) = map(
            _sums, self.shape.definition.transforms
        )
        self.live = max(live_down, live_across)
        self.share = self.shape.total_depth / (self.points * self.shape.depth)  # of the channels, at a point
        vectors = self.tiles * self.shape.channel_vectors * self.share
        self.transformed = vectors * self.points
        self.filters = self.points * conv.group_channels * self.share * self.columns * self.right
        self.products = self.tiles * self.points * self.columns * costs.lane_share(self.micro.sums)
        self.input = self.transformed * (self.rates.patch + self.rates.store)
        self.input += vectors * self.rates.operation * (height * in_across + t * in_down)
        pixels = conv.output.shape[0] * conv.output.shape[2] * conv.output.shape[3]
        self.image = pixels * self.shape.channel_vectors * costs.lane_share(conv.source.dtype) / self.left
        if self.shape.copied:
            moves = conv.source.span / (
                min(problem.conv.group_channels, conv.lanes) if problem.conv.source.strides[1] == 1 else 1
            )
            self.input += moves * self.rates.store + self.image * self.rates.l3
        streams = sum(costs.lane_share(view.dtype) for view in conv.results)
        self.results = pixels * self.columns * streams / (4 if self.shape.pooled else 1)
        self.output = (
            self.tiles
            * self.columns
            * (self.rates.patch * self.points + self.rates.operation * (t * out_down + down * out_across))
        )
        self.output += (
            pixels * self.columns * costs.epilogue_slots(conv.epilogue, self.spec)
            + self.results * self.rates.store
        )
        if problem.pooled and not self.shape.pooled:
            self.output += pixels * self.columns * self.rates.l3

    @property
    def eligible(self) -> bool:
        return self._is_eligible(1.0)

    def _is_eligible(self, rounding: float) -> bool:
        if isinstance(self.shape, IntegerWinograd):
            exact = self.shape.is_exact
        else:
            error = estimated_error(*self.shape.definition.transforms, self.conv.group_channels)
            exact = rounding * error <= ERROR_LIMIT
        return exact and max(self.t, self.height) <= self.problem.largest_tile

    def register_tiles(self, widest: int = 4) -> Iterator[tuple[int, int]]:
        """(q, rows) that fit the registers, and for each q one that does not."""
        for vectors in range(1, min(self.columns, widest) + 1):
            most = min(costs.most_rows(self.micro, vectors, self.spec), self.tiles)
            for rows in {*costs.row_counts(self.tiles, min(most, 16)), min(2 * most + 1, self.tiles)}:
                yield vectors * self.conv.lanes, rows

    def splits(self, q: int, rows: int) -> Iterator[WinogradConfig]:
        """Ways to cut the work into tasks that are short enough, wherever the layer can be cut so finely."""
        blocks, panels = -(-self.tiles // rows), -(-self.conv.padded_filters // q)
        tasks = min(self.filters * max(self.tiles, self.rates.memory) / costs.LONGEST_TASK, blocks * panels)
        channels = self.problem.conv.group_channels  # of a phase
        chunks = blocks > 1 and channels % _CHUNK == 0 and channels > _CHUNK and not self.conv.ranges
        for tile_parts in costs.part_counts(blocks, self.spec.threads):
            for panel_parts in {1, panels}:
                if tile_parts * panel_parts >= tasks:
                    config = WinogradConfig(self.t, q, rows, self.height, tile_parts, panel_parts)
                    yield replace(config, unroll=self._unroll(q, rows))
                    if chunks and tile_parts == 1 and self.tiles <= _MOST_CHUNKED_TILES:
                        yield replace(config, chunk=_CHUNK)

    def splits_by_points(self, q: int, rows: int, paired: bool = False) -> Iterator[WinogradConfig]:
        """The coarsest few whose tasks are short enough. Unpaired, they only help many tiles."""
        spec, conv = self.spec, self.conv
        if conv.ranges or self.problem.open or conv.padded_filters % q:
            return
        if paired or self.transformed * spec.isa.vector_bytes > spec.l2 * spec.threads:
            fewest = self.filters * self.tiles / (self.points * costs.LONGEST_TASK)
            counts = [n for n in costs.part_counts(-(-self.tiles // rows), 1) if n >= fewest]
            unroll = self._unroll(q, rows)
            for parts in counts[:3]:
                yield WinogradConfig(self.t, q, rows, self.height, parts, unroll=unroll, by_points=True)

    def paired_candidates(self) -> Iterator[list[Candidate[WinogradConfig]]]:
        """For each register tile, its splits. Only filters that are packed when compiling can be paired."""
        conv, spec = self.conv, self.spec
        if self.shape.phases or self.problem.open or conv.group_channels % conv.lanes:
            return
        if not paired_costs.applies(conv, conv.group_channels) or not self._is_eligible(_PAIRED_ERROR):
            return
        for rows, vectors in paired_costs.register_tiles(self.tiles, spec):
            q, g = vectors * conv.lanes, max(paired_costs.registers(rows, vectors), self.live)
            splits = *self.splits(q, rows), *self.splits_by_points(q, rows, paired=True)
            configs = [
                replace(x, unroll=1, paired=True) for x in splits if x.panel_parts == 1 and not x.chunk
            ]
            yield [Candidate(config, self.f(config), g, spec.isa.registers) for config in configs]

    def _unroll(self, q: int, rows: int) -> int:
        spare = rows <= costs.most_unrolled_rows(self.micro, q // self.conv.lanes, self.spec)
        return 2 if spare and not self.conv.ranges else 1

    def g(self, q: int, rows: int) -> int:
        return max(costs.product_registers(self.micro, rows, q // self.conv.lanes), self.live)

    def f(self, config: WinogradConfig) -> float:
        spec, vectors = self.spec, config.q // self.conv.lanes
        l2 = spec.l2 * self.rates.l2_share / spec.isa.vector_bytes
        panels = -(-self.columns // vectors)
        # A task holds its tiles and one panel's products, and streams the filters past them.
        held = (self.transformed + self.products / panels) / config.tile_parts
        overflow = costs.missed(held, l2)
        far = costs.missed((self.image + self.results + self.filters) / spec.threads, l2)
        transforming = self.input + self.rates.far * self.image * far
        finishing = (
            self.output + self.rates.far * self.results * far + self.rates.scatter * self.products * overflow
        )
        if config.by_points:
            return self._by_points(
                config, l2, transforming + self.output + self.rates.far * self.results * far
            )
        slots = self._product(config, held, l2) + finishing
        splits = (self.tiles / config.rows, config.tile_parts), (self.columns / vectors, config.panel_parts)
        if config.panel_parts == 1:
            return costs.in_parallel(
                slots + transforming + self.rates.scatter * self.transformed * overflow, spec, *splits
            )
        transforming += (
            self.rates.scatter * self.transformed * costs.missed(self.transformed / spec.threads, l2)
        )
        transforming += self.rates.crossing * self.transformed * (spec.threads - 1) * 2
        return costs.in_parallel(slots, spec, *splits) + transforming / spec.threads + 8 * self.rates.task

    def _by_points(self, config: WinogradConfig, l2: float, transforms: float) -> float:
        """Filters are read once. Tiles and products each go to the last cache or beyond, and come back."""
        spec, rates, parts = self.spec, self.rates, config.tile_parts
        panels, staged = self.conv.padded_filters // config.q, self.transformed + self.products
        rate = self._later_rate(staged + self.filters)
        tiles, filters = self.transformed / (self.points * parts), self.filters / self.points
        fetching = (
            self.filters * (rates.l3 if self.problem.cached else costs.memory_rate(spec)) + rate * staged
        )
        fetching += (
            rates.l3 * self.transformed * (panels - 1) * costs.missed(tiles + 2 * filters / panels, l2)
        )
        fetching += rates.l3 * self.filters * (parts - 1) * costs.missed(tiles + filters, l2)
        slots = costs.overlapped(self._computing(config), fetching, spec)
        transforms += rates.scatter * self.transformed + rate * self.products
        transforms += rates.crossing * staged * (spec.threads - 1)
        splits = (self.points, self.points), (self.tiles / config.rows, parts)
        total = costs.in_parallel(slots, spec, *splits) + transforms / spec.threads + 16 * rates.task
        return rates.by_points * total

    def _later_rate(self, vectors: float) -> float:
        """Of reading again one of so many `vectors`, which have left the second cache."""
        missed = costs.missed(vectors * self.spec.isa.vector_bytes, self.spec.l3 / 2)
        return self.rates.l3 + missed * (costs.memory_rate(self.spec) - self.rates.l3)

    def _computing(self, config: WinogradConfig) -> float:
        """The products, with their operands' way from the second cache."""
        conv, spec, vectors, parts = self.conv, self.spec, config.q // self.conv.lanes, config.tile_parts
        blocks, panels = -(-self.tiles // config.rows), -(-self.columns // vectors)
        channels = conv.group_channels * self.share
        depth = config.chunk or round(channels)
        passes = self.points * channels / depth
        sizes = self.tiles, config.rows, vectors, self.columns
        if config.paired:
            lines = self.shape.channel_vectors
            slots = passes * paired_costs.product_slots(*sizes, lines, spec)
            slots += passes * paired_costs.scaling_slots(self.tiles, lines, spec)
        else:
            slots = passes * costs.product_slots(self.micro, *sizes, depth, spec)
        slots += (passes - self.points) * self.tiles * self.columns if config.chunk else 0  # loading sums
        in_l1 = depth * (vectors * self.right + config.rows * self.left / conv.lanes) * spec.isa.vector_bytes
        from_l2 = self.filters * (parts + (blocks - parts) * costs.missed(in_l1, spec.l1))
        return slots + self.rates.l2 * (from_l2 + self.transformed * panels + self.products)

    def _product(self, config: WinogradConfig, held: float, l2: float) -> float:
        spec, filters, parts = self.spec, self.filters, config.tile_parts
        computing, panels = self._computing(config), -(-self.conv.padded_filters // config.q)
        tiles = self.rates.l3 * self.transformed * panels * costs.missed(held + filters / panels, l2)
        # The first task to read the filters waits for memory, and no other task's work hides that.
        sharers = min(spec.threads, parts)
        streamed = self.rates.streamed if config.chunk or self.tiles <= config.rows else 1.0
        first = self.rates.l3 if self.problem.cached else streamed * costs.memory_rate(spec)
        first += (sharers - 1) * self.rates.l3
        later = self._later_rate(filters)
        later *= (parts - sharers) * costs.missed(held + filters + (self.image + self.results) / parts, l2)
        shares = (sharers / parts, first), (1 - sharers / parts, later)
        exposure = self.rates.chunked if config.chunk else 1.0
        return sum(
            costs.overlapped(share * computing, share * tiles + filters * rate, spec, exposure)
            for share, rate in shares
        )


def tile_models(problem: Problem) -> list[TileModel]:
    """Tiles that are square or nearly so, and no larger than the image needs."""
    conv = _unstrided(problem.conv)
    extents = [-(-n // step) for n, step in zip(conv.output.shape[2:], conv.window.dilations, strict=True)]
    sizes = [
        range(size + 1, min(max(extent + size - 1, size + 1), LARGEST_TILE) + 1) if size > 1 else range(1, 2)
        for size, extent in zip(conv.window.size, extents, strict=True)
    ]
    alike = conv.window.size[0] == conv.window.size[1] and len(sizes[0]) == len(sizes[1])
    return [TileModel(problem, h, t) for h, t in product(*sizes) if not alike or 0 <= t - h <= 3]


def candidates(problem: Problem, only_usable: bool = False) -> list[Candidate[WinogradConfig]]:
    """Each tile and register tile, with the split into tasks that suits it best."""
    found = []
    for model in tile_models(problem) if applies(problem) else ():
        for q, rows in model.register_tiles():
            if only_usable and not (model.eligible and model.g(q, rows) <= problem.spec.isa.registers):
                continue
            config = min([*model.splits(q, rows), *model.splits_by_points(q, rows)], key=model.f)
            found.append(
                Candidate(
                    config, model.f(config), model.g(q, rows), problem.spec.isa.registers, model.eligible
                )
            )
    return found


def paired_candidates(problem: Problem) -> list[Candidate[WinogradConfig]]:
    """As `candidates`, for a compiled model on a CPU where pairs can be faster."""
    models = tile_models(problem) if applies(problem) and paired_costs.may_pay(problem.spec) else []
    each = (splits for model in models for splits in model.paired_candidates() if splits)
    return [min(splits, key=lambda found: found.f) for splits in each]
