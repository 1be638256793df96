"""A stored bundle of format version 2 must run for ever, so never compile it again.

It is `support.open_models.detector_tail` for `cpu` (SSE4). One size is open and one depends on the data, and
NonZero runs on `ort`. The model lies beside it, as the reference.
"""

import platform
import shutil
from pathlib import Path

import onnx
import pytest
from support.models import assert_matches, normal

import slicewright

SAMPLE = Path(__file__).parent / "version_2"
MODEL = onnx.load(SAMPLE / "model.onnx")
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the library needs x86-64")


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(SAMPLE / "bundle", tmp_path / "bundle")


@pytest.mark.filterwarnings("error")  # no processor stands in for another
def test_it_runs_its_plan_at_any_size(bundle):
    loaded = slicewright.load(bundle)
    for inputs in ({"x": normal(boxes, 6)} for boxes in (3, 37, 200)):
        assert_matches(loaded.run(inputs), MODEL, inputs)


def test_the_engine_runs_it(bundle):
    inputs = {"x": normal(21, 6)}
    with slicewright.Engine(targets="cpu,ort") as engine:
        assert_matches(engine.register(bundle).submit(inputs).result(), MODEL, inputs)
