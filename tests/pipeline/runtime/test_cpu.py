"""The driver's threads, as the application sees them."""

import os

import numpy as np
import pytest
from support.bundles import CORES, needs_two_cores, skipping_inputs, skipping_network

import slicewright

pytestmark = needs_two_cores


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return slicewright.compile(
        skipping_network(), targets="cpu", output=tmp_path_factory.mktemp("cpu") / "out"
    )


def test_the_caller_keeps_its_affinity(bundle):
    model = slicewright.load(bundle)
    expected = model.run(skipping_inputs())["y"]
    os.sched_setaffinity(0, CORES[:1])
    try:
        np.testing.assert_array_equal(model.run(skipping_inputs())["y"], expected)
        assert os.sched_getaffinity(0) == {CORES[0]}
    finally:
        os.sched_setaffinity(0, CORES)


def test_many_runs_give_the_same_bits(bundle):
    model, inputs = slicewright.load(bundle), [skipping_inputs(seed=seed) for seed in range(2)]
    results = {(i % 2, model.run(inputs[i % 2])["y"].tobytes()) for i in range(2000)}
    assert len(results) == 2
