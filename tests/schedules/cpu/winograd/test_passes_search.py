"""The search against exhaustive enumeration, and g against the assembly."""

import platform
from dataclasses import replace
from itertools import product

import pytest
from winograd.spills import product_spills, winner_and_oversized

from slicewright.schedules.cpu.problem import Problem
from slicewright.schedules.cpu.winograd import passes_search, search, weights_search
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.transforms import ERROR_LIMIT
from slicewright.targets.cpu import INSTRUCTION_SETS, CpuSpec

PASSES = ("forward", "backward-data", "backward-weights")


def spec_of(name, registers=None):
    isa = INSTRUCTION_SETS[name]
    return CpuSpec(replace(isa, registers=registers or isa.registers), 2, l2=1 << 20, l3=32 << 20)


def layer_of(direction, channels=64, filters=96, size=3, side=28, batch=4):
    image = (batch, channels, side, side)
    return KernelLayer(image, (filters, channels, size, size), (size // 2,) * 2, direction, "nhwc")


def winner(layer, spec):
    return min((one for one in passes_search.candidates(layer, spec) if one.usable), key=lambda one: one.f)


def every_f(layer, spec):
    """Of every tile, q, number of rows and split that is allowed, by plain loops."""
    lanes, registers = spec.isa.lanes, spec.isa.registers
    if layer.direction == "backward-weights":
        for t, local in product(range(layer.size[0] + 1, 11), (False, True)):
            model = weights_search.WeightsModel(layer, spec, t, local)
            for q, rows in product(range(lanes, 5 * lanes, lanes), range(1, 17)):
                if model.g(q, rows) <= registers and model.error <= ERROR_LIMIT:
                    yield from map(model.f, model.splits(q, rows))
        return
    for model in search.tile_models(Problem(passes_search.convolution(layer, lanes), spec, cached=True)):
        for q, rows in product(range(lanes, 5 * lanes, lanes), range(1, 17)):
            if model.g(q, rows) <= registers and model.eligible:
                for config in model.splits(q, rows):
                    f, g = passes_search.filter_costs(
                        passes_search.filter_transform(layer, lanes, config), spec
                    )
                    if g <= registers:
                        yield model.f(config) + f


@pytest.mark.parametrize("direction", PASSES)
@pytest.mark.parametrize(
    ("name", "registers", "size"), [("avx512", 32, 3), ("avx512", 9, 3), ("avx2", 16, 5)]
)
def test_the_search_equals_exhaustive_enumeration(direction, name, registers, size):
    layer, spec = layer_of(direction, size=size), spec_of(name, registers)
    assert winner(layer, spec).f == pytest.approx(min(every_f(layer, spec)), rel=1e-12)


@pytest.mark.parametrize("direction", PASSES)
def test_fewer_registers_change_the_answer(direction):
    many, few = (winner(layer_of(direction), spec_of("avx512", count)) for count in (32, 7))
    assert few.g <= 7 < many.g
    assert few.t < many.t
    assert few.f > many.f


@pytest.mark.parametrize("direction", PASSES)
def test_each_mapping_wins_where_the_other_leaves_lanes_idle(direction):
    spec = spec_of("avx512")
    few_filters, few_channels = (winner(layer_of(direction, *pair), spec) for pair in ((128, 2), (2, 128)))
    wanted = ["channel-local", "broadcast"]
    assert [few_filters.mapping, few_channels.mapping] == wanted[:: -1 if direction == "backward-data" else 1]


def test_each_pass_has_its_own_f():
    assert len({winner(layer_of(direction), spec_of("avx512")).f for direction in PASSES}) == 3


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("direction", "name", "mapping"),
    [*product(PASSES, ["avx512", "avx2"], [None]), ("forward", "avx512", "channel-local")],
)
@pytest.mark.slow
def test_only_candidates_over_capacity_spill(direction, name, mapping):
    layer, spec = layer_of(direction, channels=256, filters=256, side=14, batch=16), spec_of(name)
    best, oversized = (product_spills(layer, one, spec) for one in winner_and_oversized(layer, spec, mapping))
    assert best and max(best) == 0
    assert max(oversized) > 0
