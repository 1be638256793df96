import numpy as np
import pytest
from support.bundles import force_plan
from support.models import assert_matches, floats, ints
from support.native import Cases, Fed

import slicewright
from slicewright.pipeline.runtime.loaded import LoadedBundle
from slicewright.targets.errors import SlicewrightError


def detections(count, seed):
    """Whole coordinates and coarse scores, so that both tie. Corners come in any order."""
    random = np.random.default_rng(seed)
    boxes, scores = random.integers(0, 12, (2, count, 4)), random.integers(0, 9, (2, 3, count)) / 8
    return boxes.astype(np.float32), scores.astype(np.float32)


def test_a_detectors_tail_with_any_number_of_boxes(tmp_path):
    cases, (some_boxes, some_scores) = Cases(), detections(30, 0)
    boxes, scores = cases.name(Fed(some_boxes, [2, "n", 4])), cases.name(Fed(some_scores, [2, 3, "n"]))
    overlap, least = cases.name(Fed(floats(0.5))), cases.name(Fed(floats(0.25)))
    kept = cases.add("NonMaxSuppression", boxes, scores, ints(2**63 - 1), overlap, least)
    cases.add("GatherND", scores, kept)
    cases.add("NonMaxSuppression", boxes, scores, ints(3), floats(0.1), center_point_box=1)
    model = cases.compile(tmp_path, sample_inputs=cases.inputs)
    for count, threshold in ((1, 0), (30, 1), (200, 0.25), (0, 0)):
        inputs = cases.inputs | dict(zip((boxes, scores), detections(count, 1), strict=True))
        inputs[least] = floats(threshold)
        assert_matches(model.run(inputs), cases.model, inputs)
    with pytest.raises(SlicewrightError, match="out of range"):
        model.run(cases.inputs | {overlap: floats(1.5)})


def test_the_length_crosses_between_processors(tmp_path):
    cases, (boxes, scores) = Cases(), map(Fed, detections(30, 0))
    scores = cases.name(scores)
    cases.add("GatherND", scores, cases.add("NonMaxSuppression", boxes, scores, ints(20), floats(0.3)))
    bundle = slicewright.compile(cases.model, targets="cpu,ort", output=tmp_path / "out")
    assert len(LoadedBundle(bundle).variants[0].units) == 2
    for processors in (["cpu", "ort"], ["ort", "cpu"]):
        force_plan(bundle, processors)
        assert_matches(slicewright.load(bundle).run(cases.inputs), cases.model, cases.inputs)
