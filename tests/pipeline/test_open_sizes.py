"""One compile serves any sizes, which are drawn at random and compared with ONNX Runtime."""

import random

import numpy as np
import pytest
from support.bundles import force_plan
from support.models import assert_matches, make_model, node, normal, reference
from support.open_models import NETS, decoder, detector_tail, two_inputs
from support.random_graphs import random_graph

import slicewright
from slicewright.pipeline.bundle.manifest import read_manifest
from slicewright.pipeline.runtime.errors import InputError

QUICK = (decoder, detector_tail, two_inputs)


@pytest.mark.parametrize(
    "make", [make if make in QUICK else pytest.param(make, marks=pytest.mark.slow) for make in NETS]
)
def test_random_sizes_on_our_kernels_and_with_any_cuts(make, tmp_path):
    net, rng, compared = make(), np.random.default_rng(1), 0
    bundle = slicewright.compile(net.model, "cpu,ort", tmp_path / "out")
    (variant,) = read_manifest(bundle).variants
    assert (variant.verification.repairs, variant.verification.note) == ([], "")
    foreign = [op for unit in variant.units if not unit.native for layer in unit.layers for op in layer.ops]
    assert foreign == ["NonZero"] * (make is detector_tail)

    ours = ["cpu" if unit.native else "ort" for unit in variant.units]
    for plan in (
        ours,
        [random.Random(i).choice([name, "ort"]) for i, name in enumerate(ours)],
        ["ort"] * len(ours),
    ):
        force_plan(bundle, plan)
        model = slicewright.load(bundle)
        for _ in range(40 if plan is ours else 10):
            inputs = net.inputs(net.draw(rng))
            try:
                outputs = model.run(inputs)
            except InputError:
                continue
            try:
                reference(net.model, inputs)
            except Exception:
                assert any(array.size == 0 for array in inputs.values())
                continue
            assert_matches(outputs, net.model, inputs)
            compared += 1
    assert compared >= 8


def test_a_pad_that_adds_or_crops_as_the_request_has_it(tmp_path):
    nodes = [
        node("Shape", "x", "length", start=1),
        node("Shape", "like", "wanted"),
        node("Sub", "wanted length", "margin"),
        node("Concat", "first margin", "pads", axis=0),
        node("Pad", "x pads"),
    ]
    inputs, shapes = {"x": normal(2, 5), "like": normal(7)}, {"x": (2, "length"), "like": ("wanted",)}
    model = make_model(nodes, inputs, {"first": np.int64([0, 1, 0])}, shapes=shapes)
    loaded = slicewright.load(slicewright.compile(model, output=tmp_path / "out", strict=True))
    for length, wanted in [(5, 7), (7, 5), (33, 33), (1, 40), (40, 1)]:
        inputs = {"x": normal(2, length), "like": normal(wanted)}
        assert_matches(loaded.run(inputs), model, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4, 5, 8, 10, 12, 13])
def test_a_random_network_with_its_batch_and_image_size_opened(seed, tmp_path):
    model, given = random_graph(seed)
    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            dim.dim_param = "" if axis == 1 else f"axis{axis}_{dim.dim_value}"
        value.type.tensor_type.shape.dim[1].dim_value = given[value.name].shape[1]
    bundle = slicewright.compile(model, output=tmp_path / "out", strict=True)
    (variant,) = read_manifest(bundle).variants
    assert (variant.verification.repairs, variant.verification.note) == ([], "")
    loaded, rng = slicewright.load(bundle), np.random.default_rng(seed)
    for batch, height, width in [(0, 0, 0), *rng.integers(0, 24, (30, 3))]:
        more = (batch % 4, 0, height, width)
        inputs = {name: normal(*np.add(x.shape, more[: x.ndim])) for name, x in given.items()}
        try:
            outputs = loaded.run(inputs)
        except InputError:
            assert any(more)
        else:
            assert_matches(outputs, model, inputs)
