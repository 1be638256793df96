"""The driver's threads, as the application sees them."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support.bundles import CORES, needs_two_cores, skipping_inputs, skipping_network

import slicewright

pytestmark = needs_two_cores

FORKING = """
import os, sys, numpy as np, slicewright
model, inputs = slicewright.load(sys.argv[1]), dict(np.load(sys.argv[2]))
before = model.run(inputs)["y"]
if (child := os.fork()) == 0:
    same = np.array_equal(model.run(inputs)["y"], before)
    del model
    os._exit(0 if same else 1)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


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


def test_a_forked_child_runs_without_the_threads(bundle, tmp_path):
    np.savez(tmp_path / "in.npz", **skipping_inputs())
    done = subprocess.run([sys.executable, "-c", FORKING, bundle, tmp_path / "in.npz"], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_many_runs_give_the_same_bits(bundle):
    model, inputs = slicewright.load(bundle), [skipping_inputs(seed=seed) for seed in range(2)]
    results = {(i % 2, model.run(inputs[i % 2])["y"].tobytes()) for i in range(2000)}
    assert len(results) == 2
