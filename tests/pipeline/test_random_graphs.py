"""Random networks agree with ONNX Runtime with no repair, which would hide a fault of the compiler."""

import random

import pytest
from support.bundles import force_plan
from support.models import assert_matches, normal
from support.random_graphs import random_graph

import slicewright
from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.pipeline.passes import split_batch


@pytest.mark.parametrize("seed", range(24))
def test_a_random_network(seed, tmp_path, monkeypatch):
    if seed % 2:  # a batch then goes image by image, as one of large images does
        monkeypatch.setattr(split_batch, "_CACHED_BYTES", 1)
    model, inputs = random_graph(seed)
    bundle = slicewright.compile(model, "cpu,ort", tmp_path / "out", pins="*=cpu")
    (variant,) = read_manifest(bundle).variants
    assert (variant.verification.repairs, variant.verification.note) == ([], "")

    # Tensors share memory, so a second run and a change of processor at any cut must do no harm.
    mixed = random.Random(seed).choices(["cpu", "ort"], k=len(variant.units))
    for plan in (["cpu"] * len(mixed), mixed):
        force_plan(bundle, plan)
        loaded = slicewright.load(bundle)
        for run in range(2):
            fresh = {name: normal(*array.shape, seed=run) for name, array in inputs.items()}
            assert_matches(loaded.run(fresh), model, fresh)
