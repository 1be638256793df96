"""A CPU unit that is stopped midway goes on where it was, on an executor with any number of cores."""

import ctypes
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
from support.bundles import CORES, needs_two_cores
from support.models import assert_matches, make_model, node, normal

import slicewright
from slicewright.pipeline.runtime.backend import StopFlag
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.resolve import resolve_targets

pytestmark = needs_two_cores
INPUTS = {"x": normal(1, 32, 56, 56)}


@pytest.fixture(scope="module")
def network():
    """Kernels of one stage and of several, and a sum that would be wrong if a task ran twice."""
    nodes = [
        node("Conv", "x w0", "a", pads=[1] * 4),
        node("Conv", "a w1", "b", pads=[1] * 4),
        node("Conv", "b w2", "c"),
        node("Add", "c a", "d"),
        node("Conv", "d w3", "y", pads=[1] * 4, group=64),
    ]
    shapes = [(64, 32, 3, 3), (64, 64, 3, 3), (64, 64, 1, 1), (64, 1, 3, 3)]
    weights = {f"w{number}": normal(*shape) / 8 for number, shape in enumerate(shapes)}
    return make_model(nodes, INPUTS, weights, "y b")


@pytest.fixture(scope="module")
def variant(network, tmp_path_factory):
    bundle = slicewright.compile(network, output=tmp_path_factory.mktemp("resuming") / "net", strict=True)
    return LoadedBundle(bundle).variants[0]


class Stepper:
    """Stops runs without timing: the flag is a word of the arena that some task is about to write."""

    def __init__(self, variant, core_counts, seed):
        (self.cpu,) = resolve_targets("cpu")
        cores = [tuple(np.resize(CORES, count).tolist()) for count in core_counts]
        self.executors = cycle([variant.new_executor(replace(self.cpu, cores=each)) for each in cores])
        self.workspace = variant.new_workspace()
        self.memory = self.workspace.memory(self.cpu)
        self.memory.share_core(seed % 2 == 1)
        self.units = len(variant.units)
        self.random = np.random.default_rng(seed)
        self.begin()
        words = ctypes.c_int32 * (variant.record("cpu").memory_bytes // 4)
        self.words = np.ctypeslib.as_array(words.from_address(self.memory.request.arena))
        self.words[:] = 0
        self.begin()
        self.workspace.run(self.cpu, variant.new_executor(self.cpu), 0, self.units)
        self.written = self.words != 0
        self.words[:] = 0
        self.begin()

    def begin(self, inputs=INPUTS):
        self.workspace.begin(inputs)
        self.workspace.hand_over(self.cpu, 0, self.units)

    def run(self, unit, stop=None):
        return self.workspace.run(self.cpu, next(self.executors), unit, self.units, stop)

    def step(self, unit):
        unwritten = np.flatnonzero(self.written & (self.words == 0))
        word = int(self.random.choice(unwritten)) if len(unwritten) else None
        return self.run(unit, None if word is None else StopFlag.from_buffer(self.words, 4 * word))

    @property
    def is_inside_a_unit(self):
        return self.memory.request.stopped != 0


@pytest.mark.parametrize("core_counts", [(1,), (1, 2), (2, 1), (3, 1, 2)], ids=str)
def test_a_stopped_unit_goes_on_with_other_cores(variant, network, core_counts):
    expected, stops_inside = None, 0
    for seed in range(8):
        stepper, unit = Stepper(variant, core_counts, seed), 0
        while unit < stepper.units:
            unit = stepper.step(unit)
            stops_inside += stepper.is_inside_a_unit
        outputs = stepper.workspace.outputs()
        expected = expected or outputs
        assert all(np.array_equal(outputs[name], expected[name]) for name in expected)
    assert_matches(expected, network, INPUTS)
    if core_counts[0] == 1:  # more threads may finish a unit between two looks at the flag
        assert stops_inside >= 3


def test_the_next_request_does_not_inherit_a_stopped_unit(variant, network):
    steppers = (Stepper(variant, (1,), seed) for seed in range(50))
    stepper = next(each for each in steppers if each.step(0) < each.units and each.is_inside_a_unit)
    other = {"x": normal(1, 32, 56, 56, seed=1)}
    stepper.begin(other)
    assert stepper.run(0) == stepper.units
    assert_matches(stepper.workspace.outputs(), network, other)
