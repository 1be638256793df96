"""The tuner's space holds the default search's, and goes on to the limit of the registers."""

import pytest
from support.tuning import problem

from slicewright.schedules.cpu.choose import default_config
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.winograd import search
from slicewright.schedules.cpu.winograd.forward_layout import WinogradConfig
from slicewright.schedules.tuning.space import Space


@pytest.mark.parametrize("isa", ["avx2", "neon"])
def test_every_tile_and_width_within_the_registers(isa):
    posed = problem(size=3, filters=128, extent=8, threads=2, isa=isa)
    space, lanes, registers = Space(posed), posed.spec.isa.lanes, posed.spec.isa.registers
    configs = [candidate.config for candidate in space.candidates]
    widths = {vectors * lanes for vectors in range(1, registers) if 2 * vectors + 1 <= registers}
    tiles = {candidate.config.t for candidate in search.candidates(posed) if candidate.usable}
    assert {(c.t, c.q) for c in configs if isinstance(c, WinogradConfig)} == {
        (t, q) for t in tiles for q in widths
    }
    assert {c.q for c in configs if isinstance(c, DirectConfig)} == widths
    assert all(c.rows * (c.q // lanes) + c.q // lanes + 1 <= registers for c in configs)
    assert space.number(default_config(posed)) is not None


def test_settings_that_f_ignores_are_searched():
    space = Space(problem(extent=4))
    configs = list(space)
    assert len(set(configs)) == len(configs) == len(space)
    assert {config.unroll for config in configs} >= {1, 2, 4}
    assert len({config.prefetch for config in configs}) > 2


def test_winograd_can_be_ruled_out():
    posed = problem(size=3, extent=6)
    direct = Space(type(posed)(posed.conv, posed.spec, largest_tile=0))
    assert {type(candidate.config) for candidate in direct.candidates} == {DirectConfig}
