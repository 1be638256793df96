"""The (t, q) search for a stand-alone CPU kernel: the candidates of any pass, in both mappings."""

import math
from dataclasses import asdict
from functools import lru_cache

from slicewright.schedules.cpu import costs
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.cpu.problem import Candidate, Problem
from slicewright.schedules.cpu.winograd import local_search, moments, search, weights_search
from slicewright.schedules.cpu.winograd.channel_local import LocalConfig
from slicewright.schedules.cpu.winograd.filters import FilterTransform
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.winograd.definition import Winograd
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Mapping, Option
from slicewright.schedules.winograd.sums import shared_sums
from slicewright.schedules.winograd.transforms import estimated_error, transform
from slicewright.schedules.workloads import Epilogue, Operation, TensorType, View, Window
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.micro_kernels import element_bytes


@lru_cache(maxsize=16)
def convolution(layer: KernelLayer, lanes: int) -> Convolution:
    """The forward pass, or backward-data as the convolution that it is.

    That one runs over the output gradient, with flipped filters and the padding that the forward pass lacks.
    """
    source, output = (View.dense(TensorType(shape), CHANNELS_LAST) for shape in (layer.input, layer.output))
    top, left = layer.pad
    if layer.direction == "backward-data":
        source, output, top, left = output, source, layer.size[0] - 1 - top, layer.size[1] - 1 - left
    add_bias = Epilogue(("channel",), (Operation("Add", (0, 1), (TensorType(output.shape),)),))
    epilogue = add_bias if layer.bias and not layer.normalise else Epilogue()
    return Convolution(source, output, lanes, Window(layer.size, pads=(top, left) * 2), epilogue=epilogue)


def filter_transform(layer: KernelLayer, lanes: int, config: WinogradConfig | LocalConfig) -> FilterTransform:
    backward = layer.direction == "backward-data"
    across = int(backward != isinstance(config, LocalConfig))
    conv = convolution(layer, lanes)
    definition = Winograd(conv.output.shape, layer.size, conv.window.pads[:2], (config.height, config.t))
    return FilterTransform(layer.filter, definition, config.q, lanes, across, backward)


@lru_cache(maxsize=256)
def filter_costs(filters: FilterTransform, spec: CpuSpec) -> tuple[float, int]:
    """What the transform adds to f, and the most values that it has alive."""
    size, vectors = filters.shape[2:], filters.steps * filters.width // filters.lanes
    down, across = map(shared_sums, filters.definition.matrices("filter"))
    t = filters.definition.tile[1]
    computing = weights_search.transposing_slots(math.prod(size), spec)
    computing += spec.rates.operation * (size[0] * across.operations + t * down.operations)
    computing += spec.rates.store * (size[0] * t + filters.points)
    rate = weights_search.cache_rate(filters.nbytes, spec)
    slots = vectors * costs.overlapped(
        computing, rate * filters.points + spec.rates.l3 * math.prod(size), spec
    )
    return costs.in_parallel(slots, spec, (filters.tasks, filters.tasks)), max(down.live, across.live)


def copying_slots(layer: KernelLayer, spec: CpuSpec) -> float:
    """What every candidate spends on transposing images to channels last and back, and on normalising."""
    lanes, sweeps = spec.isa.lanes, []
    if layer.layout == "nchw":
        transposing = weights_search.transposing_slots(lanes, spec) / lanes
        sweeps += [(math.prod(shape), transposing) for shape in (layer.input, layer.output)]
    if layer.normalise:  # three operations to gather the moments, and two to scale
        sweeps.append((math.prod(layer.output), 5 * spec.rates.operation + spec.rates.store))
    pair = 2 * element_bytes("float32")  # a value read and a value written
    slots = sum(
        floats / lanes * costs.overlapped(computing, 2 * weights_search.cache_rate(pair * floats, spec), spec)
        for floats, computing in sweeps
    )
    return slots / spec.threads


def candidates(layer: KernelLayer, spec: CpuSpec) -> list[Option]:
    copying = copying_slots(layer, spec)
    if layer.direction == "backward-weights":
        return [
            _option(layer, found, found.config.local, found.f + copying, found.g)
            for found in weights_search.candidates(layer, spec)
        ]
    problem = Problem(convolution(layer, spec.isa.lanes), spec, cached=not layer.fixed_filters)
    options, both = [], list[Candidate]([*search.candidates(problem), *local_search.candidates(problem)])
    for found in both:
        config = found.config
        f, g = filter_costs(filter_transform(layer, spec.isa.lanes, config), spec)
        if layer.normalise:
            g = max(g, shared_sums(transform(config.t, layer.size[1]).output).live + moments.REGISTERS)
        f = found.f + f * (not layer.fixed_filters) + copying
        options.append(_option(layer, found, isinstance(config, LocalConfig), f, max(found.g, g)))
    return options


def _option(layer: KernelLayer, found: Candidate, local: bool, f: float, g: int) -> Option:
    config, tile = found.config, (found.config.height, found.config.t)
    if layer.direction == "backward-weights":
        error = weights_search.error(layer, tile)
    else:
        vertical, horizontal = map(transform, tile, layer.size)
        error = estimated_error(vertical, horizontal, layer.filter[layer.direction == "forward"])
    others = {name: int(value) for name, value in asdict(config).items() if name not in ("t", "q", "local")}
    mapping: Mapping = "channel-local" if local else "broadcast"
    return Option(config.t, config.q, mapping, f, g, found.capacity, error, found.eligible, others, config)
