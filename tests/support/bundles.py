"""A small network with skip connections, and plans forced on its bundles."""

import os
from dataclasses import replace
from itertools import groupby

import pytest
from support.models import make_model, node, normal

from slicewright.pipeline.bundle.manifest import read_manifest, write_manifest
from slicewright.pipeline.planning.plan import Plan, Slice
from slicewright.targets import sysfs
from slicewright.targets.cpu import INSTRUCTION_SETS, runs_here

CORES = sorted(os.sched_getaffinity(0))
# SMT siblings never run at once, so they are not two cores.
SEPARATE_CORES = sorted({sysfs.physical_core(core, sysfs.SYSFS): core for core in reversed(CORES)}.values())
TWO_CORES = [f"cpu@{core}" for core in SEPARATE_CORES[:2]]
needs_two_cores = pytest.mark.skipif(len(TWO_CORES) < 2, reason="needs two cores")
SKIPPING_LAYERS = ["conv0", "conv1", "conv2", "conv3", "conv4"]


def skipping_network(batch=1, seed=0):
    """Five units. Tensors skip one, two and four of them, and one that is read later is also an output."""
    nodes = [
        node("Conv", "x w0", "a0", name="conv0", pads=[1] * 4),
        node("Relu", "a0", "a"),
        node("Conv", "a w1", "b", name="conv1"),
        node("Conv", "b w2", "c0", name="conv2"),
        node("Add", "c0 a", "c"),
        node("Conv", "c w3", "d0", name="conv3"),
        node("Mul", "d0 late", "d"),
        node("Concat", "d a x", "joined", axis=1),
        node("Conv", "joined w4", "y", name="conv4"),
    ]
    shapes = {
        "w0": (8, 3, 3, 3),
        "w1": (8, 8, 1, 1),
        "w2": (8, 8, 1, 1),
        "w3": (8, 8, 1, 1),
        "w4": (4, 19, 1, 1),
    }
    weights = {name: normal(*shape, seed=seed + i) / 3 for i, (name, shape) in enumerate(shapes.items())}
    declared = {"x": [batch, 3, 6, 5], "late": [batch, 8, 6, 5]}
    return make_model(nodes, skipping_inputs(), weights, "y b", shapes=declared)


def skipping_inputs(batch=1, seed=0):
    return {"x": normal(batch, 3, 6, 5, seed=seed), "late": normal(batch, 8, 6, 5, seed=seed)}


def force_plan(bundle, processors):
    """Replace the plan by one that runs unit `i` on `processors[i]`."""
    slices, start = [], 0
    for name, units in groupby(processors):
        slices.append(Slice(processor=name, start=start, end=start + len(list(units))))
        start = slices[-1].end
    Plan(slices=slices).write(bundle / "plan.json")


def claim_another_machine(bundle):
    """Makes the manifest say that its CPUs have instructions which this one lacks, and returns their name."""
    isa = next(isa for isa in INSTRUCTION_SETS.values() if not runs_here(isa))
    manifest = read_manifest(bundle)
    manifest.processors = [replace(p, cpu=p.cpu and replace(p.cpu, isa=isa)) for p in manifest.processors]
    write_manifest(bundle, manifest)
    return isa.name
