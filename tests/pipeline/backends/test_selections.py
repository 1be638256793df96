"""Scatter, TopK and RoiAlign, with ties, duplicates, negative indices and boxes past the edge."""

import numpy as np
import pytest
from support.models import assert_matches, ints, normal
from support.native import Cases, Fed

from slicewright.targets.errors import SlicewrightError

RANDOM = np.random.default_rng(0)
BOXES = np.array(
    [[1, 2, 17, 13], [-9, -5, 4, 3], [14, 9, 40, 30], [6, 6, 6, 6], [9, 8, 3, 2], [0.3, 0.2, 0.9, 15.1]],
    np.float32,
)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    cases = Cases()
    data, tied = cases.name(Fed(normal(5, 4, 19))), cases.name(Fed(RANDOM.integers(-3, 3, (3, 40, 2))))
    rows = cases.name(Fed(RANDOM.integers(-4, 4, (3, 6, 2))))
    cases.add("ScatterND", data, rows, Fed(normal(3, 6, 19)))
    cases.add("ScatterND", data, rows, normal(3, 6, 19), reduction="add")
    cases.add("ScatterND", tied, ints(2, 7, 1, -1, 7, 1).reshape(2, 3), ints(9, -9), reduction="max")
    places = cases.name(Fed(RANDOM.integers(-4, 4, (4, 9, 17), np.int32)))
    cases.add("ScatterElements", data, places, Fed(normal(4, 9, 17)), axis=-2)
    cases.add("ScatterElements", normal(5, 9, 19), places, normal(4, 9, 17), reduction="mul")

    coarse = np.round(normal(2, 300))
    coarse[0, 5:9] = np.inf, -np.inf, 0.0, -0.0
    coarse = cases.name(Fed(coarse))
    cases.add("TopK", coarse, ints(300), wanted=(True, True))
    cases.add("TopK", coarse, ints(1), wanted=(True, True), largest=0)
    cases.add("TopK", tied, ints(11), wanted=(True, True), axis=1, largest=0)

    images, numbers = cases.name(Fed(normal(2, 147, 8, 9))), cases.name(Fed(ints(0, 1, 1, 0, 1, 0)))
    regions = images, cases.name(Fed(BOXES)), numbers
    cases.add("RoiAlign", *regions, output_height=2, output_width=3, spatial_scale=0.5)
    old = {"coordinate_transformation_mode": "output_half_pixel"}
    cases.add("RoiAlign", *regions, output_height=3, output_width=2, sampling_ratio=2, mode="max", **old)
    model = cases.compile(tmp_path_factory.mktemp("selections"), sample_inputs=cases.inputs)
    return cases, model, {"rows": rows, "places": places, "numbers": numbers, "boxes": regions[1]}


def test_the_results_are_onnx_runtimes(compiled):
    cases, model, _ = compiled
    assert_matches(model.run(cases.inputs), cases.model, cases.inputs)


@pytest.mark.parametrize(
    ("operand", "bad"),
    [
        ("rows", 4),
        ("rows", -5),
        ("rows", 2**32),
        ("places", 4),
        ("numbers", 2),
        ("numbers", -1),
        ("boxes", np.nan),
    ],
)
def test_an_index_out_of_range_is_an_error(compiled, operand, bad):
    cases, model, names = compiled
    broken = cases.inputs[names[operand]].copy()
    broken.flat[-1] = bad
    with pytest.raises(SlicewrightError, match="out of range"):
        model.run(cases.inputs | {names[operand]: broken})


def test_open_sizes(tmp_path):
    """A detector's tail: the best of any number of boxes are pooled, and written back."""
    cases = Cases()
    scores, boxes = cases.name(Fed(normal(9), ["n"])), cases.name(Fed(normal(9, 4), ["n", 4]))
    images = cases.name(Fed(normal(1, 3, 5, 6), [1, 3, "h", "w"]))
    k = cases.add("Min", cases.add("Shape", scores, inner=True), ints(4), inner=True)
    cases.add("TopK", scores, k, wanted=(True, True))
    best = cases.outputs[-1]
    chosen = cases.add("Gather", boxes, best, inner=True)
    cases.add("RoiAlign", images, chosen, cases.add("Sub", best, best, inner=True))
    cases.add("ScatterND", boxes, cases.add("Unsqueeze", best, ints(1), inner=True), chosen, reduction="add")
    cases.add("GridSample", images, cases.add("Reshape", boxes, ints(1, -1, 2, 2), inner=True))
    model = cases.compile(tmp_path)
    for n, height in ((1, 1), (3, 7), (50, 20)):
        inputs = {scores: normal(n), boxes: np.sort(3 * normal(n, 4)), images: normal(1, 3, height, 4)}
        assert_matches(model.run(inputs), cases.model, inputs)
