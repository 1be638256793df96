"""Plans forced across processors give the unsplit result, with skip connections crossing every cut."""

from itertools import product

import numpy as np
import pytest
from support.bundles import (
    SKIPPING_LAYERS,
    TWO_CORES,
    force_plan,
    needs_two_cores,
    skipping_inputs,
    skipping_network,
)
from support.models import assert_matches

import slicewright
from slicewright.pipeline.bundle.manifest import read_manifest

UNITS = len(SKIPPING_LAYERS)
LIVE_ACROSS = {1: {"a"}, 2: {"a", "b"}, 3: {"a", "b", "c"}, 4: {"b", "joined"}}


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    bundle = slicewright.compile(
        skipping_network(), TWO_CORES[0], tmp_path_factory.mktemp("whole"), strict=True
    )
    outputs = slicewright.load(bundle).run(skipping_inputs())
    assert_matches(outputs, skipping_network(), skipping_inputs())
    return outputs


@needs_two_cores
@pytest.mark.parametrize("cut", range(1, UNITS))
def test_compiled_slices_on_two_cores(cut, unsplit, tmp_path):
    first, second = TWO_CORES
    pins = [f"{layer}={first if unit < cut else second}" for unit, layer in enumerate(SKIPPING_LAYERS)]
    bundle = slicewright.compile(skipping_network(), TWO_CORES, tmp_path / "split", strict=True, pins=pins)
    slices = read_manifest(bundle).variants[0].slices
    assert [(part.processor, part.start, part.end) for part in slices] == [
        (first, 0, cut),
        (second, cut, UNITS),
    ]
    assert set(slices[0].outputs) == LIVE_ACROSS[cut]
    assert len(list(bundle.glob("cpu-*.so"))) == 2
    for name, array in slicewright.load(bundle).run(skipping_inputs()).items():
        np.testing.assert_array_equal(array, unsplit[name])


@pytest.mark.parametrize("targets", [pytest.param(TWO_CORES, marks=needs_two_cores), ["cpu", "ort"]], ids=str)
def test_every_placement_of_the_units(targets, tmp_path):
    network = skipping_network()
    bundle = slicewright.compile(network, targets, tmp_path / "bundle")
    for placement in product(targets, repeat=UNITS):
        force_plan(bundle, placement)
        model = slicewright.load(bundle)
        for seed in (1, 2):  # the second run must see nothing of the first
            assert_matches(model.run(skipping_inputs(seed=seed)), network, skipping_inputs(seed=seed))
